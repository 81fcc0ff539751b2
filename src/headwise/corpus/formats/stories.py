"""CNN/DailyMail's .story files, and the URL lists that split them."""

import hashlib
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from headwise.corpus.formats.texts import Files, whole_text
from headwise.corpus.names import UNSPLIT, is_clutter, split_of
from headwise.corpus.options import NONE
from headwise.corpus.reading import ReadingLog, Row, Rows
from headwise.errors import HeadwiseError

_HIGHLIGHT = re.compile(r"^@highlight[ \t]*$", re.MULTILINE)


def story_rows(stories: Files, reading: ReadingLog) -> Iterator[Row]:
    """The published corpus has stories with highlights alone, which everyone leaves out."""
    for name, file in stories.items():
        article, *highlights = map(str.strip, _HIGHLIGHT.split(whole_text(Path(file), reading)))
        if article:
            yield file, {"id": name, "article": article, "summary": highlights}
        else:
            reading.skip("stories with no article", file)


def open_stories(folder: Path, stories: Files, reading: ReadingLog) -> dict[str, Rows]:
    """A story is named by the SHA-1 of its URL. Lists count if they are given, or lie nearby and name a story."""
    given, root = reading.options.url_lists, folder.resolve()
    nearby = (place / "url_lists" for place in (root, root.parent, root.parent.parent))
    lists = Path(given) if given else next((place for place in nearby if place.is_dir()), None)
    listed = _listed(lists, stories, reading) if lists and given != NONE else {}
    if lists is None or not any(listed.values()):
        if given and given != NONE:
            raise HeadwiseError(f"No URL in {given} names a story of {folder}. A story's name is its URL's SHA-1.")
        return {UNSPLIT: partial(story_rows, stories, reading)}
    note = f"The stories were split by the URL lists in {lists.resolve().name}."
    if rest := {name: file for name, file in stories.items() if not any(name in part for part in listed.values())}:
        if "train" in listed:
            reading.skip("stories that are in no URL list", next(iter(rest.values())), len(rest))
        else:
            listed["train"] = rest
            note += f" There is no training list, so the {len(rest)} stories in no list count as training stories."
    reading.note(note)
    return {split: partial(story_rows, part, reading) for split, part in listed.items() if part}


def _listed(lists: Path, stories: Files, reading: ReadingLog) -> dict[str, dict[str, str]]:
    if not lists.is_dir():
        raise HeadwiseError(f"--url-lists {lists} is not a folder.")
    reading.folders.append(lists)
    listed: dict[str, dict[str, str]] = {}
    for file in sorted(lists.iterdir()):
        split = split_of(file.name.lower().replace("training", "train"))
        if file.is_file() and not is_clutter(file.name) and split != UNSPLIT:
            names = (hashlib.sha1(url.strip().encode()).hexdigest() for _, url in reading.lines(file))
            listed.setdefault(split, {}).update((name, stories[name]) for name in names if name in stories)
    return listed
