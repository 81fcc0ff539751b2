"""From the command's --head, --to and --from to what is steered."""

from collections.abc import Sequence

from headwise.errors import HeadwiseError
from headwise.heads.head import Head
from headwise.jobs.intervene.choice import roles_by_head
from headwise.jobs.intervene.inputs import InterventionInputs
from headwise.jobs.steer.choice import Steering, entity_class
from headwise.jobs.steer.intervention import SteerJob
from headwise.jobs.steer.steering import word_class
from headwise.tagging.tagset import ENTITY_CLASSES


def classes(to: str | None, source: str | None) -> tuple[str | None, str | None]:
    if source is not None and source.upper() not in ENTITY_CLASSES:
        raise HeadwiseError(f"--from takes an entity class: {', '.join(ENTITY_CLASSES)}. Found {source!r}.")
    return None if to is None else word_class(to), source and source.upper()


def steerings(inputs: InterventionInputs, named: Sequence[Head], to: str | None, source: str | None) -> list[Steering]:
    job = inputs.planned(SteerJob)
    planned = {each.head: each.to for each in job.steerings} if job else {}
    roles = roles_by_head(inputs.conditions.audit.live_heads) if inputs.conditions.audit else {}
    steerings = []
    for head in inputs.heads(named, list(planned)):
        target = to or planned.get(head, inputs.conditions.settings.steer_to)
        own = entity_class(roles.get(head, ()))
        if source == target:
            raise HeadwiseError(f"{head} would be steered from {source} to {target}. Change --from or --to.")
        steerings.append(Steering(head, target, source or (own if own != target else None)))
    return steerings
