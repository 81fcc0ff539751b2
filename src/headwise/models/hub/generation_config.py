"""A checkpoint's own settings for `generate`: those that cannot be run, and those that cannot be saved."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field
from transformers import GenerationConfig

from headwise.config import validated
from headwise.config.limits import MAX_LENGTH
from headwise.config.models import Beams, Length, LengthPenalty
from headwise.console import say
from headwise.errors import HeadwiseError

BEAM_ONLY = ("length_penalty", "early_stopping")
_WHERE = "generation_config.json, or task_specific_params in config.json"
_MODES = ("do_sample", "num_beams", "use_cache", "return_dict_in_generate")  # these decide which others are valid
_TOKENS = (
    *(f"{name}_token_id" for name in ("bos", "eos", "pad", "decoder_start", "forced_bos", "forced_eos")),
    *("suppress_tokens", "begin_suppress_tokens", "bad_words_ids"),
)
_OTHER_SEARCHES = ("constraints", "force_words_ids", "dola_layers", "prompt_lookup_num_tokens", "stop_strings")

Factor = Annotated[float, Field(ge=1e-3, le=1e3)]


class _Numbers(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    num_beams: Beams = 1
    num_beam_groups: Annotated[int, Field(ge=1, le=1)] = 1
    min_length: Length = 0
    max_length: Annotated[int, Field(ge=2, le=MAX_LENGTH)] = 2  # `generate` counts the start token
    min_new_tokens: Length = 0
    max_new_tokens: Annotated[int, Field(ge=1, le=MAX_LENGTH)] = 1
    no_repeat_ngram_size: Length = 0
    encoder_no_repeat_ngram_size: Length = 0
    length_penalty: LengthPenalty = 1.0
    repetition_penalty: Factor = 1.0
    encoder_repetition_penalty: Factor = 1.0
    max_time: Annotated[float, Field(gt=0)] = 1.0


def check_generation(settings: dict[str, Any], name: str, vocabulary: int | None) -> None:
    """`settings` are the checkpoint's own, with the user's in their place."""
    where = f"Decoding with {name} (its {_WHERE})"
    validated(_Numbers, settings, where)
    for key in _TOKENS:
        if vocabulary and not _are_tokens(settings.get(key, []), vocabulary):
            raise HeadwiseError(f"{where}: {key} must name tokens from 0 to below {vocabulary}. Correct or remove it.")
    if other := [key for key in _OTHER_SEARCHES if settings.get(key)]:
        raise HeadwiseError(f"{where}: Headwise runs plain beam search, which has no {other[0]}. Remove it.")
    try:
        GenerationConfig(**settings)
    except (TypeError, ValueError, AttributeError) as error:
        raise HeadwiseError(f"{where} has wrong settings: {error}") from None


def _are_tokens(value: Any, vocabulary: int) -> bool:
    if isinstance(value, list | tuple):
        return all(_are_tokens(each, vocabulary) for each in value)
    return type(value) is int and 0 <= value < vocabulary


def _unset_in_model_config(config: Any) -> None:
    """Decoding ignores settings in config.json, and transformers 4 would save them over the generation config.

    It has no public list of them. transformers 5 drops them as it loads.
    """
    for key in getattr(config, "_get_non_default_generation_parameters", dict)():
        setattr(config, key, None)


def make_savable(model: Any, task: dict[str, Any], name: str) -> None:
    """Unset what transformers loads but refuses to save, such as a temperature without sampling.

    Settings of beam search count once beams are asked for, so they move to `task`, the settings for summarization.
    """
    config, defaults, accepted = model.generation_config, GenerationConfig(), GenerationConfig()
    _unset_in_model_config(model.config)
    stored, unset = config.to_diff_dict(), {}
    for key in sorted(stored, key=lambda key: key not in _MODES):
        setattr(accepted, key, getattr(config, key))
        try:
            accepted.validate(strict=True)
        except ValueError:
            unset[key] = stored[key]
            for each in (accepted, config):
                setattr(each, key, getattr(defaults, key, None))
    if moved := {key: unset[key] for key in BEAM_ONLY if key in unset and key not in task}:
        task |= moved
        tasks = model.config.task_specific_params or {}
        model.config.task_specific_params = tasks | {"summarization": tasks.get("summarization", {}) | moved}
    if unset:
        listed = ", ".join(f"{key}={value}" for key, value in unset.items())
        kept = f" Keeping {' and '.join(moved)} under task_specific_params in config.json." if moved else ""
        say(f"Warning: unsetting {listed} in the generation config of {name}: transformers would not save it.{kept}")
