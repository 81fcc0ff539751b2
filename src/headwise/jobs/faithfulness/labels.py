"""A corpus's judgements of its own summaries: `unsupported` spans, `faithful` flags, and each row's `group`."""

import ast
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Int
from scipy.sparse import coo_array, csgraph

from headwise.corpus.cells import MISSING
from headwise.corpus.records import Record
from headwise.errors import HeadwiseError
from headwise.text.copies import units_of
from headwise.text.words import Span

_FLAGS = {"true": True, "yes": True, "1": True, "1.0": True, "false": False, "no": False, "0": False, "0.0": False}
_LONGEST_CELL = 100_000


@dataclass(frozen=True)
class Labels:
    """What is known of one summary. None is not judged."""

    words: Bool[np.ndarray, " word"] | None = None  # which are unsupported
    unfaithful: bool | None = None


def has_labels(record: Record) -> bool:
    return any(_cell(record, name) is not None for name in ("unsupported", "faithful"))


def labels_of(record: Record, summary: str, words: Sequence[Span]) -> Labels:
    """A word is unsupported if a span covers any of it. Without `faithful`, that makes its summary unfaithful."""
    spans, faithful = _spans(record, summary), _flag(record)
    if spans is None or (not spans and faithful is False):  # then it is not known which words are wrong
        return Labels(None, None if faithful is None else not faithful)
    marked = np.array([any(start < last and first < end for first, last in spans) for start, end in words], bool)
    return Labels(marked, bool(marked.any()) if faithful is None else not faithful)


def groups_of(records: Sequence[Record]) -> Int[np.ndarray, " summary"]:
    """Rows are of one group if they share a `group`, or an article or a near-copy of it."""
    articles = {article: number for number, article in enumerate(dict.fromkeys(each.article for each in records))}
    units = units_of(list(articles))[[articles[record.article] for record in records]]
    first: dict[object, int] = {}
    links = [(row, first.setdefault(int(unit), row)) for row, unit in enumerate(units)]
    named = ((row, _cell(record, "group")) for row, record in enumerate(records))
    links += [(row, first.setdefault(str(name), row)) for row, name in named if name is not None]
    graph = coo_array((np.ones(len(links)), tuple(np.array(links).T)), shape=(len(records),) * 2)
    return csgraph.connected_components(graph, directed=False)[1].astype(int)


def _cell(record: Record, name: str) -> Any:
    """None for an empty one."""
    value: Any = record.as_given.get(name)
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str):
        return None if value.strip() in ("", *MISSING) else value.strip()
    return None if isinstance(value, float) and math.isnan(value) else value


def _flag(record: Record) -> bool | None:
    if (value := _cell(record, "faithful")) is None:
        return None
    if (flag := _FLAGS.get(str(value).lower())) is None:
        raise HeadwiseError(
            f"Row {record.id!r:.80}: `faithful` is true or false, or 1 or 0; found {value!r:.60}. "
            "If the column holds something else, rename it."
        )
    return flag


def _spans(record: Record, summary: str) -> list[Span] | None:
    if (cell := _cell(record, "unsupported")) is None:
        return None
    place = f"Row {record.id!r:.80}: `unsupported`"
    try:
        value = ast.literal_eval(cell) if isinstance(cell, str) and len(cell) < _LONGEST_CELL else cell
        if not isinstance(value, list | tuple):
            raise TypeError
        pairs = [(span["start"], span["end"]) if isinstance(span, dict) else span for span in value]
        spans = [(_offset(start), _offset(end)) for start, end in pairs]
    except (ValueError, TypeError, KeyError, SyntaxError, RecursionError, MemoryError, OverflowError):
        raise HeadwiseError(
            f"{place} is a list of [start, end] characters of the summary, such as [[4, 18]], or [] for none; "
            f"found {cell!r:.60}."
        ) from None
    if outside := [span for span in spans if not 0 <= span[0] < span[1] <= len(summary)]:
        raise HeadwiseError(
            f"{place} has the span {list(outside[0])}, and the summary has {len(summary)} characters. "
            "Count from 0, and end a span after its last character."
        )
    return spans


def _offset(value: Any) -> int:
    if isinstance(value, bool | str) or int(value) != value:
        raise ValueError
    return int(value)
