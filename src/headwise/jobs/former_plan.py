"""The plan of release 0.3.0, which named its four jobs. Only released.py leads here, and new jobs add nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from headwise.config import Intervention
from headwise.heads.head import Head
from headwise.jobs.ablate.intervention import AblateJob
from headwise.jobs.attack.intervention import AttackJob
from headwise.jobs.audit.folder import Audit
from headwise.jobs.importance.intervention import ImportanceJob
from headwise.jobs.intervene.inputs import InterventionInputs
from headwise.jobs.intervene.job import InterventionJob
from headwise.jobs.intervene.run import InterventionPlan
from headwise.jobs.steer.choice import Steering
from headwise.jobs.steer.intervention import SteerJob
from headwise.models.summarizer import Summarizer


@dataclass(frozen=True, kw_only=True)
class Plan:
    ablate_all: bool = False  # the loss without each head
    ablate: Sequence[Head] = ()  # the summaries without these
    ablate_roles: bool = False  # the loss without each role's heads, which `ablate_all` includes
    decoded_articles: int | None = None  # for those summaries, for steering and for importance
    attack: Sequence[Sequence[Head]] = ()
    attack_articles: int | None = None
    steer: Sequence[Steering] = ()
    importance: bool = False

    @classmethod
    def following(cls, audit: Audit, summarizer: Summarizer, settings: Intervention) -> "Plan":
        fields: dict[str, Any] = {}
        for job in InterventionPlan.following(audit, summarizer, settings).jobs:
            match job:
                case AblateJob():
                    fields |= {"ablate": job.heads, "ablate_all": job.every_head, "ablate_roles": job.roles}
                case AttackJob():
                    fields["attack"] = job.groups
                case SteerJob():
                    fields["steer"] = job.steerings
                case ImportanceJob():
                    fields["importance"] = True
        return cls(decoded_articles=settings.decoded_articles, attack_articles=settings.attack_articles, **fields)

    @property
    def jobs(self) -> list[InterventionJob]:
        jobs = (
            (
                self.ablate_all or self.ablate,
                AblateJob(self.ablate, self.ablate_all, self.ablate_roles, self.decoded_articles),
            ),
            (self.attack, AttackJob(self.attack, self.attack_articles)),
            (self.steer, SteerJob(self.steer, self.decoded_articles)),
            (self.importance, ImportanceJob(self.decoded_articles)),
        )
        return [job for asked, job in jobs if asked]

    def check(self, summarizer: Summarizer) -> None:
        InterventionPlan(self.jobs).check(summarizer)


def following_audit(inputs: InterventionInputs) -> Plan:
    audit = inputs.conditions.audit
    return Plan.following(audit, inputs.summarizer, inputs.conditions.settings) if audit else Plan()
