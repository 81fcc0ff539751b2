"""Which heads to intervene on."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest

import pandas as pd

from headwise.heads.head import Head, Kind
from headwise.metrics.families.offsets import NEIGHBOR
from headwise.metrics.roles import class_named, role_strength

Roles = Mapping[Head, Sequence[str]]
# The families of roles, in the order of their turns, and the column that says how strongly a head shows each.
_STRENGTH = {
    "copying": "copy_score",
    "induction": "induction_score",
    "entity": "nep_excess",
    "pos": "pos_kl_excess",
    "positional": NEIGHBOR.name,
    "duplicate": "duplicate_score",
    "previous": "previous_score",
    "piece": "top_piece_share",
}


def roles_by_head(heads: pd.DataFrame) -> dict[Head, list[str]]:
    """The specialised heads of an audit's table. A sink is not one."""
    rows = heads[["kind", "layer", "head", "role"]].itertuples(index=False)
    return {Head(*key): role.split() for *key, role in rows if role not in ("", "sink")}


def is_cross(kind: Kind) -> bool:
    return (kind.queries, kind.keys) == ("summary", "article")


def strongest(heads: pd.DataFrame, kinds: Sequence[Kind], count: int) -> list[Head]:
    """The families of roles take turns, each with its cross-attention first, and then its strongest head.

    Each of the user's classes is a family of its own, and those come first.
    """
    heads = heads.assign(cross=heads["kind"].isin([kind.name for kind in kinds if is_cross(kind)]))
    families = [
        {role if class_named(role) else role.partition(":")[0] for role in roles.split()} for roles in heads["role"]
    ]
    classes = {role: role_strength(role) for role in sorted(set().union(*families)) if class_named(role)}
    queues = []
    for family, strength in (classes | _STRENGTH).items():
        holders = heads.loc[[family in each for each in families]]
        order = ["cross", strength] if strength in heads else ["cross"]
        queues.append(list(roles_by_head(holders.sort_values(order, ascending=False))))
    return list(dict.fromkeys(head for turn in zip_longest(*queues) for head in turn if head))[:count]
