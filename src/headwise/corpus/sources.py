"""From a file to its rows: which format it is in."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from headwise.console import say
from headwise.corpus.formats.arrow import arrow_rows
from headwise.corpus.formats.delimited import Dialect, delimited_rows, find_dialect
from headwise.corpus.formats.json_rows import json_rows, looks_like_json, opening
from headwise.corpus.formats.stories import story_rows
from headwise.corpus.formats.texts import line_rows, paired_line_rows
from headwise.corpus.formats.workbook import open_workbook
from headwise.corpus.names import ARROW, JSON, TABLES, UNSPLIT, WORKBOOKS, is_clutter, pair_key, side_of, suffix_of
from headwise.corpus.options import NONE
from headwise.corpus.reading import ReadingLog, Rows
from headwise.corpus.records import ARTICLE_COLUMNS
from headwise.errors import HeadwiseError

WITH_COLUMNS = (JSON, ARROW, TABLES, WORKBOOKS)  # in the order in which a folder's files are preferred
UNREADABLE = {
    **dict.fromkeys((".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar"), "Unpack it first."),
    **dict.fromkeys((".xls", ".ods", ".numbers"), "Save it as xlsx or CSV."),
    **dict.fromkeys((".pdf", ".doc", ".docx", ".rtf", ".html", ".htm", ".xml"), "Save its text as plain text."),
}


def open_file(path: Path, reading: ReadingLog, look_for_summaries: bool = False) -> dict[str, Rows]:
    if suffix_of(path) == ".story":
        return {UNSPLIT: partial(story_rows, {path.name.split(".")[0]: str(path)}, reading)}
    if references := reading.options.references:
        if not is_plain_text(path) or looks_like_json(path, reading):
            raise references_refused(path)
        return {UNSPLIT: partial(paired_line_rows, path, Path(references), reading)}
    if found := open_columns(path, reading):
        return found
    if suffix_of(path) in TABLES and reading.options.separator != NONE:
        delimiter = "," if suffix_of(path) == ".csv" else "\t"
        return {UNSPLIT: partial(delimited_rows, path, reading, Dialect(delimiter))}
    if (reading.options.article_column or reading.options.header_row) and reading.options.separator != NONE:
        raise HeadwiseError(f"{path} does not look like a table, so it has no columns to choose. Pass --delimiter.")
    if look_for_summaries and reading.options.summary_column != NONE and (partner := _partner(path)):
        say(f"{path}: taking the summaries from {partner.name}. --summary-column none leaves them out.", once=True)
        return {UNSPLIT: partial(paired_line_rows, path, partner, reading)}
    if opening(path, reading).startswith(("http://", "https://")) and "url" in path.name.lower():
        raise HeadwiseError(f"{path} lists URLs. Name the folder of .story files, and pass this folder as --url-lists.")
    say(f"{path}: taking each line as an article. To take a file as one article, name its folder.", once=True)
    return {UNSPLIT: partial(line_rows, path, reading)}


def open_columns(path: Path, reading: ReadingLog, texts: Sequence[str] = ARTICLE_COLUMNS) -> dict[str, Rows] | None:
    """A file whose rows have columns, one of which is among `texts`. None for plain text."""
    suffix = suffix_of(path)
    if suffix in UNREADABLE:
        raise HeadwiseError(f"{path} is a {suffix} file, which Headwise does not read. {UNREADABLE[suffix]}")
    if suffix in ARROW:
        return {UNSPLIT: partial(arrow_rows, path)}
    if suffix in WORKBOOKS:
        return open_workbook(path, reading, texts)
    if suffix in JSON or (reading.options.delimiter is None and looks_like_json(path, reading)):
        return {UNSPLIT: partial(json_rows, path, reading)}
    dialect = find_dialect(path, reading, texts)
    return {UNSPLIT: partial(delimited_rows, path, reading, dialect, texts)} if dialect else None


def references_refused(source: object) -> HeadwiseError:
    return HeadwiseError(f"--references goes with plain text, and {source} has columns. Use --summary-column.")


def has_columns(name: str | Path) -> bool:
    """By its name."""
    return any(suffix_of(name) in suffixes for suffixes in WITH_COLUMNS)


def is_plain_text(name: str | Path) -> bool:
    """By its name, as notes.txt, test.source and test.txt.tgt.tagged are."""
    suffix = suffix_of(name)
    says_its_side = side_of(Path(name).name if suffix in ("", ".tagged") else suffix) is not None
    return suffix == ".txt" or (says_its_side and suffix not in UNREADABLE)


def _partner(path: Path) -> Path | None:
    if side_of(path.name) != "article":
        return None
    names = (file.name for file in path.parent.iterdir() if file.is_file() and not is_clutter(file.name))
    found = sorted(
        name
        for name in names
        if is_plain_text(name) and side_of(name) == "summary" and pair_key(name) == pair_key(path.name)
    )
    if len(found) > 1:
        raise HeadwiseError(f"{found[0]} or {found[1]} could hold the summaries of {path}. Pass one as --references.")
    return path.with_name(found[0]) if found else None
