"""From Headwise's decoding settings and a checkpoint's own to the settings of Hugging Face's `generate`."""

import math
from typing import Any

from transformers import GenerationConfig

from headwise.console import say
from headwise.errors import HeadwiseError

_GENERATE_NAMES = {"beams": "num_beams", "block_ngrams": "no_repeat_ngram_size"}
_BEAM_ONLY = ("length_penalty", "early_stopping")
# Fixed whatever the checkpoint says: an audit must give the same one summary twice.
_FIXED = {"do_sample": False, "num_return_sequences": 1, "use_cache": True, "cache_implementation": None}


def generate_settings(
    config: GenerationConfig, task: dict[str, Any], asked: dict[str, Any], name: str, limit: int | None
) -> dict[str, Any]:
    """The checkpoint's `config`, then its settings for the summarization `task`, then what was `asked`: the last wins.

    `limit` is the most pieces that the model called `name` can write.
    """
    stored = config.to_diff_dict()
    settings = {key: value for key, value in stored.items() if key != "transformers_version" and key[0] != "_"}
    chosen = _for_generate(asked)
    settings |= task | chosen
    if "max_length" in chosen:
        settings.pop("max_new_tokens", None)
    if settings.get("num_beams", 1) == 1:
        settings = {key: value for key, value in settings.items() if key not in _BEAM_ONLY}
    if not settings.keys() & {"max_length", "max_new_tokens"}:
        settings["max_length"] = GenerationConfig().max_length
        say(f"{name} sets no summary length, so summaries stop at {settings['max_length']} pieces.", once=True)
    if settings.get("min_length", 0) > settings.get("max_length", math.inf):
        raise HeadwiseError(f"min_length ({settings['min_length']}) is above max_length. Set both.")
    if limit and settings.get("max_length", 0) > limit:
        raise HeadwiseError(f"max_length {settings['max_length']} passes the {limit} that {name} allows.")
    return settings | _FIXED


def _for_generate(asked: dict[str, Any]) -> dict[str, Any]:
    if asked.pop("coverage_penalty", 0):
        raise HeadwiseError("coverage_penalty applies to the copy transformer only: Hugging Face's search has none.")
    return {_GENERATE_NAMES.get(name, name): value for name, value in asked.items()}
