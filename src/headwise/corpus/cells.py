"""What a cell holds: prose, a label, a list of sentences or of tokens, or a mark for a missing value."""

import ast
import json
import math
from contextlib import suppress
from typing import Any

import regex

from headwise.errors import HeadwiseError
from headwise.lines import MAX_RECORD, too_long

LONGEST_NAME = 100
# What R, SQL, PostgreSQL, pandas and Python write where there is no value.
MISSING = frozenset(("NA", "N/A", "n/a", "<NA>", "#N/A", "NULL", "null", "\\N", "NaN", "nan", "None", "none", "Null"))
COUNTS_AS_EMPTY = "NA, NULL, \\N, None and NaN count as empty."
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]{1,2}|[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{1,5}|\S+")
_ENDS_SENTENCE = regex.compile(r"\w ?[.!?。！？।؟][\"'”’)]*\s*$")
_QUOTED = "|".join(rf"{mark}(?:[^{mark}\\]|\\.)*+{mark}" for mark in "'\"")
_NUMPY_LIST = regex.compile(rf"\[(?:{_QUOTED})(?:\s+(?:{_QUOTED}))+\]")
_LONGEST_LITERAL = 1 << 20


def is_prose(cell: str) -> bool:
    """Whether a cell is too much of a text to be a column's name."""
    words = len(cell[:200].split())
    return words > 4 or (words > 1 and cell.rstrip().endswith((".", "!", "?"))) or len(cell) > LONGEST_NAME


def word_count(text: str) -> int:
    """Roughly, and also in scripts without spaces."""
    return len(text.split() if text.isascii() else _WORD.findall(text))


def ends_sentence(text: str) -> bool:
    return _ENDS_SENTENCE.search(text[-20:]) is not None


def is_label(text: str) -> bool:
    """As `Reuters`, `0.35` and a URL are, and `Rain.` is not."""
    return word_count(text[:200]) <= 4 and not ends_sentence(text)


def as_list(cell: str) -> list[Any] | None:
    """A list that a table's cell spells as JSON, Python or NumPy does."""
    if not (cell.startswith(('["', "['", "[[", "[{")) and cell.endswith("]")):
        return None
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        if len(cell) < _LONGEST_LITERAL and repr(value := ast.literal_eval(cell)) == cell:
            return value
        if len(cell) < _LONGEST_LITERAL and _NUMPY_LIST.fullmatch(cell):
            return [ast.literal_eval(item) for item in regex.findall(_QUOTED, cell)]
    return None


def parts_of(value: Any) -> list[str] | None:
    """The texts in a cell: its one text, or a list's items, with tokens joined by spaces. None if it is no text."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return []
    if isinstance(value, str):
        return [value]
    if not isinstance(value, list | tuple):
        return None
    if all(isinstance(item, str) for item in value):
        short = len(value) < 4 and all(any(map(str.isalnum, item)) or not item for item in value)
        return [" ".join(value)] if _are_tokens(value) and not short else list(value)
    lists = [item.tolist() if hasattr(item, "tolist") else item for item in value]
    if all(isinstance(inner, list | tuple) and all(isinstance(item, str) for item in inner) for inner in lists):
        return [(" " if _are_tokens(inner) else "\n").join(inner) for inner in lists]
    return None


def _are_tokens(items: Any) -> bool:
    lone_words = all(word_count(item) < 2 or len(item) < 5 for item in items)
    return lone_words and 2 * sum(map(ends_sentence, items)) < len(items)


def checked_parts(value: Any, column: str, place: str) -> list[str]:
    if (parts := parts_of(value)) is None:
        raise HeadwiseError(f"{place}: '{column}' must be text, found {value!r:.60}.")
    if sum(map(len, parts)) + len(parts) - 1 > MAX_RECORD:
        raise too_long(place)
    try:
        "".join(parts).encode()
    except UnicodeEncodeError:
        raise HeadwiseError(f"{place}: '{column}' holds half of a surrogate pair, which is not a character.") from None
    return parts
