"""Which of a folder's files with columns hold its corpus, and several files read as one split."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from headwise.corpus.cells import is_prose
from headwise.corpus.chats import turns_of
from headwise.corpus.formats.json_rows import opening
from headwise.corpus.names import JSON, MANIFEST, SPLIT_NAMES, UNSPLIT, pair_key, side_of, split_of, suffix_of, words_of
from headwise.corpus.reading import ReadingLog, Row, Rows
from headwise.corpus.records import ANSWER_COLUMNS, PROMPT_COLUMNS, SUMMARY_COLUMNS, column_for, find_column
from headwise.corpus.sources import UNREADABLE, WITH_COLUMNS, has_columns, is_plain_text, open_columns, open_file
from headwise.errors import HeadwiseError

_ANSWERS = (*SUMMARY_COLUMNS, *ANSWER_COLUMNS)


def open_shards(
    folder: Path, names: Sequence[str], folders: Sequence[Path], reading: ReadingLog
) -> dict[str, Rows] | None:
    """Shards of the most preferred format. Another format only adds the splits that are still missing."""
    for name in names:
        if suffix_of(name) in UNREADABLE and re.search(r"\.((nd)?json|parquet|[ct]sv)", name.lower()):
            raise HeadwiseError(f"{folder / name} looks like a shard, but only plain and gzipped files can be read.")
    shards: dict[str, list[str]] = {}
    unread = [name for name in names if is_plain_text(name) or suffix_of(name) == ".story"]
    candidates = [name for name in names if has_columns(name)]
    has_rivals = len(unread) > 1 or len(candidates) > 1 or any(side_of(path.name) for path in folders)
    has_json_shards = any(
        suffix_of(name) != ".json" or split_of(name) != UNSPLIT for name in candidates if suffix_of(name) in JSON
    )
    for suffixes in WITH_COLUMNS:
        taken = set(shards)
        for name in (name for name in candidates if suffix_of(name) in suffixes):
            file, split = folder / name, split_of(name)
            may_be_metadata = split == UNSPLIT and suffix_of(name) == ".json"  # as info.json is
            if may_be_metadata and (has_json_shards or not has_articles(file, reading)):
                may_hold_rows = (
                    not has_json_shards or opening(file, reading).startswith("[") or has_articles(file, reading)
                )
                if may_hold_rows and name != MANIFEST:
                    unread.append(name)
            elif split in taken or (taken and UNSPLIT in (split, *taken)):
                unread.append(name)
            elif split == UNSPLIT and has_rivals and suffixes != JSON and not has_articles(file, reading):
                reading.note(f"{name} was not read: no column of articles was found in it.")
            else:
                shards.setdefault(split, []).append(name)
    if not shards:
        reading.note_unread([name for name in unread if name in candidates])
        return None
    reading.note_unread(unread + [path.name for path in folders if path.name.lower() in SPLIT_NAMES])
    for found in shards.values():
        _check_alike(folder, found)
    parts = [(folder / name, split, open_file(folder / name, reading)) for split in shards for name in shards[split]]
    return join_shards(parts)


def _check_alike(folder: Path, shards: Sequence[str]) -> None:
    """Shards are read one after another, so their names must not say that they hold different things."""
    halves = {
        side: {pair_key(name): name for name in shards if side_of(name) == side} for side in ("article", "summary")
    }
    if paired := sorted(halves["article"].keys() & halves["summary"].keys()):
        ours, theirs = (names[paired[0]] for names in halves.values())
        raise HeadwiseError(f"{folder / ours} and {theirs} look like halves of a pair. Put both columns in one file.")
    if {"training", "testing"} <= {word for name in shards for word in words_of(name)}:
        raise HeadwiseError(f"{folder} has training and testing files. To keep the splits, name them train and test.")


def has_articles(file: Path, reading: ReadingLog) -> bool:
    """Whether the first row has an article. In metadata `source` names the publisher, and a `prompt` has no answer."""
    try:
        for rows in (open_columns(file, ReadingLog(reading.options)) or {}).values():
            for place, row in rows():
                column = column_for(row, "article", reading.options, place)
                name = (column or "").lower()
                if turns_of(row) or (name in (*PROMPT_COLUMNS, "source") and find_column(row, _ANSWERS)):
                    return True
                return name not in ("", *PROMPT_COLUMNS) and (name != "source" or is_prose(str(row[str(column)])))
    except HeadwiseError:
        return False
    return False


def join_shards(parts: Sequence[tuple[Path, str, Mapping[str, Rows]]]) -> dict[str, Rows]:
    """Each part has a path, the split in its name, and its rows by any splits of its own."""
    splits: dict[str, list[tuple[Path, Rows]]] = {}
    for path, named, found in parts:
        for split, rows in found.items():
            splits.setdefault(named if split == UNSPLIT else split, []).append((path, rows))
    if UNSPLIT in splits and len(splits) > 1:
        raise HeadwiseError(
            f"{splits[UNSPLIT][0][0]} names no split, unlike the files beside it. "
            "Put train, validation or test in its name, or move it away."
        )
    return {split: partial(_chained, [rows for _, rows in shards]) for split, shards in splits.items()}


def _chained(shards: Sequence[Rows]) -> Iterator[Row]:
    for rows in shards:
        yield from rows()
