"""The summaries to check, each beside its article, its words and its labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Int

from headwise.corpus.markup import offsets_as_given, plain_summary
from headwise.corpus.records import Record
from headwise.errors import HeadwiseError
from headwise.jobs.faithfulness.labels import Labels, groups_of, labels_of
from headwise.jobs.faithfulness.regression import Layout
from headwise.models.lengths import check_characters
from headwise.models.summary import Summary
from headwise.text.words import Span, Text, split_words


@dataclass(frozen=True)
class Case:
    record: Record
    given: str  # the summary, with any markup
    text: Text  # without it
    offsets: list[Span]  # of the words of `text`, in `given`
    labels: Labels
    written: Summary | None = None  # if the model wrote it

    @classmethod
    def of(cls, record: Record, summary: str | Summary) -> "Case":
        """A row's labels are about the row's own summary, and no other."""
        if isinstance(summary, Summary):
            text = split_words(summary.text)
            return cls(record, summary.text, text, list(text.offsets), Labels(), summary)
        check_characters(text := split_words(plain_summary(summary)), "summary")
        offsets, own = offsets_as_given(text, summary), summary == record.as_given.get("summary", record.summary)
        return cls(record, summary, text, offsets, labels_of(record, summary, offsets) if own else Labels())


@dataclass(frozen=True)
class Judged:
    """The labels at one level: of words, or of whole summaries."""

    known: Bool[np.ndarray, " case"]
    positive: Bool[np.ndarray, " case"]  # unsupported, or unfaithful
    summary: Int[np.ndarray, " case"]  # which each case belongs to


class Cases(list[Case]):
    """Those that have words. `empty` has the ids of the others."""

    empty: list[str]

    @classmethod
    def of(cls, records: Sequence[Record], summaries: Sequence[str | Summary]) -> "Cases":
        every = [Case.of(record, summary) for record, summary in zip(records, summaries, strict=True)]
        if not (cases := cls(case for case in every if case.text)):
            raise HeadwiseError("Every summary is empty, so there is nothing to check.")
        cases.empty = [case.record.id for case in every if not case.text]
        return cases

    @cached_property
    def layout(self) -> Layout:
        return Layout([len(case.text) for case in self])

    @cached_property
    def groups(self) -> Int[np.ndarray, " summary"]:
        return groups_of([case.record for case in self])

    @cached_property
    def judged(self) -> dict[str, Judged]:
        """By level, `words` first."""
        marks = [np.zeros(len(case.text), bool) if case.labels.words is None else case.labels.words for case in self]
        marked = np.array([case.labels.words is not None for case in self])[self.layout.summary]
        flags = [case.labels.unfaithful for case in self]
        flagged = np.array([flag is not None for flag in flags])
        return {
            "words": Judged(marked, np.concatenate(marks), self.layout.summary),
            "summaries": Judged(flagged, np.array(list(map(bool, flags))), np.arange(len(self))),
        }
