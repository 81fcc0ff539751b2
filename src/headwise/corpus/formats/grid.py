"""From the cells of a CSV file or a sheet to rows: finding the header, or doing without one."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat, tee
from statistics import mean
from typing import Any

from headwise.console import say
from headwise.corpus.cells import LONGEST_NAME, as_list, is_label, is_prose, parts_of
from headwise.corpus.chats import CHAT_COLUMNS
from headwise.corpus.options import ReadOptions
from headwise.corpus.reading import ReadingLog, Row
from headwise.corpus.records import ARTICLE_COLUMNS, COLUMNS, no_article
from headwise.errors import HeadwiseError

Line = tuple[int, list[str]]  # a row's number in its file, and its cells
HEAD_ROWS = 50
HEAD_CHARACTERS = 1 << 20
_LONGEST_TITLE = 400
_WITHOUT_HEADER = "If the table has no header, remove any title and pass --header-row 0."
_SPREADSHEET_ERRORS = frozenset(("#NAME?", "#VALUE!", "#REF!", "#N/A", "#DIV/0!", "#NUM!", "#NULL!"))


def filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def head_of(lines: Iterator[Line]) -> list[Line]:
    """The first rows that are not empty."""
    head, size = [], 0
    for number, cells in lines:
        if filled(cells):
            head.append((number, cells))
            size += sum(map(len, cells)) + len(cells)
        if len(head) == HEAD_ROWS or size > HEAD_CHARACTERS:
            break
    return head


def header_candidates(head: Sequence[Line], options: ReadOptions, texts: Sequence[str]) -> list[Line]:
    """The rows that name one of the `texts` and have the most known names. A title or export details may precede."""
    given = {name.strip().lower() for field in COLUMNS if (name := options.column(field)) and not name.isdecimal()}
    texts = (*texts, *CHAT_COLUMNS[:2])
    known = given.union(texts, *COLUMNS.values())
    if article := options.column("article"):
        texts = list(known) if article.isdecimal() else [article.strip().lower()]
    scored: dict[tuple[str, ...], tuple[tuple[int, int], Line]] = {}
    for number, cells in head:
        if (longest := max(map(len, cells))) > _LONGEST_TITLE:
            break
        names = tuple(cell.strip().lower() for cell in cells)
        if longest <= LONGEST_NAME and set(names).intersection(texts):
            score = len(known.intersection(names)), sum(bool(name) and not is_prose(name) for name in names)
            scored.setdefault(names, (score, (number, cells)))
    best = max((score for score, _ in scored.values()), default=None)
    return [line for score, line in scored.values() if score == best]


def grid_rows(
    lines: Iterable[Line], where: str, reading: ReadingLog, texts: Sequence[str] = ARTICLE_COLUMNS, ragged: bool = False
) -> Iterator[Row]:
    """`where` is a place without its number. Only in a `ragged` grid may a row end early."""
    ahead, lines = tee(lines)
    if not (head := head_of(ahead)):
        return
    del ahead  # or it would hold on to every row
    last, header = _header(head, where, reading.options, texts)
    names = (
        _names(header, f"{where} {last}", reading.options, texts)
        if last
        else _guess(head, where, reading.options, texts)
    )
    needed = max(index for index, name in enumerate(header or names, 1) if name.strip())
    ids = [name for name in names if name.lower() == (reading.options.column("id") or "id").lower()]
    if above := [number for number, _ in head if number < last]:
        reading.skip("rows above the header", f"{where} {above[0]}", len(above))
    # Summaries pair by order. So an empty row in a lone column of them is an empty summary, and one among articles is
    # counted, since it may have a summary. A blank line between wider rows is no row, nor is what only ends the table.
    lone, empty, first_empty = len(names) == 1, 0, ""
    for number, cells in lines:
        place = f"{where} {number}"
        if number <= last or not filled(cells):
            if number > last and (cells or lone):
                empty, first_empty = empty + 1, first_empty or place
            continue
        if texts == ARTICLE_COLUMNS:
            reading.skip("empty rows", first_empty, empty)
        elif lone:
            yield from repeat((first_empty, {names[0]: ""}), empty)
        empty, first_empty = 0, ""
        if filled(cells[len(names) :]) or (len(cells) < needed and not ragged):
            advice = "Name that column." if ragged else "Mend its quotes, or pass --delimiter."
            raise HeadwiseError(f"{place}: {len(cells)} cells, where the table has {len(names)} columns. {advice}")
        if cells == header:
            reading.skip("repeats of the header", place)
            continue
        row = dict.fromkeys(names, "") | dict(zip(names, map(_value, cells), strict=False))
        yield place, row | {name: str(row[name]).strip() for name in ids}


def _header(head: Sequence[Line], where: str, options: ReadOptions, texts: Sequence[str]) -> Line:
    """Row 0 stands for none."""
    if options.header_row is not None:
        if options.header_row and options.header_row not in dict(head):
            raise HeadwiseError(f"{where} {options.header_row}: --header-row must be among the first {HEAD_ROWS} rows.")
        return options.header_row, dict(head).get(options.header_row, [])
    found = header_candidates(head, options, texts)
    if len(found) > 1:
        raise HeadwiseError(f"{where} {found[0][0]} or {found[1][0]} could be the header. Pass --header-row.")
    if found:
        return found[0]
    number, cells = max(head, key=lambda line: filled(line[1]))
    place, given = f"{where} {number}", options.column("article")
    if texts != ARTICLE_COLUMNS:
        return head[0] if _names_columns(head) else (0, [])
    if given and not given.isdecimal():
        raise HeadwiseError(f"{place}: --article-column is {given!r}, but the columns are {cells!r:.300}.")
    if any(map(is_prose, cells)) and all(len(line[1]) == len(cells) for line in head if line[0] < number):
        if any(map(is_prose, head[0][1])):
            return 0, []
        (number, cells), place = head[0], f"{where} {head[0][0]}"
    if given or any(map(is_prose, cells)):
        raise HeadwiseError(f"{place} may be a header; if so, pass --header-row {number}. {_WITHOUT_HEADER}")
    raise HeadwiseError(f"{no_article(place, cells)} {_WITHOUT_HEADER}")


def _names_columns(head: Sequence[Line]) -> bool:
    """Whether the first row holds only labels, none a number unless pandas' unnamed index comes first."""
    cells = head[0][1]
    return all(is_label(cell) and not (cell.strip().isdecimal() and cells[0]) for cell in cells)


