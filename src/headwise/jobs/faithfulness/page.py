"""The page: the riskiest summaries first, each sentence beside the nearest passage of its article."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from headwise.jobs.faithfulness.cases import Case, Cases
from headwise.jobs.faithfulness.folder import GAIN, MARKED, Faithfulness
from headwise.jobs.faithfulness.letter_case import in_the_articles_case
from headwise.jobs.faithfulness.overlap import ArticleIndex, folded, is_punctuation
from headwise.jobs.faithfulness.sentences import caveats, evidence, findings, leading_heads, with_ends
from headwise.report.pages import render
from headwise.results.result_folder import Row
from headwise.text.sentences import sentence_ranges
from headwise.text.words import Span, Text, split_words

SHOWN_SUMMARIES, SHOWN_HEADS = 200, 20
SHADES = (MARKED, 0.7, 0.85)
_NAMES = {
    "all": "The risk: heads, overlap and probability",
    "without_heads": "Overlap and probability, without heads",
    "overlap": "Word overlap alone",
    "probability": "The model's probability alone",
    "heads": "The heads alone",
    GAIN: "What the heads add",
}


@dataclass(frozen=True)
class Word:
    space: str  # before it
    text: str
    marks: str  # its classes
    title: str = ""


def write_report(found: Faithfulness, cases: Cases) -> None:
    by_id, words = {case.record.id: case for case in cases}, found.tables["words"].groupby("id")
    listed = found.table("summaries")[:SHOWN_SUMMARIES]
    for row in listed:
        case, own = by_id[row["id"]], words.get_group(row["id"])
        row["sentences"] = list(_sentences(case, own, row["read_words"]))
        row["explain"] = _explain_options(case, int(own["risk"].argmax()), row["read_words"])
    render(
        "jobs/faithfulness/templates/page.html",
        found.report,
        run=found.run,
        findings=findings(found),
        caveats=caveats(found),
        columns=list(_columns(found)),
        scores=_NAMES,
        heads=leading_heads(found, SHOWN_HEADS),
        listed=listed,
        labels={name: case.labels for name, case in by_id.items() if case.labels.unfaithful is not None},
        shades=SHADES,
    )


def _explain_options(case: Case, word: int, read: int) -> str:
    """For the summary as the model read it."""
    text = case.text.text if case.written else in_the_articles_case(case.text.text, split_words(case.record.article))
    options = {"id": case.record.id, "word": word, "max-words": read, "summary": text}
    return " ".join(f"--{name}={shlex.quote(str(value))}" for name, value in options.items())


def _columns(found: Faithfulness) -> Iterator[Row]:
    for title, rows in evidence(found):
        for level in dict.fromkeys(row["level"] for row in rows):
            own = [row for row in rows if row["level"] == level]
            yield own[0] | {"title": title, "cells": {row["score"]: with_ends(row) for row in own}}


def _sentences(case: Case, table: pd.DataFrame, read: int) -> Iterator[dict[str, Any]]:
    index, words, marks = ArticleIndex(split_words(case.record.article)), folded(case.text), []
    for number, (risk, cut) in enumerate(zip(table["risk"], table["only_in_cut_part"], strict=True)):
        labelled = case.labels.words is not None and case.labels.words[number]
        classes = f"risk-{sum(risk >= shade for shade in SHADES)}" + " labelled" * bool(labelled)
        marks.append((classes, f"risk {risk:.2f}" + "; the article has it only in the part that was cut" * cut))
    for first, last in sentence_ranges(case.text):
        wanted = {word for word in words[first:last] if not is_punctuation(word)}
        passage = [_source(index, number, wanted, read) for number in sorted(index.passage(words[first:last]))]
        yield {"words": _spaced(case.text, (first, last), marks[first:last]), "passage": passage}


def _source(index: ArticleIndex, number: int, wanted: set[str], read: int) -> dict[str, Any]:
    """A short word such as `the` is marked as shared only beside another that is."""
    first, last = index.sentences[number]
    words = index.words[first:last]
    has = [False, *(word in wanted for word in words), False]
    marks = [
        ("shared" * (own and (before or after or len(word) > 3 or not word.isalpha())), "")
        for word, before, own, after in zip(words, has, has[1:], has[2:], strict=False)
    ]
    return {"number": number + 1, "words": _spaced(index.text, (first, last), marks), "cut": last > read}


def _spaced(text: Text, words: Span, marks: Sequence[tuple[str, str]]) -> list[Word]:
    spans = text.offsets[slice(*words)]
    ends = [spans[0][0], *(end for _, end in spans[:-1])]
    return [
        Word(text.text[before:start], text.text[start:end], *mark)
        for before, (start, end), mark in zip(ends, spans, marks, strict=True)
    ]
