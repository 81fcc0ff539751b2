"""Checks of a checkpoint's or a tagger's JSON files, which transformers takes on trust or passes over in silence."""

import json
import reprlib
from pathlib import Path
from typing import Any

from headwise.config.limits import MAX_COUNT, MAX_LAYERS
from headwise.errors import HeadwiseError
from headwise.files import check_depth, read_json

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
# These take time or memory before any weight can show that they are wrong, or no weight ever does.
_SIZES = dict.fromkeys(_LAYERS, (0, MAX_LAYERS)) | {
    "max_position_embeddings": (1, 200_000),
    "num_labels": (1, 100_000),
    "relative_attention_max_distance": (1, MAX_COUNT),
    "max_words": (1, MAX_COUNT),
}


def read_object(file: Path) -> dict[str, Any]:
    values = read_json(file)
    if not isinstance(values, dict):
        raise damaged(file, f"it must hold a JSON object, and holds {reprlib.repr(values)}")
    check_depth(values, str(file))
    for key, value in values.items():
        try:
            json.dumps(value, allow_nan=False)
        except ValueError:
            raise damaged(file, f"{key} holds NaN or infinity") from None
    return values


def read_model_config(file: Path) -> dict[str, Any]:
    """A config.json, once it and the JSON files beside it are found sound."""
    config = read_object(file)
    for key, (low, high) in _SIZES.items():
        if (value := config.get(key)) is not None and not (type(value) is int and low <= value <= high):
            raise damaged(file, f"{key} must be a whole number from {low} to {high:,}, and is {reprlib.repr(value)}")
    for other in filter(Path.exists, map(file.with_name, _BESIDE_CONFIG)):
        read_object(other)
    return config


def damaged(file: Path, problem: str) -> HeadwiseError:
    return HeadwiseError(f"{file} is damaged: {problem}. Correct it, or copy or download it again.")
