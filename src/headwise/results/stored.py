"""Reading a result's files so that a damaged one is named, and never taken for a smaller result."""

import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from headwise.errors import HeadwiseError
from headwise.files import read_json
from headwise.results.file_list import has_changed
from headwise.results.run_facts import damaged
from headwise.tables import read_csv


def check_unchanged(file: Path) -> None:
    if has_changed(file):
        raise damaged(file, "it has changed since")


def read_table(file: Path, texts: Iterable[str] = ()) -> pd.DataFrame:
    """Cut inside its last line, a CSV file still parses, with a shorter number or missing values."""
    table = read_csv(file, dtype=dict.fromkeys(texts, str))
    if not file.read_bytes().endswith((b"\n", b"\r")):
        raise damaged(file, "its last line is cut short")
    if not isinstance(table.index, pd.RangeIndex):  # pandas makes an index of the cells that have no heading
        raise damaged(file, "its rows have more cells than its header")
    return table


def read_curves(file: Path) -> pd.DataFrame:
    """A model's curves.csv."""
    check_unchanged(file)
    table = read_table(file)
    check_columns(file, table, texts=["curve"], numbers=["step", "value"])
    return table


def read_object(file: Path) -> dict[str, Any]:
    check_unchanged(file)
    if not isinstance(found := read_json(file), dict):
        raise damaged(file, "it is no JSON object")
    return found


def read_arrays(file: Path) -> dict[str, np.ndarray]:
    check_unchanged(file)
    try:
        with file.open("rb") as opened:
            return dict(np.lib.npyio.NpzFile(opened))
    except (OSError, EOFError, ValueError, BadZipFile, zlib.error) as error:
        raise HeadwiseError(f"{file} cannot be read: {error}") from None


def check_columns(
    file: Path,
    table: pd.DataFrame,
    *,
    texts: Iterable[str] = (),
    numbers: Iterable[str] = (),
    flags: Iterable[str] = (),
) -> None:
    """A spreadsheet in another language writes 0,5 for a number and WAHR for a flag."""
    wanted = dict.fromkeys(texts, "") | dict.fromkeys(numbers, "iuf") | dict.fromkeys(flags, "b")
    for name, types in wanted.items():
        if name not in table:
            raise damaged(file, f"it lacks the column {name}")
        if types and len(table) and table[name].dtype.kind not in types:
            raise damaged(file, f"its column {name} holds other than {'True and False' if types == 'b' else 'numbers'}")


def check_count(file: Path, found: int, expected: int, what: str, source: str = "run.json") -> None:
    if found != expected:
        raise damaged(file, f"it has {found} {what}, and by {source} there are {expected}")
