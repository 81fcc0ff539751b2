"""Which columns hold a corpus's articles and summaries: by their names, checked against what the first rows hold."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from statistics import median
from typing import Any

from headwise.corpus.cells import MISSING, ends_sentence, is_label, parts_of, word_count
from headwise.corpus.options import NONE
from headwise.corpus.reading import ReadingLog, Row
from headwise.corpus.records import (
    ANSWER_COLUMNS,
    ARTICLE_COLUMNS,
    INSTRUCTION_COLUMNS,
    PROMPT_COLUMNS,
    SUMMARY_COLUMNS,
    Names,
    column_for,
    numbered_references,
)
from headwise.errors import HeadwiseError

HEADLINE_WORDS, TEASER_WORDS = 20, 60
_INTRODUCES_ANSWER = re.compile(
    r"(?:(?:summary|response|output|answer|assistant|completion)\W{0,3}(?::|\|>|\n)|tl;?dr\W?|\[/inst\]|###|\|>)\s*$"
)
_ANSWER_FOLLOWS = re.compile(r"(?:### (?:Response|Summary):|<\|assistant\|>|<\|im_start\|>assistant|\[/INST\])\s*\w")
_REMARKS = re.compile(r".*(?:note|comment|remark|reason|rationale|explanation)s?")
_END_TOKENS = re.compile(r"(?:\s|<[^<>]{1,30}>|#)*")


@dataclass(frozen=True)
class Column:
    """A column's texts in the first rows. A cell that is missing, or is no text, is empty."""

    name: str
    texts: tuple[str, ...]

    @cached_property
    def filled(self) -> list[str]:
        return [text for text in self.texts if text.strip() and text.strip() not in MISSING]

    @cached_property
    def words(self) -> float:
        return median(map(word_count, self.filled)) if self.filled else 0

    @cached_property
    def is_prose(self) -> bool:
        return 2 * sum(not is_label(text) for text in self.filled) >= max(len(self.filled), 1)

    @property
    def is_constant(self) -> bool:
        return len(self.filled) > 1 and len(set(self.filled)) == 1


def sample_columns(head: Sequence[Row]) -> dict[str, Column]:
    """By name, in lower case."""
    rows: list[dict[str, Any]] = [{str(key).strip().lower(): value for key, value in row.items()} for _, row in head]
    names = {str(key).strip().lower(): str(key) for _, row in head for key in row}
    return {
        key: Column(name, tuple("\n".join(parts_of(row.get(key)) or ()) for row in rows)) for key, name in names.items()
    }


def choose_columns(head: Sequence[Row], reading: ReadingLog) -> Names:
    """The names to look for in each row, the most preferred first."""
    place, first = head[0]
    options, columns = reading.options, sample_columns(head)
    given = {
        field: str(column_for(first, field, options, place) or NONE).strip().lower()
        for field in ("article", "summary", "id")
        if options.column(field) is not None
    }
    summaries = _summary_names(columns, ANSWER_COLUMNS if {*PROMPT_COLUMNS} & {*columns} else (), first)
    summary = columns.get(given.get("summary") or next((name for name in summaries if name in columns), NONE))
    if (
        summary
        and "summary" not in given
        and not summary.is_prose
        and len(summary.filled) > max(9, 3 * len(set(summary.filled)))
    ):
        raise HeadwiseError(
            f"{place}: the column {summary.name!r} holds classes such as {summary.filled[0]!r:.60}, not summaries. "
            "Name the summaries with --summary-column, or pass `none`."
        )
    if "article" in given:
        return {"article": ARTICLE_COLUMNS, "summary": summaries}
    free = {
        name: column
        for name, column in columns.items()
        if column is not summary and name not in (*given.values(), *summaries, "id", "query")
    }
    return {"article": _article_names(free, summary, place, reading), "summary": summaries}


def _summary_names(columns: Mapping[str, Column], answers: Sequence[str], row: Mapping[str, Any]) -> tuple[str, ...]:
    """A `reference` may be a file number and a `target` a class, so labels give way to prose."""
    names = (*SUMMARY_COLUMNS, *(str(key).strip().lower() for key in numbered_references(row)), *answers)
    present = [name for name in names if name in columns]
    prose = next((index for index, name in enumerate(present) if columns[name].is_prose), 0)
    return tuple(name for name in names if name not in present[:prose] or not columns[name].filled)


