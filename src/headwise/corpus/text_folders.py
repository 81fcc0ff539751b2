"""Folders of plain text: which files there are, and which of them pair as articles and summaries."""

import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from headwise.corpus.formats.texts import Files, document_rows, paired_line_rows
from headwise.corpus.names import SPLIT_NAMES, UNSPLIT, is_clutter, pair_key, side_of, split_of, suffix_of, words_of
from headwise.corpus.options import NONE
from headwise.corpus.reading import ReadingLog, Rows
from headwise.corpus.shards import has_articles, join_shards
from headwise.corpus.sources import is_plain_text, open_file
from headwise.errors import HeadwiseError


def open_text_files(folder: Path, names: Sequence[str], reading: ReadingLog) -> dict[str, Rows] | None:
    """Pairs of files, or files that are named as splits. None if each file is simply one article."""
    sides: dict[str | None, dict[str, list[str]]] = {"article": {}, "summary": {}, None: {}}
    for name in sorted(names, key=_by_number):
        sides[side_of(name)].setdefault(pair_key(name), []).append(name)
    articles, summaries = sides["article"], sides["summary"]
    if not articles.keys() & summaries.keys() and summaries.keys() & sides[None].keys():
        articles = sides[None]  # as in 001.txt and 001.summary
    if articles.keys() & summaries.keys():
        for found in (*articles.values(), *summaries.values()):
            if len(found) > 1:
                raise HeadwiseError(
                    f"{folder / found[0]} and {found[1]} could be the same half of a pair. "
                    "Name the file of articles, and pass its summaries as --references."
                )
        ours, theirs = ({key: str(folder / name) for key, (name,) in side.items()} for side in (articles, summaries))
        reading.note_unread(sorted(set(names) - {name for (name,) in (*articles.values(), *summaries.values())}))
        if len(ours) > 1 and any(key and split_of(key) == UNSPLIT for key in ours):
            return {UNSPLIT: partial(document_rows, ours, theirs, reading)}
        return _paired_lines(ours, theirs, reading)
    named_as_splits = all(
        SPLIT_NAMES.keys() & (words := words_of(name)) and all(map(str.isalpha, words)) for name in names
    )
    if (
        not named_as_splits
        and all(SPLIT_NAMES.keys() & words_of(name) for name in names)
        and len(set(map(split_of, names))) > 1
    ):
        if reading.options.separator != NONE:
            raise HeadwiseError(
                f"{folder / names[0]} may be a shard or one article. For an article a line, pass --delimiter none. "
                "For an article a file, put each split's files in a folder of its name."
            )
        named_as_splits = True
    lone = len(names) == 1 and (suffix_of(names[0]) != ".txt" or has_articles(folder / names[0], reading))
    if named_as_splits or lone:
        return join_shards([(folder / name, split_of(name), open_file(folder / name, reading)) for name in names])
    return None


def _paired_lines(articles: Files, summaries: Files, reading: ReadingLog) -> dict[str, Rows]:
    if alone := [file for key, file in summaries.items() if key not in articles]:
        raise HeadwiseError(f"{alone[0]} has no file of articles beside it. Add it, or move this file away.")
    parts = []
    for key, file in articles.items():
        if key in summaries:
            rows: dict[str, Rows] = {UNSPLIT: partial(paired_line_rows, Path(file), Path(summaries[key]), reading)}
        else:
            rows = open_file(Path(file), reading)
        parts.append((Path(file), split_of(key), rows))
    return join_shards(parts)


def open_parallel_folders(articles: Path, summaries: Path, reading: ReadingLog) -> dict[str, Rows]:
    ours, theirs = (files_in(folder, None, reading) for folder in (articles, summaries))
    if not ours.keys() & theirs.keys():  # the names may say which half they are, as article_1 and summary_1 do
        keyed = [{pair_key(name): file for name, file in side.items()} for side in (ours, theirs)]
        ours, theirs = keyed if list(map(len, keyed)) == [len(ours), len(theirs)] else (ours, theirs)
    splits: dict[str, tuple[dict[str, str], dict[str, str]]] = {}
    for index, side in enumerate((ours, theirs)):
        for name, file in side.items():
            split = SPLIT_NAMES.get(name.split("/")[0].lower(), UNSPLIT) if "/" in name else UNSPLIT
            splits.setdefault(split, ({}, {}))[index][name] = file
    if UNSPLIT in splits and len(splits) > 1:
        stray = next(file for side in splits[UNSPLIT] for file in side.values())
        raise HeadwiseError(
            f"{stray} is in no train, validation or test folder, unlike other files. Move it, or rename its folder."
        )
    if UNSPLIT in splits or not splits:
        return {UNSPLIT: partial(document_rows, ours, theirs, reading)}
    return {split: partial(document_rows, *sides, reading) for split, sides in splits.items()}


def files_in(folder: Path, suffix: str | None, reading: ReadingLog) -> dict[str, str]:
    """The files in and below a folder, by id: a story's name, or else the path without its suffix."""
    found: dict[str, str] = {}
    unread: list[str] = []
    order = str if suffix == ".story" else _by_number
    for root, folders, names in os.walk(folder, onerror=lambda error: unread.append(Path(error.filename).name)):
        folders[:] = sorted((name for name in folders if not is_clutter(name)), key=order)
        unread.extend(name for name in folders if Path(root, name).is_symlink())  # not followed, since one may loop
        within = "" if suffix == ".story" or Path(root) == folder else f"{Path(root).relative_to(folder).as_posix()}/"
        for name in sorted((name for name in names if not is_clutter(name)), key=order):
            kind = suffix_of(name)
            if kind != suffix if suffix else not (is_plain_text(name) or kind in ("", ".story", ".md")):
                unread.append(name)
                continue
            key, file = within + re.sub(rf"(?i){re.escape(kind)}(\.gz)?$", "", name), f"{root}{os.sep}{name}"
            if found.setdefault(key, file) != file:
                raise HeadwiseError(f"{found[key]} and {file} would have the same id. Rename or remove one.")
        if found:
            reading.folders.append(Path(root))
    if found:
        reading.note_unread(unread)
    return found


def _by_number(name: str) -> str:
    """So that 2.txt comes before 10.txt."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), name)
