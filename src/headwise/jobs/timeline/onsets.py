"""The step at which each head takes up its role, and the order of the roles in each seed."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from headwise.metrics.head_table import HEAD_KEY
from headwise.metrics.roles import FAMILIES, family_of
from headwise.statistics.order import concordance

_STEPS = ["first_step", "last_step", "from_step", "after_step"]
_PAIRS = ["first", "second", "seeds", "before", "together", "after"]


def role_table(timeline: pd.DataFrame) -> pd.DataFrame:
    """A row for each family of roles that a head ever holds.

    `from_step` starts the unbroken stretch that reaches the last checkpoint, and `after_step` is the checkpoint before.
    """
    rows = []
    for key, own in timeline.sort_values("step").groupby(["run", *HEAD_KEY]):
        steps = own["step"].tolist()
        held = [
            {} if pruned else {family_of(role): role for role in roles.split()}
            for roles, pruned in zip(own["role"], own["pruned"], strict=True)
        ]
        for family in FAMILIES:
            if places := [place for place, roles in enumerate(held) if family in roles]:
                start = 1 + max((place for place in range(len(steps)) if place not in places), default=-1)
                lasting = (steps[start], steps[start - 1] if start else None) if start < len(steps) else (None, None)
                rows.append((*key, family, held[places[-1]][family], steps[places[0]], steps[places[-1]], *lasting))
    table = pd.DataFrame(rows, columns=["run", *HEAD_KEY, "family", "role", *_STEPS])
    return table.astype(dict.fromkeys(_STEPS, "Int64"))


def with_inherited(roles: pd.DataFrame, starts: Mapping[str, int]) -> pd.DataFrame:
    """A role that a run has at its first step does not arise later, though it may flicker or pass to another head."""
    start = roles["run"].map(starts)
    at_start = (roles["first_step"] == start).groupby([roles["run"], roles["family"]]).transform("any")
    inherited = (at_start & roles["from_step"].notna()).astype(bool)
    return roles.assign(
        from_step=roles["from_step"].mask(inherited, start), after_step=roles["after_step"].mask(inherited)
    )


def role_order(roles: pd.DataFrame, seeds: Sequence[str]) -> tuple[pd.DataFrame, dict[str, Any] | None]:
    """Of the roles that every seed ends with, less those that all began with: each pair's order, and the test.

    A role appears with the first head that takes it up for good.
    """
    lasting = roles[roles["run"].isin(list(seeds))].dropna(subset="from_step")
    earliest = lasting.sort_values("from_step").drop_duplicates(["run", "family"])
    by_family = {family: rows.set_index("run") for family, rows in earliest.groupby("family")}
    times = {
        str(family): rows.loc[list(seeds), "from_step"].to_numpy(float)
        for family, rows in by_family.items()
        if len(rows) == len(seeds) and rows["after_step"].notna().any()
    }
    names = sorted(times, key=lambda name: (times[name].mean(), name))
    if len(seeds) < 2 or len(names) < 2:
        return pd.DataFrame(columns=_PAIRS), None
    pairs = [
        (first, second, len(seeds), *((np.sign(times[first] - times[second]) == sign).sum() for sign in (-1, 0, 1)))
        for first, second in combinations(names, 2)
    ]
    tested = concordance(np.stack([times[name] for name in names], 1))
    return pd.DataFrame(pairs, columns=_PAIRS), {"roles": names, "seeds": list(seeds), **tested._asdict()}
