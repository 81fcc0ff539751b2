"""A file of summaries, with whatever tells its rows apart: one a line, or rows in any format that a corpus may have."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from headwise.console import say
from headwise.corpus.cells import checked_parts, is_prose, parts_of
from headwise.corpus.chats import chat_columns, turns_of
from headwise.corpus.columns import Column, sample_columns
from headwise.corpus.formats.json_rows import looks_like_json
from headwise.corpus.markup import plain_article
from headwise.corpus.names import JSON, TABLES, suffix_of
from headwise.corpus.options import AS_FOUND, NONE, ReadOptions
from headwise.corpus.reading import ReadingLog, Row
from headwise.corpus.records import (
    article_digest,
    column_for,
    find_column,
    id_field,
    key_fields,
    references_in,
    unless_missing,
)
from headwise.corpus.sources import has_columns, open_columns
from headwise.corpus.summary_columns import HEADERS, Role, choose_column, kind_of
from headwise.errors import HeadwiseError

ARTICLE = "the article's text"  # as a key
_ID = r"(?P<id>(?:[^\W\d]+ )?\S{0,300}[\w/=])"
_LINE_WITH_ID = [
    re.compile(rf" *{_ID} *(?:\t(?P<text>.*))?"),
    re.compile(r"(?P<id>[\w-]*\d[\w-]*)[,;|](?!\d{3}\b|[ \t])(?P<text>.*)"),
    re.compile(r"(?P<id>[0-9a-f-]{16,}) (?P<text>.*)"),
    re.compile(r"(?P<text>[^\t]*)\t(?P<id>[\w/-]{1,300})"),
]


@dataclass
class SummaryFile:
    name: str
    option: str  # what its options start with, as in `--prediction`
    column: str | None = None
    texts: list[list[str]] = field(default_factory=list)  # for each row its prediction, or its references
    keys: dict[str, list[str]] = field(default_factory=dict)  # the columns in which every row has a value of its own
    given_id: str | None = None  # the key that the user named, or `none`


def read_summary_file(
    path: Path, role: Role, options: ReadOptions = AS_FOUND, option: str | None = None, taken: str | None = None
) -> SummaryFile:
    """`options.summary_column` names the texts. In a plain file, an empty line is an empty summary."""
    reading, found = ReadingLog(options), SummaryFile(str(path), option or f"--{role}")
    try:
        _collect(found, _rows(path, role, reading), role, reading, taken)
    except HeadwiseError as error:  # the readers name a corpus's options
        raise HeadwiseError(
            re.sub(r"--(?:summary|article)(?=-column)|-(?=-id-column)", found.option, str(error))
        ) from None
    for note in reading.notes:
        say(f"Warning: {note}", once=True)
    return found


def _rows(path: Path, role: Role, reading: ReadingLog) -> Iterable[Row]:
    given = reading.options.column("summary")
    headers = (*HEADERS, given.strip().lower()) if given else HEADERS
    if sheets := open_columns(path, reading, headers):
        if len(sheets) > 1:
            raise HeadwiseError(f"{path} has a sheet for each split. Choose the one with these summaries: --sheet.")
        return _flattened(sheets.popitem()[1](), path, role, reading)
    lines = list(reading.lines(path))
    if reading.options.separator != NONE and (rows := _lines_with_ids(lines, path)):
        return rows
    first, second = [*(line for _, line in lines[:2]), "", ""][:2]
    if given and given not in ("1", first.strip()):
        raise HeadwiseError(f"{path} does not look like a table, so it has no columns to choose. Pass --delimiter.")
    if suffix_of(path) in TABLES and len(first.split()) == 1 and is_prose(second):
        raise HeadwiseError(f"{path}, line 1: {first!r} looks like a header. If it is, pass it as --summary-column.")
    if all("\t" in line.strip() for _, line in lines if line.strip()) and first and not reading.options.delimiter:
        reading.note(f"Each line of {path.name} has a tab, and is read as one summary. For columns: --delimiter tab.")
    return [(f"{path}, line {number}", {"": line}) for number, line in lines]


def _lines_with_ids(lines: list[tuple[int, str]], path: Path) -> list[Row] | None:
    """As in `17<TAB>Rain fell.`"""
    filled = [(number, line) for number, line in lines if line.strip()]
    for pattern in _LINE_WITH_ID[: None if len(filled) > 1 else 1]:
        matches = [pattern.fullmatch(line) for _, line in filled]
        if 2 * sum(bool(match and match["text"] is not None) for match in matches) <= len(filled):
            continue
        if None in matches:
            number = filled[matches.index(None)][0]
            raise HeadwiseError(
                f"{path}, line {number}: no id, though most lines start with one. "
                "Mend it, or pass --delimiter none to read each line whole."
            )
        cells = [[match["id"], *(match["text"] or "").split("\t")] for match in matches if match]
        width = min(map(len, cells))  # tabs within a text vary in number
        return [
            (f"{path}, line {number}", {f"column {n}": cell for n, cell in enumerate(row, 1)})
            for (number, _), whole in zip(filled, cells, strict=True)
            for row in [[*whole[: width - 1], "\t".join(whole[width - 1 :])]]
        ]
    return None


def _flattened(rows: Iterable[Row], path: Path, role: Role, reading: ReadingLog) -> Iterator[Row]:
    """A chat's turns become columns. A lone object of texts by id, or of columns as lists, becomes rows."""
    head, rows = reading.look_ahead(rows)
    is_json = suffix_of(path) in JSON or (not has_columns(path) and looks_like_json(path, reading))
    if is_json and len(head) == 1 and _maps_ids_to_texts(head[0][1], reading.options):
        place, texts = next(rows)
        by_id = ((f"{place} (key {key!r:.60})", {"id": key, role: text}) for key, text in texts.items())
        rows = chain(by_id, rows)
        reading.withdraw("columns")
    elif is_json and len(head) == 1 and _holds_columns(head[0][1]):
        place, lists = next(rows)
        cells = enumerate(zip(*lists.values(), strict=True), 1)
        rows = chain(((f"{place} (item {n})", dict(zip(lists, row, strict=True))) for n, row in cells), rows)
        reading.withdraw("columns")
    for place, row in rows:
        yield place, {**row, **chat_columns(row, place, reading)} if turns_of(row) else row


