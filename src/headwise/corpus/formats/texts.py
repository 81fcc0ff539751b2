"""Plain text: an article a line or an article a file, with any summaries in a parallel file or folder."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from headwise.corpus.reading import ReadingLog, Row
from headwise.errors import HeadwiseError
from headwise.lines import MAX_RECORD, too_long

Files = Mapping[str, str]  # paths by id; as strings, since a folder may hold a hundred thousand
Lines = tuple[int, tuple[str, ...]]  # a line's number, and its text in each file


def whole_text(path: Path, reading: ReadingLog) -> str:
    pieces, size = [], 0
    for _, piece in reading.pieces(path):
        pieces.append(piece)
        if (size := size + len(piece)) > MAX_RECORD:
            raise too_long(str(path))
    return "".join(pieces).strip()


def line_rows(path: Path, reading: ReadingLog) -> Iterator[Row]:
    for number, (line,) in _filled(((number, (line,)) for number, line in reading.lines(path)), path, reading):
        yield f"{path}, line {number}", {"article": line}


def _filled(lines: Iterable[Lines], path: Path, reading: ReadingLog) -> Iterator[Lines]:
    """Blank lines before the end are counted, since a file of summaries may have a line for each."""
    last = 0
    for number, texts in lines:
        if any(map(str.strip, texts)):
            reading.skip("blank lines", f"{path}, line {last + 1}", number - last - 1)
            last = number
            yield number, texts


def paired_line_rows(articles: Path, summaries: Path, reading: ReadingLog) -> Iterator[Row]:
    """The lines are counted first, since a reader that stops early would never see the files drift apart."""
    counts = [_count(file, reading) for file in (articles, summaries)]
    if counts[0] != counts[1]:
        raise HeadwiseError(
            f"{articles} has {counts[0]} lines and {summaries} has {counts[1]}. Each article needs its summary on the "
            "same line; look for a line break inside a text."
        )
    pairs = zip(reading.lines(articles), reading.lines(summaries), strict=False)
    for number, (article, summary) in _filled(
        ((n, (ours, theirs)) for (n, ours), (_, theirs) in pairs), articles, reading
    ):
        at_fault = summaries if article.strip() and not summary.strip() else articles
        yield f"{at_fault}, line {number}", {"article": article, "summary": summary}


def _count(path: Path, reading: ReadingLog) -> int:
    """Blank lines that only end a file do not count."""
    return max((number for number, line in reading.lines(path) if line.strip()), default=0)


def document_rows(articles: Files, summaries: Files | None, reading: ReadingLog) -> Iterator[Row]:
    if summaries is not None:
        for ours, theirs, lacking in ((articles, summaries, "summary"), (summaries, articles, "article")):
            if alone := [file for name, file in ours.items() if name not in theirs]:
                if not reading.options.drop_bad:
                    raise HeadwiseError(
                        f"{alone[0]} has no {lacking} of the same name ({len(alone)} such files). "
                        "Add it, or pass --drop-bad."
                    )
                reading.skip(f"files without their {lacking}", alone[0], len(alone))
    for name, file in articles.items():
        if summaries is None:
            yield file, {"id": name, "article": whole_text(Path(file), reading)}
        elif name in summaries:
            article, summary = (whole_text(Path(path), reading) for path in (file, summaries[name]))
            yield (
                summaries[name] if article and not summary else file,
                {"id": name, "article": article, "summary": summary},
            )
