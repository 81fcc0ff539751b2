"""A corpus row, and how one is found in the columns that people use."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path
from typing import Any

from headwise.console import say
from headwise.corpus.cells import MISSING, checked_parts
from headwise.corpus.kept_columns import KEPT, kept_columns
from headwise.corpus.markup import plain_article, plain_summary, unmarked_article
from headwise.corpus.options import AS_FOUND, NONE, ReadOptions
from headwise.corpus.reading import ReadingLog
from headwise.errors import HeadwiseError
from headwise.files import digest
from headwise.text.words import Columns, Text, split_words

SPLITS = ("train", "validation", "test")

ID_COLUMNS = ("id",)
INSTRUCTION_COLUMNS = ("prompt", "instruction")
PROMPT_COLUMNS = ("input", "inputs", "context", *INSTRUCTION_COLUMNS)
ANSWER_COLUMNS = ("output", "outputs", "completion", "response")  # summaries only where there is a prompt
ARTICLE_COLUMNS = (
    *("article", "document", "dialogue", "text", "content", "source", "article_text", "body", "src"),
    *("input_text", "source_text"),
    *PROMPT_COLUMNS,
)
SUMMARY_COLUMNS = (
    *("reference", "summary", "highlights", "abstract", "target", "abstract_text", "tgt"),
    *("references", "summaries", "targets", "target_text"),
)
OTHER_SUMMARIES = "other_summaries"
LABEL_COLUMNS = ("unsupported", "faithful", "group")
Names = Mapping[str, Sequence[str]]  # for each field, the columns that may hold it
COLUMNS: Names = {"article": ARTICLE_COLUMNS, "summary": SUMMARY_COLUMNS, "id": ID_COLUMNS}
_LISTS_REFERENCES = re.compile(r"(?:.*[ _-])?(?:references?|refs?|summaries|outputs|targets)", re.IGNORECASE)
_NUMBERED = re.compile(r"(summary|reference|ref|target|abstract|highlights)[ _-]?(\d{1,3})", re.IGNORECASE)
_KEY = re.compile(
    r"(?:.*[ _-])?(?i:id|uid|guid|uuid|key|idx|index|url|file|filename|doc_?id|docno)|.*[a-z](?:Id|ID)|(?i:f?name|path)"
)
_UNNAMED_INDEX = ("column 1", "Unnamed: 0", "__index_level_0__", "")  # as pandas' index comes to be named


@dataclass(frozen=True)
class Record:
    id: str
    article: str
    summary: str | None = None
    query: str | None = None
    numbered: bool = False  # the row had no id, so its position is its id
    # If Penn escapes were undone, the digest of the article with them. It chooses the split, as it did in 0.1.0.
    escaped_digest: int | None = dataclasses.field(default=None, compare=False)
    other_summaries: tuple[str, ...] = ()  # further references, which only ROUGE reads
    keys: Mapping[str, str] = dataclasses.field(default_factory=dict, compare=False)  # columns such as `article_id`
    columns: Columns = ()  # those that a prompt names
    # As the row has them: its LABEL_COLUMNS, and its `summary` if that has markup, since labels count its characters.
    as_given: Mapping[str, Any] = dataclasses.field(default_factory=dict, compare=False)

    @property
    def references(self) -> list[str]:
        return [] if self.summary is None else [self.summary, *self.other_summaries]

    def text(self, max_words: int) -> Text:
        """The article as a model is given it."""
        return replace(split_words(self.article, max_words), query=self.query, columns=self.columns)

    def as_row(self) -> dict[str, Any]:
        texts = {name: value for name, value in vars(self).items() if isinstance(value, str)}
        further = {OTHER_SUMMARIES: list(self.other_summaries), KEPT: dict(self.columns)}
        return texts | {name: value for name, value in further.items() if value}


def article_digest(article: str) -> str:
    """Equal for articles that differ only in case or white space."""
    return digest(" ".join(article.lower().split()))[:32]


def find_column(row: Mapping[str, Any], names: Sequence[str]) -> str | None:
    """The row's key for the first of `names` that it has, in any letter case."""
    keys = {str(key).strip().lower(): key for key in row}
    return next((keys[name] for name in names if name in keys), None)


class SameColumn:
    """Refuses a row that lacks a column and would be read from another, where some row shows that the two differ.

    Among JSON rows with `prediction` and `summary`, one without the first would give its reference as its prediction.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._places: dict[tuple[str, ...], str] = {}  # of the first row with each choice of the names

    def check(self, row: Mapping[str, Any], place: str) -> None:
        keys = {str(key).strip().lower() for key in row}
        present = tuple(name for name in self._names if name in keys)
        if not present or present in self._places:
            return
        self._places[present] = place
        for whole, lacking in permutations(self._places, 2):
            if lacking[0] in whole[1:]:
                raise HeadwiseError(
                    f"{self._places[lacking]}: no {whole[0]!r}, so {lacking[0]!r} would be read in its place, though "
                    f"{self._places[whole]} has both. Give every row the same columns."
                )


def column_for(
    row: Mapping[str, Any], field: str, options: ReadOptions, place: str, names: Names = COLUMNS
) -> str | None:
    """The key of a row's article, summary or id: as the options give it, or else by its usual names."""
    if (given := options.column(field)) is None:
        taken = {column_for(row, other, options, place) for other in COLUMNS if options.column(other) is not None}
        return find_column({key: None for key in row if key not in taken} if taken else row, names[field])
    if given in row:
        return given
    if (column := find_column(row, [given.strip().lower()])) is not None or given == NONE:
        return column
    if given.isdecimal() and 1 <= int(given) <= len(row):
        return list(row)[int(given) - 1]
    raise HeadwiseError(f"{place}: --{field}-column is {given!r}, but the columns are {list(row)!r:.300}.")


