"""Files of summaries: one a line, or JSON Lines with `id` and `text` or `summary`."""

import json
from collections.abc import Sequence
from pathlib import Path

from headwise.corpus.records import SUMMARY_COLUMNS, id_field, text_field
from headwise.errors import HeadwiseError
from headwise.files import read_json_lines, read_lines

Summaries = list[str] | dict[str, str]


def read_summaries(path: Path) -> Summaries:
    """By id where the file has ids, else in order. In a plain file, an empty line is an empty summary."""
    if not _is_json_lines(path):
        return [line for _, line in read_lines(path)]
    by_id: dict[str, str] = {}
    in_order = []
    for place, row in read_json_lines(path):
        name, text = id_field(row, place), text_field(row, (*SUMMARY_COLUMNS, "text"), place)
        if text is None:
            raise HeadwiseError(f"{place}: no 'summary' or 'text' among the columns {list(row)}.")
        if name in by_id:
            raise HeadwiseError(f"{place}: the id {name!r} is repeated.")
        if name is None:
            in_order.append(text)
        else:
            by_id[name] = text
        if by_id and in_order:
            raise HeadwiseError(f"{place}: some rows have an id and some have none.")
    return by_id or in_order


def _is_json_lines(path: Path) -> bool:
    if {".jsonl", ".ndjson", ".json"} & {suffix.lower() for suffix in path.suffixes}:
        return True
    try:
        return isinstance(json.loads(next((line for _, line in read_lines(path) if line.strip()), "")), dict)
    except ValueError:
        return False


def summaries_for(ids: Sequence[str], summaries: Summaries, origin: object, limited: bool = False) -> list[str]:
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


def read_pairs(predictions: Path, references: Path) -> tuple[list[str], list[str]]:
    """Matched by id if both files have ids, else by order. Every summary must find its partner."""
    predicted, expected = read_summaries(predictions), read_summaries(references)
    if isinstance(predicted, dict) and isinstance(expected, dict):
        summaries_for(list(predicted), expected, references)
        return summaries_for(list(expected), predicted, predictions), list(expected.values())
    if len(predicted) != len(expected) or not expected:
        raise HeadwiseError(f"{predictions} has {len(predicted)} summaries and {references} has {len(expected)}.")
    return _in_order(predicted), _in_order(expected)


def _in_order(summaries: Summaries) -> list[str]:
    return list(summaries.values()) if isinstance(summaries, dict) else summaries
