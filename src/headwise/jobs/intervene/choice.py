"""Which heads to intervene on."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest

import pandas as pd

from headwise.heads.head import Head, Kind
from headwise.metrics.families.offsets import NEIGHBOR

Roles = Mapping[Head, Sequence[str]]
_STRENGTH = {"entity": "nep_excess", "pos": "pos_kl_excess", "positional": NEIGHBOR.name}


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
