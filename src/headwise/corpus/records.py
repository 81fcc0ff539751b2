"""A corpus row, and how one is found in the columns that people use."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any

from headwise.corpus.markup import plain_article, plain_summary, unmarked_article
from headwise.corpus.options import AS_FOUND, NONE, ReadOptions
from headwise.corpus.words import Text, split_words
from headwise.errors import HeadwiseError
from headwise.files import digest
from headwise.lines import MAX_RECORD, too_long

SPLITS = ("train", "validation", "test")

ID_COLUMNS = ("id",)
ARTICLE_COLUMNS = ("article", "document", "dialogue", "text", "content", "source", "article_text", "body", "src")
SUMMARY_COLUMNS = ("reference", "summary", "highlights", "abstract", "target", "abstract_text", "tgt")
COLUMNS = {"article": ARTICLE_COLUMNS, "summary": SUMMARY_COLUMNS, "id": ID_COLUMNS}


@dataclass(frozen=True)
class Record:
    id: str
    article: str
    summary: str | None = None
    query: str | None = None
    numbered: bool = False  # the row had no id, so its position is its id
    # If Penn escapes were undone, the digest of the article with them. It chooses the split, as it did in 0.1.0.
    escaped_digest: int | None = dataclasses.field(default=None, compare=False)

    def text(self, max_words: int) -> Text:
        """The article as a model is given it."""
        return replace(split_words(self.article, max_words), query=self.query)

    def as_row(self) -> dict[str, str]:
        return {name: value for name, value in vars(self).items() if isinstance(value, str)}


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


def column_for(row: Mapping[str, Any], field: str, options: ReadOptions, place: str) -> str | None:
    """The key of a row's article, summary or id: as the options give it, or else by its usual names."""
    if (given := options.column(field)) is None:
        taken = {column_for(row, other, options, place) for other in COLUMNS if options.column(other) is not None}
        return find_column({key: None for key in row if key not in taken} if taken else row, COLUMNS[field])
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
    if column is None:
        return None
    value = row[column].tolist() if hasattr(row[column], "tolist") else row[column]
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = "\n".join(value)
    if not isinstance(value, str):
        raise HeadwiseError(f"{place}: '{column}' must be text, found {value!r:.60}.")
    if len(value) > MAX_RECORD:
        raise too_long(place)
    try:
        value.encode()
    except UnicodeEncodeError:
        raise HeadwiseError(f"{place}: '{column}' holds half of a surrogate pair, which is not a character.") from None
    return value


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


def to_record(row: Mapping[str, Any], place: str, default_id: str, options: ReadOptions = AS_FOUND) -> Record:
    article, summary = (_text(row, column_for(row, field, options, place), place) for field in ("article", "summary"))
    if article is None:
        raise no_article(place, list(row))
    name, query = id_field(row, place, options), text_field(row, ("query",), place)
    summary = summary and plain_summary(summary)
    plain, escaped = plain_article(article), unmarked_article(article)
    original = None if plain == escaped else int(article_digest(escaped), 16)
    return Record(name or default_id, plain, summary, query and plain_article(query), name is None, original)


def no_article(place: str, columns: Sequence[str]) -> HeadwiseError:
    return HeadwiseError(
        f"{place}: no article among the columns {columns!r:.300}. "
        f"Pass --article-column, or name it one of: {', '.join(ARTICLE_COLUMNS)}."
    )
