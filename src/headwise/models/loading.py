"""From a hub name or a folder to a Summarizer. No code that comes with a checkpoint is run."""

from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel

from headwise.config import Decoding, validated
from headwise.console import without_weight_bars
from headwise.errors import HeadwiseError, check_format
from headwise.models.checkpoint_files import read_model_config, read_object
from headwise.models.hub.families import FAMILIES
from headwise.models.summarizer import Trainable
from headwise.models.weights import check_finite

TRAINING_FILE = "training.json"
TRAINING_FORMAT = 1
COPY_TRANSFORMER = "headwise-copy-transformer"
# Their configs' `model_type`, spelled out so that reading a config.json does not import transformers.
OWN_TYPES = (COPY_TRANSFORMER, "headwise-variant-transformer", "headwise-recurrent")


class _TrainedWith(BaseModel):
    architecture: dict[str, Any] = {}
    training: dict[str, Any] = {}


class _TrainingRecord(BaseModel):
    """What reports read of training.json, long after the model has loaded."""

    seed: int | None = None
    settings: _TrainedWith = _TrainedWith()


def read_config(name: str | Path) -> dict[str, Any]:
    """A checkpoint's config.json. An architecture that Headwise cannot audit is refused before any weights load."""
    if Path(name).exists():
        file = Path(name) / "config.json"
        if not file.is_file():
            raise HeadwiseError(f"{name} is not a checkpoint folder: it has no config.json.")
    else:
        from huggingface_hub import hf_hub_download

        try:
            file = Path(hf_hub_download(str(name), "config.json"))
        except (OSError, ValueError) as error:
            reason = str(error).strip().split("\n")[0]
            raise HeadwiseError(f"{name} is no folder, and the hub did not deliver it: {reason}") from None
    config = read_model_config(file)
    if config.get("model_type") not in (*FAMILIES, *OWN_TYPES):
        raise HeadwiseError(
            f"{name} has the architecture {config.get('model_type')!r}, which is not supported. "
            "Headwise audits T5, Flan-T5, BART, Pegasus, Marian and the models that it trains."
        )
    if config.get("auto_map"):
        raise HeadwiseError(f"{name} needs code of its own (auto_map), and Headwise runs no remote code.")
    return config | {"revision": None if Path(name).exists() else file.parent.name}


def load_model(name: str | Path) -> Trainable:
    """The model in evaluation mode, on a GPU if there is one."""
    config = read_config(name)
    summarizer: Trainable
    try:
        if config["model_type"] in OWN_TYPES:
            from headwise.models.word.summarizer import CopySummarizer

            with without_weight_bars():
                summarizer = CopySummarizer.load(Path(name))
        else:
            from headwise.models.hub.summarizer import HubSummarizer

            with without_weight_bars():
                summarizer = HubSummarizer.load(str(name))
    except HeadwiseError:
        raise
    except Exception as error:  # safetensors, tokenizers and the hub each have errors of their own
        raise HeadwiseError(f"{name} could not be loaded: {error}") from error
    check_finite(summarizer.model, name)
    summarizer.model.eval().to("cuda" if torch.cuda.is_available() else "cpu")
    summarizer.facts["revision"] = config["revision"]
    if (record := Path(name) / TRAINING_FILE).is_file():
        training = summarizer.facts["training"] = read_object(record)
        check_format(training.get("format"), TRAINING_FORMAT, record)
        validated(_TrainingRecord, training, record)
        summarizer.saved_decoding = validated(Decoding, training.pop("decoding", {}), record)
    return summarizer
