"""CSV and its kin, whatever the delimiter."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile
from pathlib import Path

from headwise.corpus.cells import is_prose
from headwise.corpus.formats.grid import HEAD_CHARACTERS, Line, filled, grid_rows, head_of, header_candidates
from headwise.corpus.names import TABLES, suffix_of
from headwise.corpus.options import NONE
from headwise.corpus.reading import ReadingLog, Row
from headwise.corpus.records import ARTICLE_COLUMNS
from headwise.errors import HeadwiseError
from headwise.lines import MAX_RECORD, too_long

_DELIMITERS = ("\t", ",", ";", "|")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?')


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    spaced: bool = False  # a space follows each delimiter
    quoted: bool = True


def find_dialect(path: Path, reading: ReadingLog, texts: Sequence[str] = ARTICLE_COLUMNS) -> Dialect | None:
    """None for a file that is no table: prose has commas too, so a table needs a header or an even shape."""
    options, sample = reading.options, _sample(path, reading)
    if options.separator == NONE:
        return None
    hint = _EXCEL_HINT.fullmatch(sample[0][1]) if sample else None
    given = options.separator or (hint and hint[1])
    heads = {mark: head_of(_cells(sample, path, Dialect(mark, True), False)) for mark in given or _DELIMITERS}
    named_table = suffix_of(path) in TABLES
    ranked = []
    for delimiter, head in heads.items():
        if options.header_row:
            headers = [line for line in head if line[0] == options.header_row]
        else:
            headers = header_candidates(head, options, texts)
        for number, cells in headers[:1]:
            even = _evenness([line for line in head if line[0] >= number])
            bare_names = number == head[0][0] and all(len(cell.split()) < 2 for cell in cells)
            if named_table or given or bare_names or (len(cells) > 1 and even > 0.5 and not any(map(is_prose, cells))):
                spaced = delimiter != "\t" and f"{delimiter} " in dict(sample)[number]
                ranked.append(((len(cells), even), Dialect(delimiter, spaced)))
    if ranked:
        return max(ranked, key=lambda entry: entry[0])[1]
    if given:
        return Dialect(given)
    if texts != ARTICLE_COLUMNS and not named_table:  # a file of summaries is a table only by its header or its name
        return None
    if 2 * sum("\t" in line.strip() for _, line in sample) > sum(bool(line.strip()) for _, line in sample):
        return Dialect("\t")
    for delimiter, head in heads.items():
        if len(head) > 1 and len(head[0][1]) > 1 and _evenness(head) > 0.8:
            labels = not any(map(is_prose, head[0][1])) and any(map(is_prose, head[1][1]))
            if named_table or (labels and f"{delimiter} " not in dict(sample)[head[0][0]]):
                return Dialect(delimiter)
    return None


def delimited_rows(
    path: Path, reading: ReadingLog, dialect: Dialect, texts: Sequence[str] = ARTICLE_COLUMNS
) -> Iterator[Row]:
    if (
        dialect.delimiter == "\t"
        and _was_joined_by_tabs(path, reading, dialect)
        or _quotes_swallow_rows(path, reading, dialect)
    ):
        dialect = replace(dialect, quoted=False)
    return grid_rows(_cells(reading.lines(path), path, dialect), f"{path}, line", reading, texts)


def _sample(path: Path, reading: ReadingLog) -> list[tuple[int, str]]:
    sample, size = [], 0
    for number, line in reading.lines(path):
        sample.append((number, line))
        if (size := size + len(line) + 100) > HEAD_CHARACTERS:
            break
    return sample


def _evenness(head: Sequence[Line]) -> float:
    """The share of rows that are as wide as the first."""
    return sum(len(cells) == len(head[0][1]) for _, cells in head) / len(head)


def _was_joined_by_tabs(path: Path, reading: ReadingLog, dialect: Dialect) -> bool:
    """Scripts often join texts by tabs without quoting them, and a text may open with a quotation mark."""
    try:
        for _ in _cells(reading.lines(path), path, dialect):
            pass
    except HeadwiseError:
        widths = set()
        for _, cells in _cells(reading.lines(path), path, replace(dialect, quoted=False)):
            if any(cell.startswith('"') and '""' in cell for cell in cells):
                return False
            widths |= {len(cells)} if filled(cells) else set()
        return len(widths) == 1 and (widths != {1} or suffix_of(path) != ".csv")
    return False


def _quotes_swallow_rows(path: Path, reading: ReadingLog, dialect: Dialect) -> bool:
    """Whether a quotation mark that opens one text and another that ends a later one would make several rows one.

    Then every line of the file is as wide as the table, which the lines of a truly quoted cell are not.
    """
    lines = _cells(reading.lines(path), path, replace(dialect, quoted=False))
    rows = dropwhile(lambda line: len(line[1]) < 2, (line for line in lines if filled(line[1])))  # past any title
    width, opened = 0, 0
    for number, cells in rows:
        if len(cells) != (width := width or len(cells)):
            return False
        if not opened and any(cell.startswith('"') and cell.count('"') % 2 for cell in cells):
            opened = number
    if opened and dialect.delimiter in ",;":  # prose is full of these, so the widths may agree by chance
        if reading.options.delimiter:
            return False
        raise HeadwiseError(
            f"{path}, line {opened}: a cell opens with a quotation mark that only a later line closes, though each "
            "line looks like a whole row. If they are rows, quote every cell; if not, pass --delimiter to confirm."
        )
    if opened:
        reading.note(f"Quotation marks in {path.name} were read as text, since each line is a whole row.", "quotes")
    return bool(opened)


def _cells(lines: Iterable[tuple[int, str]], path: Path, dialect: Dialect, strict: bool = True) -> Iterator[Line]:
    """Each row, after the line on which it starts."""
    start, size = 1, 0

    def counted() -> Iterator[str]:
        nonlocal size
        for number, line in lines:
            if (size := size + len(line) + 1) > MAX_RECORD:
                raise too_long(f"{path}, line {start}")
            yield "\n" if number == 1 and _EXCEL_HINT.fullmatch(line) else line + "\n"

    csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD))
    reader = csv.reader(
        counted(),
        delimiter=dialect.delimiter,
        skipinitialspace=dialect.spaced,
        quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
        strict=strict,
    )
    try:
        for cells in reader:
            yield start, cells
            start, size = reader.line_num + 1, 0
    except csv.Error as error:
        raise HeadwiseError(
            f"{path}, line {start}: a quoted cell does not end where it should ({error}). The file may be cut off. "
            "Mend its quotes, or pass --delimiter."
        ) from None
