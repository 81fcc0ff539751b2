"""Which heads to steer onto which class, and which to hold against them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from headwise.heads.head import Head
from headwise.jobs.intervene.choice import Roles
from headwise.tagging.tagset import ENTITY_CLASSES


@dataclass(frozen=True)
class Steering:
    """`source` is the entity class that should give way to `to`. Without one, any other class counts."""

    head: Head
    to: str
    source: str | None = None


def entity_class(roles: Sequence[str]) -> str | None:
    return next((name for name in ENTITY_CLASSES if f"entity:{name}" in roles), None)


def control_heads(
    candidates: Sequence[Head], roles: Roles, source: str | None, count: int, random: np.random.Generator
) -> list[Head]:
    """At random: heads without a role first, entity heads last, and never one of the class `source`."""
    shuffled = [candidates[index] for index in random.permutation(len(candidates))]
    allowed = [head for head in shuffled if source is None or entity_class(roles.get(head, ())) != source]
    on_entities = {head for head, held in roles.items() if any(role.startswith("entity:") for role in held)}
    return sorted(sorted(allowed, key=lambda head: (head in roles, head in on_entities))[:count])
