"""Fetches and checks the JSON files of a checkpoint or a tagger, which transformers takes on trust."""

import json
import reprlib
from pathlib import Path
from typing import Any

from headwise.config.limits import MAX_COUNT, MAX_LAYERS
from headwise.errors import HeadwiseError, explained
from headwise.files import check_depth, read_json

TRAINING_FILE = "training.json"
TRAINING_FORMAT = 1
ADAPTER_FILE = "adapter_config.json"
COPY_TRANSFORMER = "headwise-copy-transformer"
# These are the `model_type`s of Headwise's own models, spelled out so that naming them does not import transformers.
OWN_TYPES = (COPY_TRANSFORMER, "headwise-variant-transformer", "headwise-recurrent")

WHOLE_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
_BESIDE_CONFIG = (
    "added_tokens.json",
    "generation_config.json",
    "model.safetensors.index.json",
    "pytorch_model.bin.index.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "vocab.json",
)
_LAYERS = "num_layers num_decoder_layers num_hidden_layers n_layers encoder_layers decoder_layers memory_hops".split()
# A wrong value for one of these would use up time or memory before any weight could show the mistake.
_SIZES = dict.fromkeys(_LAYERS, (0, MAX_LAYERS)) | {
    "max_position_embeddings": (1, 2**31),
    "num_labels": (1, 100_000),
    "relative_attention_max_distance": (1, MAX_COUNT),
    "max_words": (1, MAX_COUNT),
}
_MOST_COMPUTED_POSITIONS = 200_000  # An encoder-decoder computes its table of sinusoids when it is loaded.
# In these files infinity means no bound, as in Mamba2's time_step_limit.
_WITH_BOUNDS = ("config.json", "tokenizer_config.json")


pinned: dict[str, str] = {}  # A study's stage fills this with the commit at which it reads each hub repository.


def from_hub(name: str | Path, file: str, revision: str | None = None) -> Path:
    """Download one file. The folder that it lands in is named after the repository's commit."""
    from huggingface_hub import hf_hub_download

    with explained(f"{name} is no folder, and the hub did not deliver it"):
        return Path(hf_hub_download(str(name), file, revision=revision or pinned.get(str(name))))


def read_object(file: Path) -> dict[str, Any]:
    values = read_json(file)
    if not isinstance(values, dict):
        raise damaged(file, f"it must hold a JSON object, and holds {reprlib.repr(values)}")
    check_depth(values, str(file))
    for key, value in values.items():
        may_be_infinite = key == "sequence_bias" or (file.name in _WITH_BOUNDS and not key.endswith(("eps", "epsilon")))
        constants: list[str] = []  # This collects NaN, Infinity and -Infinity at any depth.
        json.loads(json.dumps(value), parse_constant=constants.append)
        if "NaN" in constants or (constants and not may_be_infinite):
            raise damaged(file, f"{key} holds {max(constants)}")
    return values


def read_model_config(file: Path) -> dict[str, Any]:
    """Read a config.json, and refuse it if it or a JSON file beside it is damaged."""
    config = read_object(file)
    computed = {"max_position_embeddings": (1, _MOST_COMPUTED_POSITIONS)} if config.get("is_encoder_decoder") else {}
    for key, (low, high) in (_SIZES | computed).items():
        if (value := config.get(key)) is not None and not (type(value) is int and low <= value <= high):
            raise damaged(file, f"{key} must be a whole number from {low} to {high:,}, and is {reprlib.repr(value)}")
    for other in filter(Path.exists, map(file.with_name, _BESIDE_CONFIG)):
        read_object(other)
    return config


def damaged(file: Path, problem: str) -> HeadwiseError:
    return HeadwiseError(f"{file} is damaged: {problem}. Correct it, or copy or download it again.")
