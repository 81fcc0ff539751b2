"""Which heads to intervene on, and which to hold against them."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest

import numpy as np
import pandas as pd

from headwise.heads.head import Head, Kind
from headwise.tagging.tagset import ENTITY_CLASSES

Roles = Mapping[Head, Sequence[str]]
_STRENGTH = {"entity": "nep_excess", "pos": "pos_kl_excess", "positional": "neighbor_ratio"}


def roles_by_head(heads: pd.DataFrame) -> dict[Head, list[str]]:
    """The specialised heads of an audit's table. A sink is not one."""
    rows = heads[["kind", "layer", "head", "role"]].itertuples(index=False)
    return {Head(*key): role.split() for *key, role in rows if role not in ("", "sink")}


def is_cross(kind: Kind) -> bool:
    return (kind.queries, kind.keys) == ("summary", "article")


def strongest(heads: pd.DataFrame, kinds: Sequence[Kind], count: int) -> list[Head]:
    """The entity, part-of-speech and positional heads take turns, each strongest first and cross-attention first."""
    heads = heads.assign(cross=heads["kind"].isin([kind.name for kind in kinds if is_cross(kind)]))
    queues = []
    for family, strength in _STRENGTH.items():
        holds = heads["role"].map(lambda roles, family=family: family in roles.replace(":", " ").split()).astype(bool)
        queues.append(list(roles_by_head(heads[holds].sort_values(["cross", strength], ascending=False))))
    return list(dict.fromkeys(head for turn in zip_longest(*queues) for head in turn if head))[:count]


def entity_class(roles: Sequence[str]) -> str | None:
    return next((name for name in ENTITY_CLASSES if f"entity:{name}" in roles), None)


def control_heads(
    candidates: Sequence[Head], roles: Roles, source: str | None, count: int, random: np.random.Generator
) -> list[Head]:
    """At random: heads without a role first, entity heads last, and never one of the class `source`."""
    shuffled = [candidates[index] for index in random.permutation(len(candidates))]
    classes = {head: entity_class(roles.get(head, ())) for head in shuffled}
    allowed = [head for head in shuffled if source is None or classes[head] != source]
    return sorted(sorted(allowed, key=lambda head: (head in roles, classes[head] is not None))[:count])
