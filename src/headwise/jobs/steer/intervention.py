"""Steering, as the commands and a study's `intervene` stage find it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from headwise.errors import HeadwiseError
from headwise.heads.head import Head
from headwise.jobs.intervene.choice import Roles
from headwise.jobs.intervene.job import InterventionJob, JobOutput
from headwise.jobs.steer import sentences, tables
from headwise.jobs.steer.choice import Steering, entity_class
from headwise.metrics.roles import class_named

if TYPE_CHECKING:
    from headwise.config import Intervention
    from headwise.jobs.intervene.context import InterventionContext
    from headwise.models.summarizer import Summarizer
    from headwise.tagging.classes.definitions import WordClass


@dataclass(frozen=True)
class SteerJob(InterventionJob):
    steerings: Sequence[Steering]
    articles: int | None = None  # the first ones
    classes: Sequence[WordClass] = ()  # the user's; by default the audit's

    NAME, ORDER = "steer", 30
    TABLES = tables.COLUMNS
    PUBLISHED = ("steering_effects",)
    NEEDS_TAGS = True

    check_tables = staticmethod(tables.check_tables)
    metrics = staticmethod(tables.table_metrics)
    evidence = staticmethod(sentences.evidence)

    @classmethod
    def planned(
        cls, heads: Sequence[Head], roles: Roles, summarizer: Summarizer, settings: Intervention
    ) -> Self | None:
        tagged, steerings = {kind.name for kind in summarizer.kinds if kind.keys == "article"}, []
        for head in (head for head in heads if head.kind in tagged):
            own = entity_class(roles.get(head, ()))
            to = settings.steer_to if own != settings.steer_to else "LOC" if own == "PER" else "PER"
            steerings.append(Steering(head, to, own))
        return cls(steerings, settings.decoded_articles) if steerings else None

    def check(self, summarizer: Summarizer) -> None:
        summarizer.check_heads(heads := [each.head for each in self.steerings])
        tagged = {kind.name for kind in summarizer.kinds if kind.keys == "article"}
        if wrong := [head for head in heads if head.kind not in tagged]:
            raise HeadwiseError(f"{wrong[0]} cannot be steered: it does not attend to the article, which has the tags.")

    def run(self, context: InterventionContext) -> JobOutput:
        from headwise.jobs.steer.run import steer

        fewer = context.first(self.articles)
        if not fewer.taggers and not all(class_named(each.to) for each in self.steerings):
            return JobOutput()
        classes = self.classes or (context.audit.word_classes if context.audit else ())
        return steer(fewer, self.steerings, fewer.taggers, fewer.tags, classes)


JOB = SteerJob
