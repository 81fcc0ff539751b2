"""The attack, as the commands and a study's `intervene` stage find it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from headwise.errors import HeadwiseError
from headwise.heads.head import Head
from headwise.jobs.attack import sentences, tables
from headwise.jobs.intervene.choice import Roles, is_cross
from headwise.jobs.intervene.folder import InterventionResults
from headwise.jobs.intervene.job import InterventionJob, JobOutput
from headwise.results.result_folder import Tables

if TYPE_CHECKING:
    from headwise.config import Intervention
    from headwise.jobs.intervene.context import InterventionContext
    from headwise.models.summarizer import Summarizer
    from headwise.report.drawing import CaptionedFigure


@dataclass(frozen=True)
class AttackJob(InterventionJob):
    groups: Sequence[Sequence[Head]]  # the heads of a group are attacked together
    articles: int | None = None  # the first ones

    NAME, ORDER = "attack", 20
    TABLES = tables.COLUMNS

    check_tables = staticmethod(tables.check_tables)
    metrics = staticmethod(tables.table_metrics)
    evidence = staticmethod(sentences.evidence)
    means = staticmethod(tables.attack_means)  # for its template

    @classmethod
    def planned(
        cls, heads: Sequence[Head], roles: Roles, summarizer: Summarizer, settings: Intervention
    ) -> Self | None:
        cross = {kind.name for kind in summarizer.kinds if is_cross(kind)}
        groups = [(head,) for head in heads if head.kind in cross]
        return cls(groups, settings.attack_articles) if groups and settings.attack_articles else None

    def check(self, summarizer: Summarizer) -> None:
        summarizer.check_heads(heads := [head for group in self.groups for head in group])
        cross = {kind.name for kind in summarizer.kinds if is_cross(kind)}
        if wrong := [head for head in heads if head.kind not in cross]:
            raise HeadwiseError(
                f"{wrong[0]} cannot be attacked: in this model only cross-attention reads the article at each step."
            )

    def run(self, context: InterventionContext) -> JobOutput:
        from headwise.jobs.attack.run import attack

        return attack(context.first(self.articles), self.groups)

    @staticmethod
    def figures(found: InterventionResults) -> Iterable[CaptionedFigure]:
        from headwise.jobs.attack.figures import attack_figures

        return attack_figures(found)

    @staticmethod
    def aggregates(found: InterventionResults) -> Tables:
        from headwise.jobs.attack.published import attack_effects

        return {"attacks": attack_effects(found.tables["attack_curve"])}


JOB = AttackJob
