"""JSON Lines, and JSON arrays, which are parsed as a stream."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from headwise.corpus.reading import Reading, Row
from headwise.errors import HeadwiseError
from headwise.files import read_json_lines
from headwise.lines import MAX_DEPTH, MAX_RECORD, too_deep, too_long

WRAPPERS = ("data", "rows", "records", "articles", "items")  # as in {"data": [...]}
_WRAPPED = re.compile(rf'\{{[^\[]*"(?:{"|".join(WRAPPERS)})"\s*:\s*\[\s*\{{')
_JSON = re.compile(r'\[?\s*\{\s*["}]')
_STEP = 1 << 16


def opening(path: Path, reading: Reading) -> str:
    """The first two lines that are not blank, or as much of them as shows what they are."""
    text = ""
    for _, piece in reading.pieces(path):
        text += piece if piece.strip() else ""
        if text.count("\n") > 1 or len(text) > _STEP:
            break
    return text.strip()


def looks_like_json(path: Path, reading: Reading) -> bool:
    return _JSON.match(opening(path, reading)) is not None


def json_rows(path: Path, reading: Reading) -> Iterator[Row]:
    """The content tells the two apart, since either is often named as the other."""
    first, _, second = opening(path, reading).partition("\n")
    indented = first.strip() == "{" or (first.startswith("{") and first.rstrip().endswith(("[", ",")))
    if first.startswith("[") or indented or (not second and _WRAPPED.match(first)):
        return _streamed_rows(path, reading)
    return read_json_lines(path, reading.lines(path))


def _streamed_rows(path: Path, reading: Reading) -> Iterator[Row]:
    """The items of an array, which an object may wrap; or objects that follow one another."""
    from ijson import ObjectBuilder

    depth, row_depth, wrapped, key = 0, 0, False, None
    builder, place, count, start = None, f"{path}, line 1", 0, 0
    for line, position, event, value in _events(path, reading):
        if position - start > MAX_RECORD + _STEP:
            raise too_long(place if builder else f"{path}, line {line}")
        if event is None:
            continue
        opens, closes = event.startswith("start_"), event.startswith("end_")
        if event == "start_array" and (depth == 0 or (depth == 1 and not row_depth and key in WRAPPERS)):
            if wrapped:
                raise HeadwiseError(f"{path}, line {line}: a second list of rows. Keep one to a file.")
            builder, row_depth, wrapped = None, depth + 1, depth == 1
        elif closes and depth == row_depth:
            row_depth = 0
        elif builder is None and depth == row_depth:
            builder, place = ObjectBuilder(), f"{path}, line {line} (item {count + 1})"
        key = value if event == "map_key" else None
        depth += opens - closes
        wrapped = wrapped and depth > 0
        if depth - row_depth > MAX_DEPTH:
            raise too_deep(place)
        if builder:
            builder.event(event, value)
            if depth == row_depth:
                if not isinstance(builder.value, dict | str):
                    raise HeadwiseError(f"{place}: expected a JSON object or a text, found {builder.value!r:.60}.")
                yield place, builder.value if isinstance(builder.value, dict) else {"text": builder.value}
                builder, count, start = None, count + 1, position


def _events(path: Path, reading: Reading) -> Iterator[tuple[int, int, str | None, Any]]:
    """The parser's events, each after its line and the characters read. None marks progress without an event."""
    import ijson

    events = ijson.sendable_list()
    parser, line, position = ijson.basic_parse_coro(events, multiple_values=True), 1, 0
    try:
        for line, piece in reading.pieces(path):
            for offset in range(0, len(piece), _STEP):
                position += len(part := piece[offset : offset + _STEP])
                parser.send(part.encode())
                yield from ((line, position, *event) for event in events or [(None, None)])
                events.clear()
        parser.close()
    except (ijson.JSONError, ValueError) as error:
        reason = str(error).strip().split("\n")[0]
        raise HeadwiseError(f"{path}, line {line}: not JSON ({reason}).") from None
    finally:
        with suppress(ijson.JSONError):  # a parser that is left early misses the end of its input
            parser.close()
