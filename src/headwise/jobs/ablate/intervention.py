"""Ablation, as the commands and a study's `intervene` stage find it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from headwise.errors import HeadwiseError
from headwise.heads.head import Head
from headwise.jobs.ablate import sentences, tables
from headwise.jobs.intervene.choice import Roles
from headwise.jobs.intervene.folder import InterventionResults
from headwise.jobs.intervene.job import InterventionJob, JobOutput

if TYPE_CHECKING:
    from headwise.config import Intervention
    from headwise.jobs.intervene.context import InterventionContext
    from headwise.models.summarizer import Summarizer
    from headwise.report.drawing import CaptionedFigure


@dataclass(frozen=True)
class AblateJob(InterventionJob):
    heads: Sequence[Head] = ()  # the loss and the summaries without each of these
    every_head: bool = False  # the loss without each head
    roles: bool = False  # the loss without each role's heads, which `every_head` includes
    decoded_articles: int | None = None  # for those summaries
    named_roles: Sequence[str] = ()  # the loss without these roles' heads, and no other role's

    NAME, ORDER = "ablate", 10
    TABLES = tables.COLUMNS
    PUBLISHED = ("verdicts", "ablation_roles", "ablation_copy", "ablation_sets")
    OVERVIEW = {"reliance": "Specialisation against reliance: the rise in loss under the worst of a head's ablations."}
    READS_REFERENCES = True

    check_tables = staticmethod(tables.check_tables)
    metrics = staticmethod(tables.table_metrics)
    headline = staticmethod(sentences.headline)
    answer = staticmethod(sentences.answer)
    needs = staticmethod(sentences.needs)
    verdicts = staticmethod(sentences.verdicts)
    evidence = staticmethod(sentences.evidence)
    rounded_up = staticmethod(sentences.rounded_up)  # for its template
    modes_of = staticmethod(tables.modes_of)  # likewise

    @classmethod
    def planned(
        cls, heads: Sequence[Head], roles: Roles, summarizer: Summarizer, settings: Intervention
    ) -> Self | None:
        every_head = bool(summarizer.kinds) and settings.ablate == "all"
        job = cls(heads, every_head, settings.ablate == "roles", settings.decoded_articles)
        return job if heads or every_head or (summarizer.kinds and (settings.layers or settings.sets)) else None

    def check(self, summarizer: Summarizer) -> None:
        summarizer.check_heads(self.heads)
        if self.every_head and not summarizer.kinds:
            raise HeadwiseError(f"{summarizer.name} has no heads to do that with.")

    def run(self, context: InterventionContext) -> JobOutput:
        from headwise.jobs.ablate.run import ablate

        output = ablate(
            context, self.heads, self.every_head, self.decoded_articles, roles=self.roles, named_roles=self.named_roles
        )
        if context.audit and "verdicts" in output.tables:
            measures = context.audit.heads.filter([*Head._fields, *tables.SPECIALISATION])
            output.tables["verdicts"] = output.tables["verdicts"].merge(measures, how="left")
        return output

    @staticmethod
    def figures(found: InterventionResults) -> Iterable[CaptionedFigure]:
        from headwise.jobs.ablate.figures import ablation_figures

        return ablation_figures(found)


JOB = AblateJob