def _names(header: Sequence[str], place: str, options: ReadOptions, texts: Sequence[str]) -> list[str]:
    names: dict[str, str] = {}
    for index, cell in enumerate(header, 1):
        key = cell.strip().lower()
        for field, usual in COLUMNS.items() if key in names else ():
            usual = (*usual, *texts) if field == ("article" if texts == ARTICLE_COLUMNS else "summary") else usual
            if key in ([given.lower()] if (given := options.column(field)) else usual):
                raise HeadwiseError(f"{place}: two columns are named {key!r}. Pass one's number as --{field}-column.")
        name = cell.strip() if key and key not in names else f"column {index}"
        names[name.lower()] = name
    return list(names.values())


def _guess(head: Sequence[Line], where: str, options: ReadOptions, texts: Sequence[str]) -> list[str]:
    """Without a header, the column of longer texts holds the articles, and a second one the summaries."""
    names = [f"column {index}" for index in range(1, len(head[0][1]) + 1)]
    if options.article_column is not None or texts != ARTICLE_COLUMNS:
        return names
    columns = [[cells[index] for _, cells in head if index < len(cells)] for index in range(len(names))]
    lengths = {index: mean(map(len, cells)) for index, cells in enumerate(columns) if any(map(is_prose, cells))}
    order = [0] if len(names) == 1 else sorted(lengths, key=lambda index: -lengths[index])
    against_custom = len(order) == 2 and order[0] > order[1] and lengths[order[0]] < 2 * lengths[order[1]]
    if len(order) not in (1, 2) or against_custom:
        raise HeadwiseError(
            f"{where} {head[0][0]}: there is no header, and the lengths do not show which of the {len(names)} columns "
            "is the article. Pass --article-column and --summary-column, with numbers from 1."
        )
    for index, name in zip(order, ("article", "summary"), strict=False):
        names[index] = name
    taken = " and ".join(f"column {index + 1} as the {names[index]}" for index in order)
    say(f"{where} {head[0][0]}: no header, so taking {taken}. --article-column chooses another.", once=True)
    return names


def _value(cell: str) -> Any:
    """A spreadsheet's error is no text. pandas writes a list as Python spells it."""
    if (items := as_list(cell)) and parts_of(items) is not None:
        return items
    return "" if cell in _SPREADSHEET_ERRORS else cell
