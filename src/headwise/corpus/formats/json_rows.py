"""JSON Lines, and JSON files that hold their rows in an array or by id, which are parsed as a stream."""

import re
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any

import json_stream
from json_stream.base import StreamingJSONBase, StreamingJSONList

from headwise.corpus.cells import is_prose
from headwise.corpus.names import suffix_of
from headwise.corpus.reading import ReadingLog, Row
from headwise.corpus.records import ARTICLE_COLUMNS, PROMPT_COLUMNS
from headwise.errors import HeadwiseError
from headwise.files import read_json_lines
from headwise.lines import MAX_DEPTH, MAX_RECORD, too_deep, too_long

WRAPPERS = ("data", "rows", "records", "articles", "items")  # as in {"data": [...]}
_WRAPPED = re.compile(rf'\{{[^\[]*"(?:{"|".join(WRAPPERS)})"\s*:\s*\[\s*\{{|\{{\s*"[^"]*"\s*:\s*\{{')
_LINES = (".jsonl", ".ndjson")
_JSON = re.compile(r'\[?\s*\{\s*["}]')
_HALF_PAIR = re.compile(r"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.IGNORECASE)
# The parser refuses half of a surrogate pair even in a column that is never read, so it is shown a noncharacter.
_HALF = "\ufdd0"
_MOST_COLUMNS = 100  # an object of more objects holds rows, which are then streamed
_OPENING = 1 << 16  # characters


def opening(path: Path, reading: ReadingLog) -> str:
    """The first two lines that are not blank, or as much of them as shows what they are."""
    text = ""
    for _, piece in reading.pieces(path):
        text += piece if piece.strip() or text[-1:].strip("\n") else ""
        if text.count("\n") > 1 or len(text) > _OPENING:
            break
    return text.strip()


def looks_like_json(path: Path, reading: ReadingLog) -> bool:
    return _JSON.match(opening(path, reading)) is not None


def json_rows(path: Path, reading: ReadingLog) -> Iterator[Row]:
    """The content tells the two apart, since either is often named as the other."""
    first, _, second = opening(path, reading).partition("\n")
    indented = first.strip() == "{" or (first.startswith("{") and first.rstrip().endswith(("[", ",")))
    if first.startswith("[") or indented or (not second and _WRAPPED.match(first) and suffix_of(path) not in _LINES):
        rows: Iterator[Row] = _Stream(path, reading).rows()
    else:
        rows = (each for place, row in read_json_lines(path, reading.lines(path)) for each in _rows_in(place, row))
    return rows if first.startswith("[") else _noting_columns(rows, path, reading)


def _noting_columns(rows: Iterator[Row], path: Path, reading: ReadingLog) -> Iterator[Row]:
    """A lone object of equally long lists may be one row of sentences, or a table stored by its columns."""
    head = list(islice(rows, 2))
    if len(head) == 1:
        lengths = {len(value) if isinstance(value, list) else 0 for value in head[0][1].values()}
        if len(lengths) == 1 and (length := lengths.pop()) > 1:
            reading.note(
                f"{path.name} is one object of lists, read as one row of {length} sentences. "
                f"If they are {length} rows, write an object for each.",
                "columns",
            )
    yield from chain(head, rows)


def _rows_in(place: str, whole: Mapping[str, Any]) -> Iterator[Row]:
    """An object of objects holds rows by id or, as pandas writes it, columns by name. Any other is one row."""
    wrapped = [whole[key] for key in WRAPPERS if isinstance(whole.get(key), dict) and _holds_objects(whole[key])]
    if len(wrapped) == 1 and not _has_text(whole):
        yield from _rows_in(place, wrapped[0])
    elif {"columns", "data"} <= whole.keys() <= {"columns", "data", "index"} and _is_split_table(whole):
        yield from (
            (f"{place} (row {n})", dict(zip(map(str, whole["columns"]), cells, strict=True)))
            for n, cells in enumerate(whole["data"], 1)
        )
    elif not _holds_objects(whole):
        yield place, whole
    elif _by_columns(whole):
        for key in dict.fromkeys(chain.from_iterable(whole.values())):
            yield f"{place} (row {key!r:.60})", {name: column.get(key) for name, column in whole.items()}
    else:
        yield from (_keyed(place, key, row) for key, row in whole.items())


def _is_split_table(whole: Mapping[str, Any]) -> bool:
    """As pandas writes with `orient="split"`."""
    names, rows = whole["columns"], whole["data"]
    lists = isinstance(names, list) and isinstance(rows, list)
    return lists and all(isinstance(cells, list) and len(cells) == len(names) for cells in rows)


def _holds_objects(whole: Mapping[str, Any]) -> bool:
    return bool(whole) and all(isinstance(value, dict) for value in whole.values())


def _by_columns(whole: Mapping[str, Any]) -> bool:
    """By its keys: those of a column are row numbers, or at least no column's name."""
    inner = [key.lower() for key in next(iter(whole.values()))]
    named = any(key.lower() in ARTICLE_COLUMNS for key in whole) and set(inner).isdisjoint(ARTICLE_COLUMNS)
    return named or (bool(inner) and all(map(str.isdecimal, inner)))


def _keyed(place: str, key: str, row: Any) -> Row:
    if not isinstance(row, dict):
        raise HeadwiseError(f"{place}: {key!r:.60} holds no row, unlike the keys before it.")
    return f"{place} (key {key!r:.60})", row if "id" in map(str.lower, row) else row | {"id": key}


def _has_text(row: Mapping[str, Any]) -> bool:
    """A wrapper may describe its rows, as `"source": "CNN"` and `"prompt": "Summarize it."` do."""
    texts = {key.lower(): str(value) for key, value in row.items()}
    names = set(ARTICLE_COLUMNS) - {"source", *PROMPT_COLUMNS}
    return "article" in texts or any(is_prose(texts.get(name, "")) for name in names)


class _Stream:
    """A file's rows, one at a time, with the line and the size of each."""

    def __init__(self, path: Path, reading: ReadingLog) -> None:
        self.path, self.reading, self.line, self.size = path, reading, 1, 0
        self.place = f"{path}, line 1"
        self.stopped: HeadwiseError | None = None  # the parser hides what its input raises

    def rows(self) -> Iterator[Row]:
        try:
            for value in json_stream.load_many(self._pieces(), correct_cursor=False):
                yield from self._object(value) if hasattr(value, "items") else self._items(value)
        except (ValueError, TypeError, OSError, RuntimeError) as error:
            raise self.stopped or HeadwiseError(f"{self.path}, line {self.line}: not JSON ({error}).") from None

    def _pieces(self) -> Iterator[str]:
        held = ""  # escapes that end a piece, and may go on in the next
        try:
            for self.line, piece in self.reading.pieces(self.path):  # noqa: B020
                if self.size > MAX_RECORD:
                    raise too_long(self.place)
                self.size += len(piece)
                piece = held + piece
                whole = len(piece.rstrip("\\u0123456789abcdefABCDEF")) if "\\" in piece[-12:] else len(piece)
                if piece[:whole]:
                    yield _HALF_PAIR.sub(lambda found: found[1] or _HALF, piece[:whole])
                held = piece[whole:]
            yield held
        except HeadwiseError as error:
            self.stopped = error
            raise

    def _start(self, label: str = "") -> str:
        self.place, self.size = f"{self.path}, line {self.line}{label}", 0
        return self.place

    def _items(self, items: Any) -> Iterator[Row]:
        self._start(" (item 1)")
        for number, item in enumerate(items if isinstance(items, StreamingJSONList) else [None], 1):
            place = self._start(f" (item {number})")
            if not isinstance(item := self._whole(item), dict | str):
                raise HeadwiseError(f"{place}: expected a JSON object or a text, found {item!r:.60}.")
            yield place, item if isinstance(item, dict) else {"text": item}

    def _object(self, entries: Any) -> Iterator[Row]:
        place, row, wraps = self._start(), dict[str, Any](), False
        for key, value in (pairs := entries.items()):
            if key in WRAPPERS and isinstance(value, StreamingJSONList) and not _has_text(row):
                if wraps:
                    raise HeadwiseError(f"{self._start()}: a second list of rows. Keep one to a file.")
                wraps = True
                yield from self._items(value)
                continue
            if key in row and _holds_objects(row):
                raise HeadwiseError(f"{self._start()}: the key {key!r:.60} is repeated. Make the ids unique.")
            row[key] = self._whole(value, 2)
            if len(row) == _MOST_COLUMNS and _holds_objects(row) and not wraps:
                yield from (_keyed(place, *entry) for entry in row.items())
                yield from (_keyed(self._start(), key, self._whole(value)) for key, value in pairs)
                return
        if wraps and _has_text(row):
            raise HeadwiseError(
                f"{place}: an object has both a text and a list of rows. If it is a row, put its text first."
            )
        if not wraps:
            yield from _rows_in(place, row)

    def _whole(self, value: Any, depth: int = 1) -> Any:
        if not isinstance(value, StreamingJSONBase):
            return value.replace(_HALF, "\ud83d") if isinstance(value, str) else value
        if depth > MAX_DEPTH:
            raise too_deep(self.place)
        if isinstance(value, StreamingJSONList):
            return [self._whole(item, depth + 1) for item in value]
        return {key: self._whole(item, depth + 1) for key, item in value.items()}
