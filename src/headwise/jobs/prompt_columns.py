"""Reading a corpus with the columns that a prompt names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from headwise.corpus.options import ReadOptions
from headwise.models.prompts import prompt_columns

Reading = ReadOptions | Mapping[str, Any] | None


def for_prompt(reading: Reading, prompt: str | None) -> Reading:
    return with_columns(reading, () if prompt is None else prompt_columns(prompt))


def with_columns(reading: Reading, columns: Sequence[str]) -> Reading:
    if not columns:
        return reading
    if isinstance(reading, ReadOptions):
        return replace(reading, columns=(*reading.columns, *columns))
    return {**(reading or {}), "columns": (*(reading or {}).get("columns", ()), *columns)}
