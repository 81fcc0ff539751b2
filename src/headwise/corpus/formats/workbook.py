"""Excel workbooks."""

import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from headwise.corpus.cells import is_prose
from headwise.corpus.formats.grid import Line, grid_rows, head_of, header_candidates
from headwise.corpus.names import SPLIT_NAMES, UNSPLIT
from headwise.corpus.reading import ReadingLog, Row, Rows
from headwise.corpus.records import ARTICLE_COLUMNS
from headwise.errors import HeadwiseError

MAX_WORKBOOK = 200_000_000  # bytes, unpacked: a workbook keeps its texts in one table, which is read whole
_EXCEL_CELL = 32_767


def open_workbook(path: Path, reading: ReadingLog, texts: Sequence[str] = ARTICLE_COLUMNS) -> dict[str, Rows]:
    """The chosen sheet, the sheets that are named as splits, or the only one that holds articles."""
    chosen = reading.options.sheet
    with _opened(path) as book:
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible" or sheet.title == chosen]
        heads = {sheet.title: head for sheet in sheets if (head := head_of(_cells(path, sheet, ReadingLog())))}
    splits = {SPLIT_NAMES[key]: title for title in heads if (key := title.strip().lower()) in SPLIT_NAMES}
    if chosen is not None:
        titles = [title for title in heads if title.lower() == chosen.lower()]
    else:
        titles = [title for title, head in heads.items() if header_candidates(head, reading.options, texts)] or [*heads]
    if len(titles) == 1:
        splits = {UNSPLIT: titles[0]}
    elif not heads:
        raise HeadwiseError(f"{path} is empty.")
    elif chosen is not None or set(titles) != set(splits.values()):
        raise HeadwiseError(f"{path} has the sheets {list(heads)}. Choose one with --sheet.")
    if chosen is None and (others := [title for title in heads if title not in splits.values()]):
        reading.note(f"These sheets of {path.name} were not read: {', '.join(others)}.")
    return {split: partial(_sheet_rows, path, title, reading, texts) for split, title in splits.items()}


def _sheet_rows(path: Path, title: str, reading: ReadingLog, texts: Sequence[str]) -> Iterator[Row]:
    with _opened(path) as book:
        lines = _cells(path, book[title], reading)
        for place, row in grid_rows(lines, f"{path}, sheet {title}, row", reading, texts, ragged=True):
            if any(len(cell) == _EXCEL_CELL for cell in row.values()):
                reading.note(f"{Path(place).name} fills a cell to Excel's limit, so its text was probably cut.", "cut")
            yield place, row


def _cells(path: Path, sheet: Any, reading: ReadingLog) -> Iterator[Line]:
    """A formula gives its saved result. pandas stores any text that starts with = as a formula, with no result."""
    with ExitStack() as stack:
        results = None
        for number, cells in _rows(sheet):
            values = [cell.value for cell in cells]
            if formulas := [index for index, cell in enumerate(cells) if cell.data_type == "f"]:
                results = results or _rows(stack.enter_context(_opened(path, results=True))[sheet.title])
                saved = next(row for other, row in results if other == number)
                for index in formulas:
                    result, formula = saved[index].value, str(values[index])
                    if saved[index].data_type == "n" and (result is None or (result == 0 and is_prose(formula))):
                        place = f"{path.name}, sheet {sheet.title}, row {number}"
                        reading.note(f"Formulas with no saved result were read as text (first: {place}).", "formula")
                    else:
                        values[index] = result
            yield number, [_text(value) for value in values]


def _rows(sheet: Any) -> Iterator[tuple[int, Any]]:
    sheet.reset_dimensions()  # some programs state too few rows
    return enumerate(sheet.iter_rows(), 1)


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    text = "" if value is None else str(value)
    return text.replace("_x000D_", "\r").replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def _opened(path: Path, results: bool = False) -> Iterator[Any]:
    import openpyxl

    try:
        with path.open("rb") as file:
            with zipfile.ZipFile(file) as archive:
                if sum(item.file_size for item in archive.infolist()) > MAX_WORKBOOK:
                    raise HeadwiseError(
                        f"{path} is too large: the limit for a workbook is {MAX_WORKBOOK // 10**6} MB unpacked. "
                        "Save it as CSV."
                    )
            with warnings.catch_warnings(action="ignore"):  # about styles and extensions
                book = openpyxl.load_workbook(file, read_only=True, data_only=results)
            with closing(book):
                yield book
    except HeadwiseError:
        raise
    except Exception as error:  # zipfile, the XML parser and openpyxl each have errors of their own
        raise HeadwiseError(f"{path} cannot be read as an xlsx workbook: {error}") from error
