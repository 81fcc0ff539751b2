"""The one reader behind every command: a JSON Lines file, a folder of them, or `hf:NAME[:CONFIG]`."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from headwise.console import say
from headwise.corpus.records import ARTICLE_COLUMNS, SPLITS, SUMMARY_COLUMNS, Record, find_column, to_record
from headwise.corpus.words import has_words
from headwise.errors import HeadwiseError
from headwise.files import read_json_lines

UNSPLIT = "all"
Rows = Callable[[], Iterable[tuple[str, Mapping[str, Any]]]]

_SUFFIXES = (".jsonl", ".jsonl.gz", ".ndjson", ".ndjson.gz")
_SPLIT_NAMES = {name: name for name in SPLITS} | {"val": "validation", "valid": "validation", "dev": "validation"}


def open_source(source: str | Path) -> dict[str, Rows]:
    """A source's rows by split. One without splits has the single key `all`."""
    if str(source).startswith("hf:"):
        return _open_hub(str(source))
    path = Path(source)
    if not path.exists():
        raise HeadwiseError(f"{path} not found. Name a JSON Lines file, a folder of them, or hf:NAME.")
    if path.is_file():
        return {UNSPLIT: partial(read_json_lines, path)}
    files: dict[str, list[Path]] = {}
    for file in sorted(path.iterdir()):
        name = file.name.lower()
        if name.startswith(".") or not re.search(r"\.(nd)?json", name):
            continue
        if name.endswith(_SUFFIXES) or (name.endswith((".json", ".json.gz")) and _split_of(name) != UNSPLIT):
            files.setdefault(_split_of(name), []).append(file)
        elif not name.endswith(".json"):  # which, with no split in its name, describes the data
            raise HeadwiseError(f"{file} looks like a shard, but only plain and gzipped JSON Lines can be read.")
    if not files:
        raise HeadwiseError(f"{path} holds no JSON Lines file ({', '.join(_SUFFIXES)}).")
    if UNSPLIT in files and len(files) > 1:
        raise HeadwiseError(
            f"{files[UNSPLIT][0]} names no split, unlike the files beside it. "
            "Put train, validation or test in its name, or move it away."
        )
    return {split: partial(_read_shards, shards) for split, shards in files.items()}


def _split_of(name: str) -> str:
    found = {_SPLIT_NAMES[part] for part in re.split(r"[^a-z]+", name.lower()) if part in _SPLIT_NAMES}
    if len(found) > 1:
        raise HeadwiseError(f"{name} names two splits: {' and '.join(sorted(found))}. Rename it.")
    return found.pop() if found else UNSPLIT


def _read_shards(shards: list[Path]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    for shard in shards:
        yield from read_json_lines(shard)


def _open_hub(source: str) -> dict[str, Rows]:
    import datasets

    name, _, config = source.removeprefix("hf:").partition(":")
    try:
        loaded = datasets.load_dataset(name, config or None)
    except Exception as error:  # the hub, its HTTP clients and each file format have errors of their own
        raise HeadwiseError(f"{source} could not be loaded: {error}") from error

    def rows(split: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
        return ((f"{source}, {split} row {number}", row) for number, row in enumerate(loaded[split], 1))

    if len(loaded) == 1:
        return {UNSPLIT: partial(rows, next(iter(loaded)))}
    splits: dict[str, Rows] = {_SPLIT_NAMES.get(split, split): partial(rows, split) for split in loaded}
    if len(splits) < len(loaded):
        raise HeadwiseError(f"{source} has several validation splits: {', '.join(loaded)}. Export the ones you want.")
    return splits


def read_records(rows: Rows, split: str) -> Iterator[tuple[str, Record]]:
    """Records with their places. A row without an id is named by its position; a repeated id is an error."""
    seen: dict[str, str] = {}
    for number, (place, row) in enumerate(rows(), 1):
        record = to_record(row, place, str(number) if split == UNSPLIT else f"{split}-{number}")
        if number == 1:
            _say_columns(row, place)
        if record.id in seen:
            raise HeadwiseError(f"{place}: the id {record.id!r} is also at {seen[record.id]}. Ids must be unique.")
        seen[record.id] = place
        yield place, record


def _say_columns(row: Mapping[str, Any], place: str) -> None:
    """A column such as `source` may hold the article or only its publisher, so a guess is said aloud."""
    for field, names in (("article", ARTICLE_COLUMNS), ("summary", SUMMARY_COLUMNS)):
        column = find_column(row, names)
        if column and column.lower() not in ("article", "summary", "highlights"):
            say(f"{place}: taking the column {column!r} as the {field}: {str(row[column])[:40]!r}", once=True)


def read_articles(source: str | Path, split: str | None = None, limit: int | None = None) -> list[Record]:
    """What a command works on: a single file whole, or the test split of a corpus that has splits."""
    splits = open_source(source)
    chosen = _SPLIT_NAMES.get(split, split) if split else UNSPLIT if UNSPLIT in splits else "test"
    if chosen not in splits:
        has = "it has no splits, so leave out --split" if UNSPLIT in splits else f"choose --split from {list(splits)}"
        raise HeadwiseError(f"{source} has no {chosen} split: {has}.")
    return checked_articles(islice(read_records(splits[chosen], chosen), limit), source)


def checked_articles(rows: Iterable[tuple[str, Record]], source: object) -> list[Record]:
    """Refuse empty articles, and references that only some articles have: ROUGE would cover an unknown part."""
    records: list[Record] = []
    without_reference = []
    for place, record in rows:
        if not has_words(record.article):
            raise HeadwiseError(f"{place}: the article is empty. Mend or remove the row.")
        if not has_words(record.summary or ""):
            without_reference.append(place)
        records.append(record)
    if not records:
        raise HeadwiseError(f"{source} holds no articles.")
    if 0 < len(without_reference) < len(records):
        raise HeadwiseError(f"{without_reference[0]}: no summary, though other rows have one. Give all or none.")
    return [replace(record, summary=None) for record in records] if without_reference else records
