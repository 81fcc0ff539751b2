"""The further columns of a row that a prompt names, such as `title`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from headwise.corpus.cells import MISSING, checked_parts
from headwise.corpus.markup import plain_article
from headwise.errors import HeadwiseError
from headwise.text.words import Columns

KEPT = "columns"  # stored rows hold them under this key, where one named `reference` cannot pass for the summary


def kept_columns(row: Mapping[str, Any], names: Sequence[str], place: str) -> Columns:
    """Each name as it was asked for, with its text. That of an empty cell is empty."""
    cells = {**row, **row[KEPT]} if isinstance(row.get(KEPT), Mapping) else row
    keys = {str(key).strip().lower(): key for key in cells}
    found = []
    for name in names:
        if (key := name if name in cells else keys.get(name.strip().lower())) is None:
            there = [key for key, value in cells.items() if not (key == KEPT and isinstance(value, Mapping))]
            raise HeadwiseError(f"{place}: there is no column {name!r}. The columns are {there!r:.300}.")
        found.append((name, _text(cells[key], name, place)))
    return tuple(found)


def _text(value: Any, name: str, place: str) -> str:
    """A number or a date is spelled out. pandas turns a column of years with a gap into floats."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, float) and not math.isnan(value):
        value = int(value) if value.is_integer() else repr(value)
    if not (value is None or isinstance(value, str | float | bytes | list | tuple | Mapping)):
        value = str(value)
    text = "\n".join(checked_parts(value, name, place))
    return "" if not text.strip() or text.strip() in (*MISSING, "NaT") else plain_article(text)
