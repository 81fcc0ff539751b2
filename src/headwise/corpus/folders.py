"""From a folder to its rows by split: which layout it has."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from headwise.corpus.formats.arrow import open_saved
from headwise.corpus.formats.stories import open_stories
from headwise.corpus.formats.texts import document_rows
from headwise.corpus.names import UNSPLIT, is_clutter, side_of, split_of, suffix_of
from headwise.corpus.reading import ReadingLog, Rows
from headwise.corpus.shards import join_shards, open_shards
from headwise.corpus.sources import has_columns, is_plain_text
from headwise.corpus.text_folders import files_in, open_parallel_folders, open_text_files
from headwise.errors import HeadwiseError

_DEEPEST = 4  # folders below the one that was named


def open_folder(folder: Path, reading: ReadingLog) -> dict[str, Rows]:
    if references := reading.options.references:
        if not Path(references).is_dir():
            raise HeadwiseError(f"{folder} is a folder, so --references must be a folder of summaries too.")
        return open_parallel_folders(folder, Path(references), reading)
    if found := _layout(folder, reading, _DEEPEST):
        return found
    hint = f"{' '.join(reading.notes)} Name a file to learn why." if reading.notes else ""
    raise HeadwiseError(f"{folder} holds no JSON, CSV, Parquet, xlsx, .story or .txt file of articles. {hint}".rstrip())


def _layout(folder: Path, reading: ReadingLog, depth: int) -> dict[str, Rows] | None:
    """The first layout that fits. Whatever else looks like data is named in a note."""
    with os.scandir(folder) as entries:
        listing = sorted((entry.name, entry.is_dir()) for entry in entries if not is_clutter(entry.name))
    names = [name for name, is_folder in listing if not is_folder]
    folders = [folder / name for name, is_folder in listing if is_folder]
    texts = [name for name in names if is_plain_text(name)]
    if found := open_saved(folder) or open_shards(folder, names, folders, reading):
        reading.folders.append(folder)
        return found
    if any(suffix_of(name) == ".story" for name in names):
        return open_stories(folder, files_in(folder, ".story", reading), reading)
    if texts and (found := open_text_files(folder, texts, reading)):
        reading.folders.append(folder)
        return found
    if depth and (found := _subfolders(folders, reading, depth - 1, descend=len(texts) < 2)):
        reading.note_unread(texts)
        return found
    if not texts and (stories := files_in(folder, ".story", reading)):
        return open_stories(folder, stories, reading)
    if documents := files_in(folder, ".txt", reading):
        return {UNSPLIT: partial(document_rows, documents, None, reading)}
    return None


def _subfolders(folders: Sequence[Path], reading: ReadingLog, depth: int, descend: bool) -> dict[str, Rows] | None:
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
            parts.append((articles[0], split, open_parallel_folders(articles[0], sides["summary"][0], reading)))
            unread += [path.name for path in others if path != articles[0]]
        elif split != UNSPLIT:
            layouts = {path: _layout(path, reading, depth) for path in others}
            parts += [(path, split, found) for path, found in layouts.items() if found]
            unread += [path.name for paths in sides.values() for path in paths if not layouts.get(path)]
        else:
            unread += [path.name for paths in sides.values() for path in paths]
    if parts:
        reading.note_unread(unread)
        return join_shards(parts)
    if not descend:
        return None
    tabular = [path for path in folders if any(map(has_columns, path.iterdir()))]
    if len(tabular) > 1:
        raise HeadwiseError(f"{tabular[0]} and {tabular[1]} may each hold a corpus. Name one of them.")
    if len(tabular or folders) == 1 and (found := _layout(only := (tabular or folders)[0], reading, depth)):
        reading.note_unread([path.name for path in folders if path != only])
        return found
    return None
