"""The further columns of a row that a prompt names, such as `title`, or that hold the spans of a class."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from headwise.corpus.cells import MISSING, checked_parts, parts_of
from headwise.corpus.markup import plain_article
from headwise.errors import HeadwiseError
from headwise.text.words import Columns

KEPT = "columns"  # stored rows hold them under this key, where one named `reference` cannot pass for the summary
AS_LIST = "[]"  # after a column's name: keep its cells as lists, in JSON, and allow empty ones
_SPANS = re.compile(r"[\[(\s]*(?:[\[(]\s*\d+(?:\.0)?,|\{)")


def kept_columns(row: Mapping[str, Any], names: Sequence[str], place: str, had_markup: bool = False) -> Columns:
    """Each name as it was asked for, with its text. That of an empty cell is empty.

    had_markup: reading changed the article, so offsets into it no longer hold.
    """
    cells = {**row, **row[KEPT]} if isinstance(row.get(KEPT), Mapping) else row
    keys = {str(key).strip().lower(): key for key in cells}
    found = []
    for name in names:
        bare = name.removesuffix(AS_LIST)
        choices = (each if each in cells else keys.get(each.strip().lower()) for each in (name, bare))
        if (key := next((each for each in choices if each is not None), None)) is None:
            there = [key for key, value in cells.items() if not (key == KEPT and isinstance(value, Mapping))]
            raise HeadwiseError(f"{place}: there is no column {bare!r}. The columns are {there!r:.300}.")
        text = _text(cells[key], name, place) if name == bare else _listed(cells[key], bare, place)
        if had_markup and name != bare and _SPANS.match(text):
            raise HeadwiseError(
                f"{place}: the article has markup such as <t> or -LRB-, which is removed, so the offsets in {bare!r} "
                "would point at other words. Quote the passages instead, or remove the markup first."
            )
        found.append((name, text))
    return tuple(found)


def _listed(value: Any, name: str, place: str) -> str:
    """A text stays one, since it may spell a list."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str) and value.startswith('["'):  # as an import stored it; undoing `` would break its quotes
        return "".join(checked_parts(value, name, place))
    if not isinstance(value, list | tuple | Mapping):
        return _text(value, name, place) or "[]"
    try:
        return json.dumps(value, default=lambda array: array.tolist())
    except (AttributeError, TypeError, ValueError):
        raise HeadwiseError(f"{place}: {name!r} must hold spans or passages; found {value!r:.60}.") from None


def _text(value: Any, name: str, place: str) -> str:
    """A number or a date is spelled out. pandas turns a column of years with a gap into floats."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, float) and not math.isnan(value):
        value = int(value) if value.is_integer() else repr(value)
    if not (value is None or isinstance(value, str | float | bytes | list | tuple | Mapping)):
        value = str(value)
    if isinstance(value, list | tuple) and parts_of(value) is None:
        raise HeadwiseError(
            f"{place}: {name!r} must be text, found {value!r:.60}. For a class's spans, name it '{name}{AS_LIST}'."
        )
    text = "\n".join(checked_parts(value, name, place))
    return "" if not text.strip() or text.strip() in (*MISSING, "NaT") else plain_article(text)
