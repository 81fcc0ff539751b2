"""From a folder to its rows by split: which layout it has."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from headwise.corpus.formats.arrow import open_saved
from headwise.corpus.formats.grid import is_prose
from headwise.corpus.formats.json_rows import opening
from headwise.corpus.formats.stories import open_stories
from headwise.corpus.formats.texts import Files, document_rows, paired_line_rows
from headwise.corpus.names import (
    MANIFEST,
    SPLIT_NAMES,
    UNSPLIT,
    is_clutter,
    pair_key,
    side_of,
    split_of,
    suffix_of,
    words_of,
)
from headwise.corpus.options import NONE
from headwise.corpus.reading import Reading, Row, Rows
from headwise.corpus.records import column_for
from headwise.corpus.sources import JSON, UNREADABLE, WITH_COLUMNS, is_plain_text, open_columns, open_file
from headwise.errors import HeadwiseError

_NAMED = 3  # files in a note
_DEEPEST = 4  # folders below the one that was named


def open_folder(folder: Path, reading: Reading) -> dict[str, Rows]:
    if references := reading.options.references:
        if not Path(references).is_dir():
            raise HeadwiseError(f"{folder} is a folder, so --references must be a folder of summaries too.")
        return _parallel_folders(folder, Path(references), reading)
    if found := _layout(folder, reading, _DEEPEST):
        return found
    hint = f"{' '.join(reading.notes)} Name a file to learn why." if reading.notes else ""
    raise HeadwiseError(f"{folder} holds no JSON, CSV, Parquet, xlsx, .story or .txt file of articles. {hint}".rstrip())


def _layout(folder: Path, reading: Reading, depth: int) -> dict[str, Rows] | None:
    """The first layout that fits. Whatever else looks like data is named in a note."""
    with os.scandir(folder) as entries:
        listing = sorted((entry.name, entry.is_dir()) for entry in entries if not is_clutter(entry.name))
    names = [name for name, is_folder in listing if not is_folder]
    folders = [folder / name for name, is_folder in listing if is_folder]
    texts = [name for name in names if is_plain_text(name)]
    if found := open_saved(folder) or _files_with_columns(folder, names, folders, reading):
        reading.folders.append(folder)
        return found
    if any(suffix_of(name) == ".story" for name in names):
        return open_stories(folder, _files_in(folder, ".story", reading), reading)
    if texts and (found := _text_files(folder, texts, reading)):
        reading.folders.append(folder)
        return found
    if depth and (found := _subfolders(folders, reading, depth - 1, descend=len(texts) < 2)):
        _note_unread(reading, texts)
        return found
    if not texts and (stories := _files_in(folder, ".story", reading)):
        return open_stories(folder, stories, reading)
    if documents := _files_in(folder, ".txt", reading):
        return {UNSPLIT: partial(document_rows, documents, None, reading)}
    return None


def _files_with_columns(
    folder: Path, names: Sequence[str], folders: Sequence[Path], reading: Reading
) -> dict[str, Rows] | None:
    """Shards of the most preferred format. Another format only adds the splits that are still missing."""
    for name in names:
        if suffix_of(name) in UNREADABLE and re.search(r"\.((nd)?json|parquet|[ct]sv)", name.lower()):
            raise HeadwiseError(f"{folder / name} looks like a shard, but only plain and gzipped files can be read.")
    shards: dict[str, list[str]] = {}
    unread = [name for name in names if is_plain_text(name) or suffix_of(name) == ".story"]
    candidates = [name for name in names if any(suffix_of(name) in suffixes for suffixes in WITH_COLUMNS)]
    has_rivals = len(unread) > 1 or len(candidates) > 1 or any(side_of(path.name) for path in folders)
    has_shards = any(
        suffix_of(name) != ".json" or split_of(name) != UNSPLIT for name in candidates if suffix_of(name) in JSON
    )
    for suffixes in WITH_COLUMNS:
        taken = set(shards)
        for name in (name for name in candidates if suffix_of(name) in suffixes):
            file, split = folder / name, split_of(name)
            describes = split == UNSPLIT and suffix_of(name) == ".json"  # as such a file often does
            if describes and (has_shards or not _has_articles(file, reading)):
                may_hold_rows = not has_shards or opening(file, reading).startswith("[") or _has_articles(file, reading)
                if may_hold_rows and name != MANIFEST:
                    unread.append(name)
            elif split in taken or (taken and UNSPLIT in (split, *taken)):
                unread.append(name)
            elif split == UNSPLIT and has_rivals and suffixes != JSON and not _has_articles(file, reading):
                reading.note(f"{name} was not read: no column of articles was found in it.")
            else:
                shards.setdefault(split, []).append(name)
    if not shards:
        _note_unread(reading, [name for name in unread if name in candidates])
        return None
    _note_unread(reading, unread + [path.name for path in folders if path.name.lower() in SPLIT_NAMES])
    for found in shards.values():
        _check_alike(folder, found)
    parts = [(folder / name, split, open_file(folder / name, reading)) for split in shards for name in shards[split]]
    return _joined(parts)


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


def _has_articles(file: Path, reading: Reading) -> bool:
    """In a file that describes the data, `source` names the publisher."""
    try:
        for rows in (open_columns(file, Reading(reading.options)) or {}).values():
            for place, row in rows():
                column = column_for(row, "article", reading.options, place)
                return column is not None and (column.lower() != "source" or is_prose(str(row[column])))
    except HeadwiseError:
        return False
    return False


def _text_files(folder: Path, names: Sequence[str], reading: Reading) -> dict[str, Rows] | None:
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
        _note_unread(reading, sorted(set(names) - {name for (name,) in (*articles.values(), *summaries.values())}))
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
    lone = len(names) == 1 and (suffix_of(names[0]) != ".txt" or _has_articles(folder / names[0], reading))
    if named_as_splits or lone:
        return _joined([(folder / name, split_of(name), open_file(folder / name, reading)) for name in names])
    return None


def _paired_lines(articles: Files, summaries: Files, reading: Reading) -> dict[str, Rows]:
    if alone := [file for key, file in summaries.items() if key not in articles]:
        raise HeadwiseError(f"{alone[0]} has no file of articles beside it. Add it, or move this file away.")
    parts = []
    for key, file in articles.items():
        if key in summaries:
            rows: dict[str, Rows] = {UNSPLIT: partial(paired_line_rows, Path(file), Path(summaries[key]), reading)}
        else:
            rows = open_file(Path(file), reading)
        parts.append((Path(file), split_of(key), rows))
    return _joined(parts)


def _subfolders(folders: Sequence[Path], reading: Reading, depth: int, descend: bool) -> dict[str, Rows] | None:
    """Folders of articles and of summaries, a folder for each split, or the only folder that there is."""
    by_split: dict[str, dict[str | None, list[Path]]] = {}
    for path in folders:
        by_split.setdefault(split_of(path.name), {}).setdefault(side_of(path.name), []).append(path)
    parts, unread = [], []
    for split, sides in by_split.items():
        others = [path for side in ("article", None) for path in sides.get(side, [])]
        if "summary" in sides and others:
            articles = sides.get("article", others)
            if len(articles) > 1 or len(sides["summary"]) > 1:
                raise HeadwiseError(
                    f"{others[0].parent} has several folders of articles or summaries. "
                    "Name the one of articles, and pass the other as --references."
                )
            parts.append((articles[0], split, _parallel_folders(articles[0], sides["summary"][0], reading)))
            unread += [path.name for path in others if path != articles[0]]
        elif split != UNSPLIT:
            parts += [(path, split, found) for path in others if (found := _layout(path, reading, depth))]
        else:
            unread += [path.name for paths in sides.values() for path in paths]
    if parts:
        _note_unread(reading, unread)
        return _joined(parts)
    if not descend:
        return None
    kinds = {suffix for kind in WITH_COLUMNS for suffix in kind}
    tabular = [path for path in folders if any(suffix_of(file) in kinds for file in path.iterdir())]
    if len(tabular) > 1:
        raise HeadwiseError(f"{tabular[0]} and {tabular[1]} may each hold a corpus. Name one of them.")
    if len(tabular or folders) == 1 and (found := _layout(only := (tabular or folders)[0], reading, depth)):
        _note_unread(reading, [path.name for path in folders if path != only])
        return found
    return None


def _parallel_folders(articles: Path, summaries: Path, reading: Reading) -> dict[str, Rows]:
    ours, theirs = (_files_in(folder, None, reading) for folder in (articles, summaries))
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


def _files_in(folder: Path, suffix: str | None, reading: Reading) -> dict[str, str]:
    """The files in and below a folder, by id: a story's name, or else the path without its suffix."""
    found: dict[str, str] = {}
    unread, order = [], str if suffix == ".story" else _by_number
    for root, folders, names in os.walk(folder):
        folders[:] = sorted((name for name in folders if not is_clutter(name)), key=order)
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
        _note_unread(reading, unread)
    return found


def _by_number(name: str) -> str:
    """So that 2.txt comes before 10.txt."""
    return re.sub(r"\d+", lambda number: number[0].zfill(12), name)


def _joined(parts: Sequence[tuple[Path, str, Mapping[str, Rows]]]) -> dict[str, Rows]:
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


def _note_unread(reading: Reading, names: Sequence[str]) -> None:
    if names:
        more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
        reading.note(f"Not read: {', '.join(names[:_NAMED])}{more}.")
