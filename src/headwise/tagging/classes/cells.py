"""What a corpus's cell marks in its article: [start, end] spans of characters, or quoted passages."""

import ast
import json
from contextlib import suppress
from typing import Any

from headwise.corpus.kept_columns import AS_LIST
from headwise.corpus.markup import plain_article
from headwise.corpus.records import Record
from headwise.errors import HeadwiseError
from headwise.text.words import Span, has_words

_LONGEST_LITERAL = 1 << 20


def marked_in(record: Record, column: str) -> tuple[list[Span], list[str]]:
    """The spans and the passages. In a cell of plain text, each line is a passage."""
    place = f"Article {record.id!r:.80}, the column {column!r}"
    cells = {name.strip().lower(): text for name, text in record.columns}
    if (cell := cells.get((key := column.strip().lower()) + AS_LIST, cells.get(key))) is None:
        raise HeadwiseError(f"{place}: the corpus was read without that column.")
    items = _items(cell)
    passages = [plain_article(item) for item in items if isinstance(item, str) and has_words(item)]
    return [_span(item, record.article, place) for item in items if not isinstance(item, str | None)], passages


def _items(cell: str) -> list[Any]:
    value, text = None, cell.strip()
    if text.startswith(("[", "(", "{")) and len(text) < _LONGEST_LITERAL:
        for parse in (ast.literal_eval, json.loads):  # where both can read it, JSON is right
            with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
                value = parse(text)
    if not isinstance(value, list | tuple | dict):
        return list(text.splitlines())
    is_one = isinstance(value, dict) or (bool(value) and all(isinstance(item, int | float) for item in value))
    return [value] if is_one else list(value)


def _span(item: Any, article: str, place: str) -> Span:
    ends = [item.get("start"), item.get("end")] if isinstance(item, dict) else item
    if not (isinstance(ends, list | tuple) and len(ends) == 2 and all(map(_is_whole, ends))):
        raise HeadwiseError(
            f"{place}: expected [start, end] spans of characters, such as [[4, 18]], or quoted passages; "
            f"found {item!r:.60}."
        )
    start, end = map(int, ends)
    if not 0 <= start < end <= len(article):
        raise HeadwiseError(
            f"{place} has the span {[start, end]}, and the article has {len(article):,} characters. "
            "Count from 0, and end a span after its last character."
        )
    return start, end


def _is_whole(value: Any) -> bool:
    return type(value) is int or (isinstance(value, float) and value.is_integer())
