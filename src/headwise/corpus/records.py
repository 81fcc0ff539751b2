"""A corpus row, and how one is found in the columns that people use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from headwise.corpus.sentences import without_markers
from headwise.corpus.words import Text, split_words
from headwise.errors import HeadwiseError
from headwise.files import digest

SPLITS = ("train", "validation", "test")

ID_COLUMNS = ("id",)
ARTICLE_COLUMNS = ("article", "document", "dialogue", "text", "content", "source")
SUMMARY_COLUMNS = ("reference", "summary", "highlights", "abstract", "target")


@dataclass(frozen=True)
class Record:
    id: str
    article: str
    summary: str | None = None
    query: str | None = None
    numbered: bool = False  # the row had no id, so its position is its id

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


def text_field(row: Mapping[str, Any], names: Sequence[str], place: str) -> str | None:
    """A text, or a list of sentences joined by line breaks. None without such a column; null reads as empty."""
    column = find_column(row, names)
    if column is None:
        return None
    value = "" if row[column] is None else row[column]
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = "\n".join(value)
    if not isinstance(value, str):
        raise HeadwiseError(f"{place}: '{column}' must be text, found {value!r:.60}.")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise HeadwiseError(f"{place}: '{column}' holds half of a surrogate pair, which is not a character.") from None
    return value


def id_field(row: Mapping[str, Any], place: str) -> str | None:
    column = find_column(row, ID_COLUMNS)
    if column is None:
        return None
    if isinstance(row[column], int) and not isinstance(row[column], bool):
        return str(row[column])
    if not (found := text_field(row, ID_COLUMNS, place)):
        raise HeadwiseError(f"{place}: '{column}' is empty.")
    return found


def to_record(row: Mapping[str, Any], place: str, default_id: str) -> Record:
    article = text_field(row, ARTICLE_COLUMNS, place)
    if article is None:
        raise HeadwiseError(
            f"{place}: no article among the columns {list(row)}. Name it one of: {', '.join(ARTICLE_COLUMNS)}."
        )
    summary, query = text_field(row, SUMMARY_COLUMNS, place), text_field(row, ("query",), place)
    name = id_field(row, place)
    article = without_markers(article) if article.lstrip().startswith("<t>") else article
    return Record(name or default_id, article, summary and without_markers(summary), query, numbered=name is None)
