"""The one reader behind every command: from a file, a folder or `hf:NAME[:CONFIG]` to records."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from headwise.console import say
from headwise.corpus.cells import COUNTS_AS_EMPTY
from headwise.corpus.chats import ASSISTANT, CHAT_COLUMNS, USER, chat_columns, turns_of
from headwise.corpus.columns import choose_columns, sample_columns
from headwise.corpus.folders import open_folder
from headwise.corpus.formats.arrow import open_hub
from headwise.corpus.names import MANIFEST, SPLIT_NAMES, UNSPLIT
from headwise.corpus.options import AS_FOUND, ReadOptions
from headwise.corpus.reading import ReadingLog, Row, Rows
from headwise.corpus.records import (
    ARTICLE_COLUMNS,
    COLUMNS,
    INSTRUCTION_COLUMNS,
    PROMPT_COLUMNS,
    SPLITS,
    SUMMARY_COLUMNS,
    Names,
    Record,
    SameColumn,
    column_for,
    find_column,
    text_field,
    to_record,
)
from headwise.corpus.seen import Seen
from headwise.corpus.sources import open_file, references_refused
from headwise.errors import HeadwiseError
from headwise.text.words import has_words


def open_source(source: str | Path, reading: ReadingLog | None = None) -> dict[str, Rows]:
    """A source's rows by split. One without splits has the single key `all`."""
    if str(source).startswith("hf:"):
        if reading and reading.options.references:
            raise references_refused(source)
        return open_hub(str(source))
    path, reading = Path(source), reading or ReadingLog()
    if not path.exists():
        raise HeadwiseError(f"{path} not found. Name a file or folder of articles, or hf:NAME.")
    folder, stored = path if path.is_dir() else path.parent, [MANIFEST, *(f"{split}.jsonl" for split in SPLITS)]
    reading.imported = (path.is_dir() or path.name in stored) and all((folder / name).is_file() for name in stored)
    return open_folder(path, reading) if path.is_dir() else open_file(path, reading, look_for_summaries=True)


def read_records(
    rows: Rows, split: str, options: ReadOptions = AS_FOUND, reading: ReadingLog | None = None
) -> Iterator[tuple[str, Record]]:
    """Records with their places. A row without an id is named by its position; a repeated id is an error."""
    reading, seen = reading or ReadingLog(options), Seen()
    head, found = reading.look_ahead(rows())
    names = COLUMNS
    if head and _is_chat(head[0][1], options):
        names = {"article": (USER,), "summary": (ASSISTANT, *SUMMARY_COLUMNS)}
        found = ((place, {**row, **chat_columns(row, place, reading)}) for place, row in found)
        options = replace(options, article_column=None)
    elif head and not reading.imported:
        names = choose_columns(head, reading)
        found = _with_instructions(found, head, names, reading)
    guessed = [SameColumn(names[field]) for field in ("article", "summary") if options.column(field) is None]
    for number, (place, row) in enumerate(found, 1):
        record = to_record(
            row, place, str(number) if split == UNSPLIT else f"{split}-{number}", options, names, reading
        )
        for column in guessed:
            column.check(row, place)
        if number == 1:
            _say_columns(row, place, options, names)
            if split == UNSPLIT and find_column(row, ("split",)):
                say(
                    f"Warning: {place}: the column `split` is not used. To keep splits, save a file for each.",
                    once=True,
                )
        if (first := seen.add(record.id, place)) is not None:
            raise HeadwiseError(
                f"{place}: the id {record.id!r:.100} is also at {first}. Make the ids unique, or pass --id-column none."
            )
        if _has_its_columns(record, row, place, reading):
            yield place, record


def _has_its_columns(record: Record, row: Mapping[str, Any], place: str, reading: ReadingLog) -> bool:
    for name, text in record.columns:
        if not text and not reading.options.drop_bad:
            raise HeadwiseError(
                f"{place}: the column {name!r} is empty. Mend the row, or pass --drop-bad. {COUNTS_AS_EMPTY} "
                f"A class's column may have empty cells if it is named '{name}[]'. The columns are {list(row)!r:.300}."
            )
        if not text:
            reading.skip(f"rows with an empty {name!r}", place)
            return False
        if text == record.summary:
            reading.note(
                f"The column {name!r} holds the summary (first: {Path(place).name}), so a prompt that names it gives "
                "the model the answer.",
                f"answer in {name}",
            )
    return True


