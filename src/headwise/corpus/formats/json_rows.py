"""JSON Lines, and JSON arrays, which are parsed as a stream."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from headwise.corpus.formats.grid import is_prose
from headwise.corpus.names import suffix_of
from headwise.corpus.reading import Reading, Row
from headwise.corpus.records import ARTICLE_COLUMNS
from headwise.errors import HeadwiseError
from headwise.files import check_depth, read_json_lines
from headwise.lines import MAX_RECORD, too_deep, too_long

WRAPPERS = ("data", "rows", "records", "articles", "items")  # as in {"data": [...]}
_WRAPPED = re.compile(rf'\{{[^\[]*"(?:{"|".join(WRAPPERS)})"\s*:\s*\[\s*\{{')
_LINES = (".jsonl", ".ndjson")
_JSON = re.compile(r'\[?\s*\{\s*["}]')
_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder()
_AHEAD = 1 << 16  # characters
_LONGEST_TOKEN = 32


def opening(path: Path, reading: Reading) -> str:
    """The first two lines that are not blank, or as much of them as shows what they are."""
    text = ""
    for _, piece in reading.pieces(path):
        text += piece if piece.strip() else ""
        if text.count("\n") > 1 or len(text) > _AHEAD:
            break
    return text.strip()


def looks_like_json(path: Path, reading: Reading) -> bool:
    return _JSON.match(opening(path, reading)) is not None


def json_rows(path: Path, reading: Reading) -> Iterator[Row]:
    """The content tells the two apart, since either is often named as the other."""
    first, _, second = opening(path, reading).partition("\n")
    indented = first.strip() == "{" or (first.startswith("{") and first.rstrip().endswith(("[", ",")))
    if first.startswith("[") or indented or (not second and _WRAPPED.match(first) and suffix_of(path) not in _LINES):
        rows = _streamed_rows(path, reading)
    else:
        rows = read_json_lines(path, reading.lines(path))
    return rows if first.startswith("[") else _noting_columns(rows, path, reading)


def _noting_columns(rows: Iterator[Row], path: Path, reading: Reading) -> Iterator[Row]:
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


def _streamed_rows(path: Path, reading: Reading) -> Iterator[Row]:
    """The items of an array, which an object may wrap; or objects that follow one another."""
    stream = _Stream(path, reading)
    while stream.peek():
        if stream.peek() == "[":
            yield from _items(stream)
            continue
        place, row, wraps, size = stream.place(), dict[str, Any](), False, 0
        for _ in stream.entries("{", "}"):
            start, key = stream.position, str(stream.value(place))
            stream.expect(":")
            if key in WRAPPERS and stream.peek() == "[" and not _has_text(row):
                if wraps:
                    raise HeadwiseError(f"{stream.place()}: a second list of rows. Keep one to a file.")
                wraps = True
                yield from _items(stream)
            else:
                row[key] = stream.value(place)
                if (size := size + stream.position - start) > MAX_RECORD:
                    raise too_long(place)
        if wraps and _has_text(row):
            raise HeadwiseError(
                f"{place}: an object has both a text and a list of rows. If it is a row, put its text first."
            )
        if not wraps:
            check_depth(row, place)
            yield place, row


def _has_text(row: dict[str, Any]) -> bool:
    """A wrapper may describe its rows, as `"source": "CNN"` does."""
    texts = {key.lower(): str(value) for key, value in row.items()}
    return "article" in texts or any(is_prose(texts.get(name, "")) for name in ARTICLE_COLUMNS if name != "source")


def _items(stream: "_Stream") -> Iterator[Row]:
    for number, _ in enumerate(stream.entries("[", "]"), 1):
        item = stream.value(place := f"{stream.place()} (item {number})")
        if not isinstance(item, dict | str):
            raise HeadwiseError(f"{place}: expected a JSON object or a text, found {item!r:.60}.")
        check_depth(row := item if isinstance(item, dict) else {"text": item}, place)
        yield place, row


class _Stream:
    """A window on a file, from which `json` takes one value at a time.

    So an array reads as JSON Lines does. ijson refuses the NaN that Python writes, and turns a broken escape into `?`.
    """

    def __init__(self, path: Path, reading: Reading) -> None:
        self.path, self.position = path, 0
        self._pieces, self._text, self._at, self._line = reading.pieces(path), "", 0, 1

    def place(self) -> str:
        self.peek()
        return f"{self.path}, line {self._line}"

    def peek(self) -> str:
        """The next character that is not white space, or nothing at the end."""
        while True:
            self._advance(_SPACE.match(self._text, self._at).end())  # type: ignore[union-attr]
            if len(self._text) - self._at > _LONGEST_TOKEN or not self._extend():
                return self._text[self._at : self._at + 1]

    def expect(self, marks: str) -> str:
        if not (found := self.peek()) or found not in marks:
            wanted = " or ".join(map(repr, marks))
            raise HeadwiseError(
                f"{self.place()}: not JSON (expected {wanted}, found {repr(found) if found else 'the end'})."
            )
        self._advance(self._at + 1)
        return found

    def entries(self, opening: str, closing: str) -> Iterator[None]:
        """Stops before each entry of an array or object, for the caller to take it."""
        self.expect(opening)
        mark = self.expect(closing) if self.peek() == closing else ","
        while mark == ",":
            yield
            mark = self.expect("," + closing)

    def value(self, place: str) -> Any:
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
            except RecursionError:
                raise too_deep(place) from None
            except json.JSONDecodeError as error:
                cut_off = error.msg.startswith("Unterminated") or error.pos > len(self._text) - _LONGEST_TOKEN
                if cut_off and len(self._text) - self._at > MAX_RECORD:
                    raise too_long(place) from None
                line = self._line + self._text.count("\n", self._at, error.pos)
                if not (cut_off and self._extend()):
                    raise HeadwiseError(f"{self.path}, line {line}: not JSON ({error.msg}).") from None
            except ValueError as error:  # a number of thousands of digits
                raise HeadwiseError(f"{place}: not JSON ({error}).") from None
            else:
                if end - self._at > MAX_RECORD:
                    raise too_long(place)
                self._advance(end)
                return value

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self.position, self._at = self.position + to - self._at, to

    def _extend(self) -> bool:
        """Doubles what is ahead, so that a long value is parsed only a few times."""
        parts = [self._text[self._at :]]
        wanted = max(min(len(parts[0]), MAX_RECORD - len(parts[0])), _AHEAD)
        while wanted > 0 and (found := next(self._pieces, None)):
            parts.append(found[1])
            wanted -= len(found[1])
        self._text, self._at = "".join(parts), 0
        return len(parts) > 1