def text_field(row: Mapping[str, Any], names: Sequence[str], place: str) -> str | None:
    """A text, or a list of sentences joined by line breaks. None without such a column; null reads as empty."""
    return _text(row, find_column(row, names), place)


def _text(row: Mapping[str, Any], column: str | None, place: str) -> str | None:
    return None if column is None else "\n".join(checked_parts(row[column], column, place))


def unless_missing(text: str, place: str, reading: ReadingLog) -> str:
    """Exports write NA, NULL and the like where a cell is empty."""
    if len(text) > 10 or text.strip() not in MISSING or reading.imported:
        return text
    reading.note(f"{text.strip()} as a whole text was read as an empty one (first: {Path(place).name}).", "missing")
    return ""


def numbered_references(row: Mapping[str, Any]) -> list[str]:
    """Columns such as `summary1` and `summary2`, in the order of their numbers."""
    found = [(match, key) for key in row if (match := _NUMBERED.fullmatch(str(key).strip()))]
    return [key for _, key in sorted(found, key=lambda pair: int(pair[0][2]))]


def references_in(row: Mapping[str, Any], column: str, place: str, reading: ReadingLog) -> list[str]:
    """A row's references, at least one. The column's name says whether a list holds them, or one's sentences."""
    parts = checked_parts(row[column], column, place)
    if len(parts) > 1:
        as_references = _LISTS_REFERENCES.fullmatch(str(column).strip())
        kind = reading.options.lists or ("references" if as_references else "sentences")
        other = "sentences" if kind == "references" else "references"
        what = "several references" if kind == "references" else "the sentences of one summary"
        say(f"Each list in the column {column!r} is read as {what}. --lists {other} reads it otherwise.", once=True)
        parts = parts if kind == "references" else ["\n".join(parts)]
    if reading.options.summary_column is None:
        stem = re.sub(r"[ _-]?\d+$", "", str(column).strip().lower())
        series = re.compile(rf"{re.escape(stem)}[ _-]?\d{{1,3}}", re.IGNORECASE)
        further = [key for key in row if key != column and stem != "column" and series.fullmatch(str(key).strip())]
        if further:
            say(f"The columns {', '.join([column, *further])} are read as several references.", once=True)
        parts += ["\n".join(checked_parts(row[key], key, place)) for key in further]
        parts += checked_parts(row.get(OTHER_SUMMARIES), OTHER_SUMMARIES, place)
    parts = [unless_missing(text, place, reading) for text in parts]
    return [text for text in parts if text.strip()] or parts[:1] or [""]


def key_fields(row: Mapping[str, Any]) -> dict[str, str]:
    """The cells whose names, as `article_id` and `url`, say that they may tell one row from another."""
    cells = {str(key).strip(): value for key, value in row.items() if _KEY.fullmatch(str(key).strip())}
    for key in (key for key in _UNNAMED_INDEX if str(row.get(key)).isdecimal()):
        cells.setdefault("index", row[key])
    whole = {key: int(value) for key, value in cells.items() if isinstance(value, float) and value.is_integer()}
    return {key.lower(): str(value).strip() for key, value in (cells | whole).items() if isinstance(value, str | int)}


def id_field(row: Mapping[str, Any], place: str, options: ReadOptions = AS_FOUND) -> str | None:
    column = column_for(row, "id", options, place)
    if column is None:
        return None
    value = row[column]
    if type(value) is int or (isinstance(value, float) and value.is_integer() and abs(value) < 2**53):
        return str(int(value))
    if not (found := _text(row, column, place)):
        raise HeadwiseError(f"{place}: '{column}' is empty. Mend the row, or pass --id-column none.")
    return found


def to_record(
    row: Mapping[str, Any],
    place: str,
    default_id: str,
    options: ReadOptions = AS_FOUND,
    names: Names = COLUMNS,
    reading: ReadingLog | None = None,
) -> Record:
    reading = reading or ReadingLog(options)
    if (article := _text(row, column_for(row, "article", options, place, names), place)) is None:
        raise no_article(place, list(row))
    article, column = unless_missing(article, place, reading), column_for(row, "summary", options, place, names)
    given = [] if column is None else references_in(row, column, place, reading)
    summaries = list(map(plain_summary, given))
    labels = {name: row[key] for name in LABEL_COLUMNS if (key := find_column(row, (name,))) is not None}
    name, query = id_field(row, place, options), text_field(row, ("query",), place)
    plain, escaped = plain_article(article), unmarked_article(article)
    return Record(
        name or default_id,
        plain,
        summaries[0] if summaries else None,
        query and plain_article(query),
        numbered=name is None,
        escaped_digest=None if plain == escaped else int(article_digest(escaped), 16),
        other_summaries=tuple(summaries[1:]),
        keys=key_fields(row),
        columns=kept_columns(row, options.columns, place, plain != article) if options.columns else (),
        as_given=labels | ({"summary": given[0]} if given[:1] != summaries[:1] else {}),
    )


def no_article(place: str, columns: Sequence[str]) -> HeadwiseError:
    return HeadwiseError(
        f"{place}: no article among the columns {columns!r:.300}. "
        f"Pass --article-column, or name it one of: {', '.join(ARTICLE_COLUMNS)}."
    )
