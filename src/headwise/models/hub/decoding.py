"""From Headwise's decoding settings and a checkpoint's own to the settings of Hugging Face's `generate`."""

from typing import Any

from transformers import GenerationConfig

from headwise.console import say
from headwise.errors import HeadwiseError
from headwise.models.hub.generation_config import BEAM_ONLY, check_generation
from headwise.models.search_budget import check_search

_DEFAULT_LENGTH = 20  # transformers' own
_GENERATE_NAMES = {"beams": "num_beams", "block_ngrams": "no_repeat_ngram_size"}
_EXTRA_OUTPUTS = (
    "return_dict_in_generate",
    "output_attentions",
    "output_hidden_states",
    "output_scores",
    "output_logits",
)
# Fixed whatever the checkpoint says: an audit must give the same one summary twice.
_FIXED = {"do_sample": False, "num_return_sequences": 1, "use_cache": True, "cache_implementation": None}


def generate_settings(
    config: GenerationConfig,
    task: dict[str, Any],
    asked: dict[str, Any],
    name: str,
    limit: int | None,
    vocabulary: int | None = None,
) -> dict[str, Any]:
    """The checkpoint's `config`, then its settings for the summarization `task`, then what was `asked`: the last wins.

    `limit` is the most pieces that the model called `name` can write, and `vocabulary` how many it knows.
    """
    stored = config.to_diff_dict()
    settings = {key: value for key, value in stored.items() if key != "transformers_version" and key[0] != "_"}
    chosen = _for_generate(asked)
    if chosen.get("max_length") == 1:
        raise HeadwiseError(f"{name} counts its start token in max_length, so --max-length must be at least 2.")
    settings |= task | chosen
    settings = {key: value for key, value in settings.items() if value is not None and key not in _EXTRA_OUTPUTS}
    if "max_length" in chosen:
        settings.pop("max_new_tokens", None)
    if settings.get("num_beams", 1) == 1:
        settings = {key: value for key, value in settings.items() if key not in BEAM_ONLY}
    if not settings.keys() & {"max_length", "max_new_tokens"}:
        settings["max_length"] = _DEFAULT_LENGTH
        say(f"{name} sets no summary length, so summaries stop at {settings['max_length']} pieces.", once=True)
    check_generation(settings | _FIXED, name, vocabulary)
    beams, longest = search_size(settings)
    if (shortest := settings.get("min_length", 0)) > settings.get("max_length", shortest):
        raise HeadwiseError(f"min_length ({shortest}) is above max_length ({settings['max_length']}). Set both.")
    if limit and longest > limit:
        raise HeadwiseError(f"max_length {longest} passes the {limit} that {name} allows. Lower --max-length.")
    check_search(beams, longest)
    return settings | _FIXED


def search_size(settings: dict[str, Any]) -> tuple[int, int]:
    """The beams, and the most tokens in a summary."""
    return settings.get("num_beams", 1), settings.get("max_new_tokens") or settings["max_length"]


def _for_generate(asked: dict[str, Any]) -> dict[str, Any]:
    if asked.pop("coverage_penalty", 0):
        raise HeadwiseError("coverage_penalty applies to the copy transformer only: Hugging Face's search has none.")
    return {_GENERATE_NAMES.get(name, name): value for name, value in asked.items()}