def _article_names(
    columns: Mapping[str, Column], summary: Column | None, place: str, reading: ReadingLog
) -> tuple[str, ...]:
    known = [name for name in ARTICLE_COLUMNS if name in columns]
    if not known:
        return ARTICLE_COLUMNS
    answer = summary or next((columns[name] for name in ANSWER_COLUMNS if name in columns), None)
    answered = {name for name in known if _holds_its_answer(columns[name], answer)}
    if not (clean := [name for name in known if name not in answered and columns[name].filled] if answered else known):
        raise _contains_summary(columns[next(name for name in known if name in answered)], place)
    usual = next((name for name in clean if columns[name].filled), clean[0])
    rivals = {name: column for name, column in columns.items() if name != usual and name not in answered}
    chosen = _fuller(usual, columns[usual], rivals, summary, place)
    if answered and not columns[chosen].is_prose:
        raise _contains_summary(columns[min(answered)], place)
    if summary and _quotes_its_summary(columns[chosen], summary):
        reading.note(
            f"Most of the first articles contain their summary word for word ({summary.name!r} in "
            f"{columns[chosen].name!r}), so a model can score by copying it."
        )
    passed = known[: known.index(chosen)] if chosen in known else known
    for name in (name for name in passed if columns[name].filled):
        why = "contains the summary" if name in answered else f"holds {columns[name].filled[0]!r:.60}"
        reading.note(f"The articles are the column {columns[chosen].name!r}, since {columns[name].name!r} {why}.")
    return tuple(name for name in dict.fromkeys((*ARTICLE_COLUMNS, chosen)) if name not in passed)


def _fuller(name: str, usual: Column, rivals: Mapping[str, Column], summary: Column | None, place: str) -> str:
    """The usual column, unless it holds labels or headlines and another holds the articles."""
    unstopped = 2 * sum(map(ends_sentence, usual.filled)) < len(usual.filled)
    fit = {}
    for key, rival in rivals.items():
        if not rival.is_prose or rival.is_constant or _REMARKS.fullmatch(key):
            continue
        if key in INSTRUCTION_COLUMNS and usual.is_prose:  # the input may be a stock phrase, and the prompt the text
            needed = 0 if usual.is_constant else max(4 * usual.words, 40) if name in PROMPT_COLUMNS else inf
        elif key in ARTICLE_COLUMNS:
            needed = usual.words * (1.5 if unstopped else 3) * usual.is_prose
        else:
            needed = max(3 * usual.words, summary.words if summary else 0, 0 if unstopped or name == "source" else 40)
        if rival.words >= needed:
            fit[key] = rival
    named = [key for key in ARTICLE_COLUMNS if key in fit and key not in INSTRUCTION_COLUMNS]
    best = max(named or fit, key=lambda key: fit[key].words, default=None)
    no_article = unstopped or usual.is_constant or name == "source"
    if best and usual.words <= HEADLINE_WORDS and (named or (no_article and len(fit) == 1)):
        return best
    only_a_publisher = name == "source" and not usual.is_prose and summary and summary.words > usual.words
    if (
        best
        and usual.words <= (TEASER_WORDS if named or unstopped else HEADLINE_WORDS)
        and fit[best].words >= 3 * usual.words
    ) or only_a_publisher:
        longer = f", and {fit[best].name!r} is much longer" if best else ", which is no article"
        raise HeadwiseError(
            f"{place}: the column {usual.name!r} holds {usual.texts[0]!r:.60}{longer}. "
            "Say which holds the articles with --article-column."
        )
    return name


def _around_summary(column: Column, summary: Column) -> list[tuple[str, str, str] | None]:
    """For each row with both texts: what stands before its summary, the summary, and what follows it."""
    flat = ([text.lower().strip() for text in side.texts] for side in (column, summary))
    pairs = [(text, answer) for text, answer in zip(*flat, strict=True) if text and answer]
    return [text.rpartition(answer) if answer in text else None for text, answer in pairs]


def _holds_its_answer(column: Column, summary: Column | None) -> bool:
    """As a training text does: a prompt, then `### Response:` or the like, then the summary."""
    if summary is None:
        return 2 * sum(bool(_ANSWER_FOLLOWS.search(text)) for text in column.filled) > len(column.filled)
    rows = _around_summary(column, summary)
    appended = column.name.strip().lower() != "article" and summary.is_prose
    found = sum(
        bool(_INTRODUCES_ANSWER.search(before[-40:]) or (appended and before and _END_TOKENS.fullmatch(after)))
        for before, _, after in filter(None, rows)
    )
    return 2 * found > len(rows)


def _quotes_its_summary(column: Column, summary: Column) -> bool:
    rows = _around_summary(column, summary)
    return summary.words > 4 and 2 * sum(map(bool, rows)) > len(rows)


def _contains_summary(column: Column, place: str) -> HeadwiseError:
    return HeadwiseError(
        f"{place}: the column {column.name!r} contains its own summary, so the model would read the answer. "
        "Remove it, or choose the articles with --article-column."
    )