def _is_chat(row: Mapping[str, Any], options: ReadOptions) -> bool:
    """Rows that have their article and summary in columns of their own need no chat."""
    if not turns_of(row):
        return False
    if given := options.column("article"):
        return given.lower() in CHAT_COLUMNS
    article = find_column(row, [name for name in ARTICLE_COLUMNS if name not in (*CHAT_COLUMNS, "source")])
    return not (find_column(row, ARTICLE_COLUMNS[:3]) or (article and find_column(row, SUMMARY_COLUMNS)))


def _with_instructions(rows: Iterator[Row], head: Sequence[Row], names: Names, reading: ReadingLog) -> Iterator[Row]:
    """Alpaca's rows leave `input` empty where the instruction holds the text. A stock instruction holds none."""
    columns = sample_columns(head)
    article = next((name for name in names["article"] if name in columns), None)
    asked = next((name for name in INSTRUCTION_COLUMNS if name in columns and name != article), None)
    if article not in PROMPT_COLUMNS or not asked or reading.options.article_column:
        yield from rows
        return
    say(f"The column {columns[asked].name!r} is left out of the articles.", once=True)
    stock = {ask for ask, text in zip(columns[asked].texts, columns[article].texts, strict=True) if text.strip()}
    for place, row in rows:
        instruction = text_field(row, (asked,), place)
        if not (text_field(row, (article,), place) or "").strip() and instruction and instruction not in stock:
            reading.note(f"Where {article!r} is empty, the article is {asked!r} (first: {Path(place).name}).", "asked")
            row = {**row, columns[article].name: instruction}
        yield place, row


def _say_columns(row: Mapping[str, Any], place: str, options: ReadOptions, names: Names) -> None:
    """A column such as `source` may hold the article or only its publisher, so a guess is said aloud."""
    for field in ("article", "summary"):
        column = None if options.column(field) else column_for(row, field, options, place, names)
        if column and column.lower() not in ("article", "summary", "highlights"):
            say(f"{place}: taking the column {column!r} as the {field}: {str(row[column])[:40]!r}", once=True)


def read_articles(
    source: str | Path, split: str | None = None, limit: int | None = None, reading: ReadingLog | None = None
) -> list[Record]:
    """What a command works on: a single file whole, or the test split of a corpus that has several."""
    return read_split(source, split, limit, reading or ReadingLog())[0]


def read_split(
    source: str | Path, split: str | None, limit: int | None, reading: ReadingLog
) -> tuple[list[Record], str | None]:
    """Those articles, and their split if the corpus has splits."""
    splits = open_source(source, reading)
    chosen = SPLIT_NAMES.get(split, split) if split else next(iter(splits)) if len(splits) == 1 else "test"
    if chosen not in splits:
        has = "it has no splits, so leave out --split" if UNSPLIT in splits else f"choose --split from {list(splits)}"
        raise HeadwiseError(f"{source} has no {chosen} split: {has}.")
    if not split and chosen not in (UNSPLIT, "test"):
        reading.note(f"The corpus has no test split, so these are its {chosen} articles.")
    rows = read_records(splits[chosen], chosen, reading.options, reading)
    return checked_articles(rows, source, reading, limit), None if chosen == UNSPLIT else chosen


def checked_articles(
    rows: Iterable[tuple[str, Record]], source: object, reading: ReadingLog | None = None, limit: int | None = None
) -> list[Record]:
    """Refuse empty articles, and references that only some articles have: ROUGE would cover an unknown part."""
    reading = reading or ReadingLog()
    found = list(islice(_with_articles(rows, reading), limit and min(limit, sys.maxsize)))
    if not found:
        raise HeadwiseError(f"{source} holds no articles.")
    without = [place for place, record in found if not has_words(record.summary or "")]
    if len(without) == len(found):
        return [replace(record, summary=None) for _, record in found]
    if without and not reading.options.drop_bad:
        raise HeadwiseError(
            f"{without[0]}: no summary, though other rows have one. Give all or none, or --drop-bad. {COUNTS_AS_EMPTY}"
        )
    for place in without:
        reading.skip("rows with an empty summary", place)
    return [record for _, record in found if has_words(record.summary or "")]


def _with_articles(rows: Iterable[tuple[str, Record]], reading: ReadingLog) -> Iterator[tuple[str, Record]]:
    for place, record in rows:
        if has_words(record.article):
            yield place, record
        elif reading.options.drop_bad:
            reading.skip("rows with an empty article", place)
        else:
            raise HeadwiseError(f"{place}: the article is empty. Mend the row, or pass --drop-bad. {COUNTS_AS_EMPTY}")
