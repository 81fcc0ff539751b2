"""A Python function's `model`: a name, a model in memory, or a Summarizer. A named one is loaded last."""

from pathlib import Path
from typing import Any

from headwise.config import Loading, validated
from headwise.config.limits import MAX_NUMBER
from headwise.errors import HeadwiseError
from headwise.jobs.prompt_columns import Reading, for_prompt, with_columns
from headwise.models.loading import load_model, read_config, stored_loading, wrap_model
from headwise.models.summarizer import Summarizer


class ModelArgument:
    """`options` are those of `headwise.load`. They are checked at once."""

    def __init__(self, model: Any, **options: Any) -> None:
        given = {key: value for key, value in options.items() if value is not None}
        if isinstance(model, Summarizer) and given:
            raise HeadwiseError(f"This model is already loaded. Give {next(iter(given))} to headwise.load.")
        tokenizer = None if isinstance(given.get("tokenizer", ""), str | Path) else given.pop("tokenizer")
        if tokenizer is not None and isinstance(model, str | Path):
            raise HeadwiseError("With a model's name, give the tokenizer's name too. Or give both in memory.")
        self.loading = loading_of(**given)
        opened = isinstance(model, str | Path | Summarizer)
        self.source: str | Path | Summarizer = model if opened else wrap_model(model, tokenizer, self.loading)

    def reading(self, reading: Reading) -> Reading:
        """With the columns that the model's prompt names. A checkpoint that cannot be audited is refused here."""
        if isinstance(self.source, Summarizer):
            return with_columns(reading, self.source.prompt_columns())
        read_config(self.source)
        return for_prompt(reading, stored_loading(self.source, self.loading).prompt)

    def load(self) -> Summarizer:
        return self.source if isinstance(self.source, Summarizer) else load_model(self.source, self.loading)


def loading_of(**options: Any) -> Loading:
    """A path, and torch's device or dtype, stand for their names."""
    named = {key: str(options[key]) for key in ("tokenizer", "device", "dtype") if options.get(key) is not None}
    named |= {"dtype": named["dtype"].removeprefix("torch.")} if "dtype" in named else {}
    return validated(Loading, options | named, "The model")


def check_sizes(limit: int | None, max_words: int | None) -> None:
    if any(number is not None and number < 1 for number in (limit, max_words)):
        raise HeadwiseError(f"limit and max_words must be at least 1; found {limit} and {max_words}.")
    if max_words is not None and max_words > MAX_NUMBER:
        raise HeadwiseError(f"max_words must be at most {MAX_NUMBER:,.0f}.")
