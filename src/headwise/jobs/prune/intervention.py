"""Pruning, as its command finds it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from headwise.errors import HeadwiseError
from headwise.jobs.intervene.folder import InterventionResults
from headwise.jobs.intervene.job import InterventionJob, JobOutput
from headwise.jobs.prune import sentences, tables

if TYPE_CHECKING:
    from headwise.jobs.intervene.context import InterventionContext
    from headwise.models.summarizer import Summarizer
    from headwise.report.drawing import CaptionedFigure


@dataclass(frozen=True)
class PruneJob(InterventionJob):
    keep: float
    rounds: int = 6  # of ranking
    points: int = 3  # on the curve, after the whole model
    decoded_articles: int | None = None  # for ROUGE; by default all that test the heads

    NAME, ORDER = "prune", 60
    TABLES = tables.COLUMNS
    PUBLISHED = ("pruned", "curve")
    OVERVIEW = {"pruning": "Loss and ROUGE as heads are removed."}
    READS_REFERENCES = True

    check_tables = staticmethod(tables.check_tables)
    metrics = staticmethod(tables.table_metrics)
    headline = staticmethod(sentences.headline)

    def __post_init__(self) -> None:
        if not (isinstance(self.keep, int | float) and 0 <= self.keep < 1):
            raise HeadwiseError(f"keep is the share of heads that stay, below 1, such as 0.7; found {self.keep!r}.")
        for name, least in (("rounds", 1), ("points", 1), ("decoded_articles", 0)):
            if (value := getattr(self, name)) is not None and not (type(value) is int and least <= value <= 1e6):
                raise HeadwiseError(f"{name} must be a whole number from {least} to a million; found {value!r}.")

    def check(self, summarizer: Summarizer) -> None:
        from headwise.jobs.prune.run import heads_to_remove
        from headwise.models.head_outputs import check_mixers, output_columns
        from headwise.models.summarizer import Trainable

        check_mixers(summarizer, "Pruning")
        if not isinstance(summarizer, Trainable) or summarizer.edited_heads():
            raise HeadwiseError(f"{summarizer.name} cannot be saved as it is, so it cannot be pruned.")
        output_columns(summarizer, heads_to_remove(summarizer, self.keep)[0])

    def run(self, context: InterventionContext) -> JobOutput:
        from headwise.jobs.prune.run import prune

        decoded = len(context.texts) if self.decoded_articles is None else self.decoded_articles
        return prune(context, self.keep, self.rounds, self.points, decoded)

    @staticmethod
    def figures(found: InterventionResults) -> Iterable[CaptionedFigure]:
        from headwise.jobs.prune.figures import pruning_figures

        return pruning_figures(found)


JOB = PruneJob
