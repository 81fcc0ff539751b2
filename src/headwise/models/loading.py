"""From a hub name or a folder to a Summarizer. No code that comes with a checkpoint is run."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from headwise.config import Decoding, Loading, validated
from headwise.console import without_weight_bars
from headwise.errors import HeadwiseError, check_format
from headwise.models.checkpoint_files import read_model_config, read_object
from headwise.models.devices import chosen_device
from headwise.models.hub.families import FAMILIES
from headwise.models.prompts import with_files_read
from headwise.models.summarizer import Trainable
from headwise.models.weights import check_finite

TRAINING_FILE = "training.json"
TRAINING_FORMAT = 1
ADAPTER_FILE = "adapter_config.json"
_WHOLE_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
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


class AdapterConfig(BaseModel):
    base_model_name_or_path: str | None = None
    revision: str | None = None
    num_virtual_tokens: int | None = None
    adapter_len: int | None = None

    def base(self, name: str | Path) -> tuple[str, str | None]:
        if self.num_virtual_tokens or self.adapter_len:
            raise HeadwiseError(
                f"{name} adds virtual tokens. Headwise takes adapters that change weights, as LoRA does."
            )
        if (base := self.base_model_name_or_path) and base[0] == "." and not Path(base).exists():
            above = Path(name).resolve().parents  # a study's adapter names its base from the study's folder
            base = next((str(folder / base) for folder in above if (folder / base).exists()), base)
        if not base or (base[0] in "./" and not Path(base).exists()):
            raise HeadwiseError(
                f"The base model of the adapter {name} is not at {base!r}. "
                f"Correct base_model_name_or_path in its {ADAPTER_FILE}."
            )
        return base, self.revision


def read_config(name: str | Path) -> dict[str, Any]:
    """A checkpoint's config.json, or for an adapter its base's. What Headwise cannot audit is refused here, at once."""
    if (adapter := _adapter_config(name)) is not None:
        base, revision = adapter.base(name)
        return _model_config(base, revision) | {"base": base}
    return _model_config(name)


def stored_loading(name: str | Path, asked: Loading | None = None) -> Loading:
    """What was asked, and for the rest the prompt that Headwise fine-tuned this checkpoint with."""
    record = Path(name) / TRAINING_FILE
    stored = validated(Loading, read_object(record).get("loading") or {}, record) if record.is_file() else Loading()
    return stored.model_copy(update=with_files_read(asked or Loading()).model_dump(exclude_none=True))


def load_model(name: str | Path, loading: Loading | None = None) -> Trainable:
    """The model in evaluation mode, by default on a GPU if there is one."""
    config, loading = read_config(name), stored_loading(name, loading)
    try:
        with without_weight_bars():
            load = _load_own if config["model_type"] in OWN_TYPES else _load_hub
            summarizer = load(str(name), config, loading)
    except HeadwiseError:
        raise
    except Exception as error:  # safetensors, tokenizers and the hub each have errors of their own
        raise HeadwiseError(f"{name} could not be loaded: {error}") from error
    summarizer.model.eval()
    summarizer.facts["revision"] = config["revision"]
    if (record := Path(name) / TRAINING_FILE).is_file():
        training = summarizer.facts["training"] = read_object(record)
        check_format(training.get("format"), TRAINING_FORMAT, record)
        validated(_TrainingRecord, training, record)
        summarizer.saved_decoding = validated(Decoding, training.pop("decoding", {}), record)
    return summarizer


def wrap_model(model: Any, tokenizer: Any, loading: Loading | None = None) -> Trainable:
    """A transformers or PEFT model in memory. It stays on its device, in its type, and as it is."""
    from headwise.models.hub.choice import in_memory

    return in_memory(model, tokenizer, with_files_read(loading or Loading()))


def _load_own(name: str, config: dict[str, Any], loading: Loading) -> Trainable:
    from headwise.models.word.summarizer import CopySummarizer

    if given := sorted(loading.model_dump(exclude={"device"}, exclude_none=True).items() - {("dtype", "float32")}):
        raise HeadwiseError(f"{name} was trained from scratch on words, and takes no {given[0][0]} setting.")
    summarizer = CopySummarizer.load(Path(name))
    check_finite(summarizer.model, name)
    summarizer.model.to(chosen_device(loading.device))
    return summarizer


def _load_hub(name: str, config: dict[str, Any], loading: Loading) -> Trainable:
    from headwise.models.hub.choice import from_files

    return from_files(name, config, loading)


def _adapter_config(name: str | Path) -> AdapterConfig | None:
    """Beside a whole model's weights, transformers loads an adapter itself."""
    if (folder := Path(name)).exists():
        file = folder / ADAPTER_FILE
        whole = (folder / "config.json").is_file() and any(any(folder.glob(each)) for each in _WHOLE_WEIGHTS)
        return validated(AdapterConfig, read_object(file), file) if file.is_file() and not whole else None
    for wanted in ("config.json", ADAPTER_FILE):
        with suppress(HeadwiseError):
            file = _from_hub(name, wanted)
            return validated(AdapterConfig, read_object(file), file) if wanted == ADAPTER_FILE else None
    return None


def _from_hub(name: str | Path, file: str, revision: str | None = None) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(str(name), file, revision=revision))
    except (OSError, ValueError) as error:
        reason = str(error).strip().split("\n")[0]
        raise HeadwiseError(f"{name} is no folder, and the hub did not deliver it: {reason}") from None


def _model_config(name: str | Path, revision: str | None = None) -> dict[str, Any]:
    if not (local := Path(name).exists()):
        file = _from_hub(name, "config.json", revision)
    elif not (file := Path(name) / "config.json").is_file():
        raise HeadwiseError(f"{name} is not a checkpoint folder: it has no config.json or {ADAPTER_FILE}.")
    config = read_model_config(file)
    if config.get("model_type") not in (*FAMILIES, *OWN_TYPES):
        from headwise.models.hub.choice import check_decoder_only

        check_decoder_only(config, str(name))
    elif config.get("auto_map"):
        raise HeadwiseError(f"{name} needs code of its own (auto_map), and Headwise runs no remote code.")
    return config | {"revision": None if local else file.parent.name, "base": None}
