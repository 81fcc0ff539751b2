"""Files of summaries: one a line, or rows with an `id` and a text, in any format that a corpus may have."""

from collections.abc import Sequence
from pathlib import Path

from headwise.console import say
from headwise.corpus.formats.grid import is_prose
from headwise.corpus.markup import has_escapes, plain_summary, without_s
from headwise.corpus.names import TABLES, suffix_of
from headwise.corpus.reading import Reading, Rows
from headwise.corpus.records import SUMMARY_COLUMNS, Record, SameColumn, id_field, text_field
from headwise.corpus.sources import open_columns
from headwise.corpus.words import has_words
from headwise.errors import HeadwiseError

Summaries = list[str] | dict[str, str]
# A file of predictions often holds the references too, and they must never be taken for the predictions.
PREDICTION_COLUMNS = ("prediction", "summary", "text")
REFERENCE_COLUMNS = (*SUMMARY_COLUMNS, "text")


def read_summaries(path: Path, columns: Sequence[str] = PREDICTION_COLUMNS) -> Summaries:
    """By id where the file has ids, else in order. In a plain file, an empty line is an empty summary."""
    reading = Reading()
    sheets = open_columns(path, reading, columns)
    if sheets and len(sheets) > 1:
        raise HeadwiseError(f"{path} has a sheet for each split. Save the one with these summaries alone.")
    found = _from_rows(sheets.popitem()[1], columns) if sheets else [line for _, line in reading.lines(path)]
    first, second = [*found[:2], "", ""][:2] if isinstance(found, list) and not sheets else ("", "")
    if suffix_of(path) in TABLES and len(first.split()) == 1 and is_prose(second):
        raise HeadwiseError(
            f"{path}, line 1: {first!r} looks like a header. Name the column one of {', '.join(columns)}."
        )
    for note in reading.notes:
        say(f"Warning: {note}", once=True)
    return found


def _from_rows(rows: Rows, columns: Sequence[str]) -> Summaries:
    by_id: dict[str, str] = {}
    in_order, column = [], SameColumn(columns)
    for place, row in rows():
        column.check(row, place)
        name, text = id_field(row, place), text_field(row, columns, place)
        if text is None:
            raise HeadwiseError(f"{place}: none of {', '.join(columns)} is among the columns {list(row)}.")
        if name in by_id:
            raise HeadwiseError(f"{place}: the id {name!r} is repeated.")
        if name is None:
            in_order.append(text)
        else:
            by_id[name] = text
        if by_id and in_order:
            raise HeadwiseError(f"{place}: some rows have an id and some have none.")
    return by_id or in_order


def _matched(ids: Sequence[str], summaries: Summaries, origin: object, limited: bool = False) -> list[str]:
    """The summary of each id. If `limited`, the ids are the first of a longer list, so spare lines are expected."""
    if isinstance(summaries, dict):
        if missing := [name for name in ids if name not in summaries]:
            raise HeadwiseError(f"{origin} has no summary for {len(missing)} of the ids, such as {missing[0]!r}.")
        return [summaries[name] for name in ids]
    if len(summaries) < len(ids) or (len(summaries) > len(ids) and not limited):
        raise HeadwiseError(
            f"{origin} has {len(summaries)} summaries where {len(ids)} are needed, and no ids to match."
        )
    return summaries[: len(ids)]


def summaries_for(records: Sequence[Record], summaries: Summaries, origin: object, limited: bool) -> list[str]:
    """Each article's given summary, without corpus markup."""
    ids = [record.id for record in records]
    if (
        isinstance(summaries, dict)
        and any(record.numbered for record in records)
        and list(summaries)[: len(ids)] != ids
    ):
        raise HeadwiseError(
            f"{origin} has ids, and the corpus has none to match. Give the articles ids, or the summaries none."
        )
    texts = _matched(ids, summaries, origin, limited)
    if wrong := [name for name, text in zip(ids, texts, strict=True) if not isinstance(text, str)]:
        raise HeadwiseError(f"{origin}: the summary of article {wrong[0]} is not text.")
    return [plain_summary(text) for text in texts]


def read_pairs(predictions: Path, references: Path) -> tuple[list[str], list[str]]:
    """Matched by id if both files have ids, else by order. Every summary must find its partner."""
    predicted, expected = read_summaries(predictions), read_summaries(references, REFERENCE_COLUMNS)
    if isinstance(predicted, dict) and isinstance(expected, dict):
        _matched(list(predicted), expected, references)
        predicted = _matched(list(expected), predicted, predictions)
    ours, theirs = (list(found.values()) if isinstance(found, dict) else found for found in (predicted, expected))
    while theirs and isinstance(expected, list) and not theirs[-1].strip():  # blank lines that only end a file
        theirs.pop()
    while len(ours) > len(theirs) and not ours[-1].strip():
        ours.pop()
    if len(ours) != len(theirs) or not theirs:
        raise HeadwiseError(f"{predictions} has {len(ours)} summaries and {references} has {len(theirs)}.")
    if empty := [number for number, text in enumerate(theirs, 1) if not has_words(text)]:
        raise HeadwiseError(f"{references}: reference {empty[0]} is empty, and would score 0 whatever was predicted.")
    if any(map(has_escapes, ours)) != any(map(has_escapes, theirs)):
        say("Warning: only one of the files has Penn escapes such as -LRB-, which ROUGE counts as words.")
    return list(map(without_s, ours)), list(map(without_s, theirs))