def _holds_columns(row: Mapping[str, Any]) -> bool:
    """As in `{"predictions": [...], "references": [...]}`."""
    lengths = {len(value) if isinstance(value, list) else 0 for value in row.values()}
    return (
        len(lengths) == 1 and 0 not in lengths and bool(find_column(row, ("predictions", "preds", "hypotheses", "ids")))
    )


def _maps_ids_to_texts(row: Mapping[str, Any], options: ReadOptions) -> bool:
    named = any(kind_of(Column(key, ())) != "none" or key_fields({key: ""}) for key in map(str, row))
    return not named and not options.summary_column and all(parts_of(value) is not None for value in row.values())


def _collect(found: SummaryFile, rows: Iterable[Row], role: Role, reading: ReadingLog, taken: str | None) -> None:
    head, rows = reading.look_ahead(rows)
    if not head:
        next(rows, None)  # raises, if the first row was bad
        return
    (place, first), options, columns = head[0], reading.options, list(sample_columns(head).values())
    if all(name.startswith("column ") for name in first) and len(first) > 1 and options.id_column is None:
        ends = (str(number) for number in (1, len(columns)) if not columns[number - 1].is_prose)
        options = replace(options, id_column=next(ends, None))
    ids = column_for(first, "id", options, place)
    if options.summary_column is not None:
        found.column = column_for(first, "summary", options, place)
    else:
        texts = [column for column in columns if column.name != ids]
        lone = len(texts) == 1 and kind_of(texts[0]) in ("none", "other")
        found.column = (texts[0] if lone else choose_column(texts, role, "--summary-column", place, taken)).name
    if reading.options.id_column is not None:
        found.given_id = NONE if ids is None else ids.strip().lower()
    articles = [column.name for column in columns if kind_of(column) in ("article", "text") and column.is_prose]
    if (
        role == "prediction"
        and options.summary_column is None
        and _opens_with_its_prompt(columns, str(found.column), articles)
    ):
        raise HeadwiseError(
            f"{place}: each text in {found.column!r} starts with its article, as a language model's whole output does. "
            "Keep only what follows, or confirm the column with --summary-column."
        )
    keys = [_add_row(found, row, place, role, options, reading, articles) for place, row in rows]
    _set_keys(found, keys, ids and ids.strip().lower())


def _opens_with_its_prompt(columns: Sequence[Column], chosen: str, articles: Sequence[str]) -> bool:
    texts = {column.name: column.texts for column in columns}
    pairs = (zip(texts[chosen], texts[name], strict=True) for name in articles if chosen in texts and name != chosen)
    return any(all(prompt and prompt != text and text.startswith(prompt) for text, prompt in rows) for rows in pairs)


def _add_row(
    found: SummaryFile,
    row: Mapping[str, Any],
    place: str,
    role: Role,
    options: ReadOptions,
    reading: ReadingLog,
    articles: list[str],
) -> tuple[str, dict[str, str]]:
    """Returns the row's place and its keys."""
    if (column := find_column(row, [str(found.column).strip().lower()])) is None:
        raise HeadwiseError(f"{place}: no {found.column!r}, which other rows have. Give every row the same columns.")
    if role == "reference":
        found.texts.append(references_in(row, column, place, reading))
    else:
        if len(parts := checked_parts(row[column], column, place)) > 1:
            say(f"Each list in the column {column!r} is read as the sentences of one summary.", once=True)
        found.texts.append([unless_missing("\n".join(parts), place, reading)])
    keys = key_fields(row)
    if (name := id_field(row, place, options)) is not None:
        keys[str(column_for(row, "id", options, place)).strip().lower()] = name
    if article := next((row.get(name) for name in articles if name != found.column), None):
        keys[ARTICLE] = article_digest(plain_article("\n".join(parts_of(article) or ())))
    return place, keys


def _set_keys(found: SummaryFile, rows: list[tuple[str, dict[str, str]]], ids: str | None) -> None:
    seen: set[str] = set()
    for place, keys in rows:
        if ((ids or "id") in keys) != bool(ids) and found.given_id != NONE:
            raise HeadwiseError(f"{place}: some rows have an id and some have none.")
        if ids and keys[ids] in seen:
            raise HeadwiseError(f"{place}: the id {keys[ids]!r} is repeated. Mend it, or pass --id-column none.")
        seen.add(keys.get(ids or "", ""))
    found.keys = unique_keys([keys for _, keys in rows])
    if ids and ids not in ("id", found.given_id):  # the first column of a table without a header
        found.keys["id"] = found.keys.pop(ids)


def unique_keys(rows: Sequence[Mapping[str, str]]) -> dict[str, list[str]]:
    columns = {name: [re.sub(r"^(\d+)\.0$", r"\1", keys.get(name, "")) for keys in rows] for name in rows[0]}
    return {name: values for name, values in columns.items() if all(values) and len(set(values)) == len(values)}
