"""Importance, as the commands and a study's `intervene` stage find it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from headwise.errors import HeadwiseError
from headwise.heads.head import Head
from headwise.jobs.importance import tables
from headwise.jobs.intervene.choice import Roles, is_cross
from headwise.jobs.intervene.folder import InterventionResults
from headwise.jobs.intervene.job import InterventionJob, JobOutput
from headwise.report.formatting import with_interval

if TYPE_CHECKING:
    from headwise.config import Intervention
    from headwise.jobs.intervene.context import InterventionContext
    from headwise.models.summarizer import Summarizer


@dataclass(frozen=True)
class ImportanceJob(InterventionJob):
    articles: int | None = None  # the first ones

    NAME, ORDER = "importance", 40
    TABLES = tables.COLUMNS

    check_tables = staticmethod(tables.check_tables)
    metrics = staticmethod(tables.table_metrics)

    @classmethod
    def planned(
        cls, heads: Sequence[Head], roles: Roles, summarizer: Summarizer, settings: Intervention
    ) -> Self | None:
        return cls(settings.decoded_articles) if settings.importance and any(map(is_cross, summarizer.kinds)) else None

    def check(self, summarizer: Summarizer) -> None:
        if not any(map(is_cross, summarizer.kinds)):
            raise HeadwiseError(f"{summarizer.name} has no heads to do that with.")

    def run(self, context: InterventionContext) -> JobOutput:
        from headwise.jobs.importance.run import importance

        return importance(context.first(self.articles))

    @staticmethod
    def evidence(found: InterventionResults) -> Iterable[tuple[str, str]]:
        for row in found.table("importance"):
            yield row["name"], f"Its rank correlation with gradient × input is {with_interval(row, 'tau_gradient', 2)}."


JOB = ImportanceJob
