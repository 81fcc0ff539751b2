"""The one reader behind every command: from a file, a folder or `hf:NAME[:CONFIG]` to records."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from headwise.console import say
from headwise.corpus.folders import open_folder
from headwise.corpus.formats.arrow import open_hub
from headwise.corpus.names import SPLIT_NAMES, UNSPLIT
from headwise.corpus.options import AS_FOUND, ReadOptions
from headwise.corpus.reading import Reading, Rows
from headwise.corpus.records import COLUMNS, Record, SameColumn, column_for, find_column, to_record
from headwise.corpus.seen import Seen
from headwise.corpus.sources import open_file, references_refused
from headwise.corpus.words import has_words
from headwise.errors import HeadwiseError


def open_source(source: str | Path, reading: Reading | None = None) -> dict[str, Rows]:
    """A source's rows by split. One without splits has the single key `all`."""
    if str(source).startswith("hf:"):
        if reading and reading.options.references:
            raise references_refused(source)
        return open_hub(str(source))
    path, reading = Path(source), reading or Reading()
    if not path.exists():
        raise HeadwiseError(f"{path} not found. Name a file or folder of articles, or hf:NAME.")
    return open_folder(path, reading) if path.is_dir() else open_file(path, reading, look_for_summaries=True)


def read_records(rows: Rows, split: str, options: ReadOptions = AS_FOUND) -> Iterator[tuple[str, Record]]:
    """Records with their places. A row without an id is named by its position; a repeated id is an error."""
    seen = Seen()
    guessed = [SameColumn(COLUMNS[field]) for field in ("article", "summary") if options.column(field) is None]
    for number, (place, row) in enumerate(rows(), 1):
        record = to_record(row, place, str(number) if split == UNSPLIT else f"{split}-{number}", options)
        for column in guessed:
            column.check(row, place)
        if number == 1:
            _say_columns(row, place, options)
            if split == UNSPLIT and find_column(row, ("split",)):
                say(
                    f"Warning: {place}: the column `split` is not used. To keep splits, save a file for each.",
                    once=True,
                )
        if (first := seen.add(record.id, place)) is not None:
            raise HeadwiseError(
                f"{place}: the id {record.id!r:.100} is also at {first}. Make the ids unique, or pass --id-column none."
            )
        yield place, record


def _say_columns(row: Mapping[str, Any], place: str, options: ReadOptions) -> None:
    """A column such as `source` may hold the article or only its publisher, so a guess is said aloud."""
    for field in ("article", "summary"):
        column = None if options.column(field) else column_for(row, field, options, place)
        if column and column.lower() not in ("article", "summary", "highlights"):
            say(f"{place}: taking the column {column!r} as the {field}: {str(row[column])[:40]!r}", once=True)


def read_articles(
    source: str | Path, split: str | None = None, limit: int | None = None, reading: Reading | None = None
) -> list[Record]:
    """What a command works on: a single file whole, or the test split of a corpus that has several."""
    reading = reading or Reading()
    splits = open_source(source, reading)
    chosen = SPLIT_NAMES.get(split, split) if split else next(iter(splits)) if len(splits) == 1 else "test"
    if chosen not in splits:
        has = "it has no splits, so leave out --split" if UNSPLIT in splits else f"choose --split from {list(splits)}"
        raise HeadwiseError(f"{source} has no {chosen} split: {has}.")
    if not split and chosen not in (UNSPLIT, "test"):
        reading.note(f"The corpus has no test split, so these are its {chosen} articles.")
    return checked_articles(read_records(splits[chosen], chosen, reading.options), source, reading, limit)


def checked_articles(
    rows: Iterable[tuple[str, Record]], source: object, reading: Reading | None = None, limit: int | None = None
) -> list[Record]:
    """Refuse empty articles, and references that only some articles have: ROUGE would cover an unknown part."""
    reading = reading or Reading()
    found = list(islice(_with_articles(rows, reading), limit))
    if not found:
        raise HeadwiseError(f"{source} holds no articles.")
    without = [place for place, record in found if not has_words(record.summary or "")]
    if len(without) == len(found):
        return [replace(record, summary=None) for _, record in found]
    if without and not reading.options.drop_bad:
        raise HeadwiseError(f"{without[0]}: no summary, though other rows have one. Give all or none, or --drop-bad.")
    for place in without:
        reading.skip("rows with an empty summary", place)
    return [record for _, record in found if has_words(record.summary or "")]


def _with_articles(rows: Iterable[tuple[str, Record]], reading: Reading) -> Iterator[tuple[str, Record]]:
    for place, record in rows:
        if has_words(record.article):
            yield place, record
        elif reading.options.drop_bad:
            reading.skip("rows with an empty article", place)
        else:
            raise HeadwiseError(f"{place}: the article is empty. Mend the row, or pass --drop-bad.")
