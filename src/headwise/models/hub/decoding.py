"""From Headwise's decoding settings and a checkpoint's own to the settings of Hugging Face's `generate`."""

from collections.abc import Callable, Sequence
from typing import Any

from transformers import GenerationConfig

from headwise.console import say
from headwise.errors import HeadwiseError
from headwise.models.hub.generation_config import BEAM_ONLY, check_generation
from headwise.models.search_budget import check_search

_DEFAULT_LENGTH = 20  # transformers' own
_GENERATE_NAMES = {"beams": "num_beams", "block_ngrams": "no_repeat_ngram_size"}
_ANSWER_NAMES = {"max_length": "max_new_tokens", "min_length": "min_new_tokens", "no_repeat_ngram_size": "block_ngrams"}
_SAMPLING = ("temperature", "top_k", "top_p", "min_p", "typical_p", "epsilon_cutoff", "eta_cutoff")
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
    note: Callable[[str], None] = say,
) -> dict[str, Any]:
    """The checkpoint's `config`, then its settings for the summarization `task`, then what was `asked`: the last wins.

    `limit` is the most pieces that the model called `name` can write, and `vocabulary` how many it knows.
    """
    settings, chosen = _stored(config), _for_generate(asked)
    if differing := [key for key in task if key not in chosen and settings.get(key) not in (None, task[key])]:
        used, unused = (", ".join(f"{key}={each[key]}" for key in differing) for each in (task, settings))
        note(f"Decoding uses {used} from task_specific_params of {name}, not {unused} from its generation config.")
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


def answer_settings(
    config: GenerationConfig,
    asked: dict[str, Any],
    name: str,
    room: int,
    vocabulary: int,
    ends: Sequence[int],
    note: Callable[[str], None],
) -> dict[str, Any]:
    """As `generate_settings`, for a decoder-only model. `room` is the most tokens that a summary has by default."""
    stored, chosen = _stored(config), _for_generate(asked)
    if stored.get("do_sample"):
        note(f"{name} samples by default. Headwise does not, so that an audit gives the same summaries twice.")
    unused = (*_EXTRA_OUTPUTS, *_SAMPLING, "max_length", "min_length")  # those two would count the prompt
    settings = {key: value for key, value in stored.items() if value is not None and key not in unused}
    settings |= {"max_new_tokens": min(room, settings.get("max_new_tokens", room))}
    settings |= {_ANSWER_NAMES.get(key, key): value for key, value in chosen.items()}
    settings |= {"eos_token_id": list(ends), "pad_token_id": ends[0]}
    if settings.get("num_beams", 1) == 1:
        settings = {key: value for key, value in settings.items() if key not in BEAM_ONLY}
    check_generation(
        {key: value for key, value in settings.items() if key != "block_ngrams"} | _FIXED, name, vocabulary
    )
    if (shortest := settings.get("min_new_tokens", 0)) > (longest := settings["max_new_tokens"]):
        raise HeadwiseError(f"min_length ({shortest}) is above max_length ({longest}). Set both.")
    check_search(*search_size(settings))
    return settings | _FIXED


def _stored(config: GenerationConfig) -> dict[str, Any]:
    return {
        key: value for key, value in config.to_diff_dict().items() if key != "transformers_version" and key[0] != "_"
    }


def search_size(settings: dict[str, Any]) -> tuple[int, int]:
    """The beams, and the most tokens in a summary."""
    return settings.get("num_beams", 1), settings.get("max_new_tokens") or settings["max_length"]


def _for_generate(asked: dict[str, Any]) -> dict[str, Any]:
    if asked.pop("coverage_penalty", 0):
        raise HeadwiseError("coverage_penalty applies to the copy transformer only: Hugging Face's search has none.")
    return {_GENERATE_NAMES.get(name, name): value for name, value in asked.items()}
