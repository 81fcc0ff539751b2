"""Each role's heads ablated together, against random sets of as many heads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from headwise.errors import HeadwiseError
from headwise.jobs.ablate.ablation import MODES, Ablation, control_sets
from headwise.jobs.ablate.verdict import loss_effect
from headwise.jobs.intervene.context import InterventionContext
from headwise.jobs.intervene.standing import standing_table
from headwise.statistics.controls import Controlled, controls_needed, difference_effect
from headwise.statistics.over_articles import Columns


@dataclass(frozen=True)
class RoleSet:
    role: str
    alike: str  # what the random sets share with the role's: "layer" or "kind"
    ablations: Sequence[Ablation]  # in one mode: of the role's heads, then of each random set


def controls_for(roles: Sequence[str], modes: Sequence[str] | None, asked: int | None, *, audited: bool) -> int:
    """The random sets for roles that a user names: unless `asked`, enough to tell whether they stand out."""
    if not audited:
        raise HeadwiseError("--role needs --audit, which says which heads have that role.")
    return asked or controls_needed(len(set(modes or MODES)) * len(roles))


def role_sets(trial: InterventionContext, asked: Sequence[str]) -> list[RoleSet]:
    """Of the roles that are asked for, or else of all.

    Only contexts are edited, or whichever set held the copy head would be the one that matters.
    """
    known, found = sorted({role for roles in trial.roles.values() for role in roles}), []
    if unknown := [role for role in asked if role not in known]:
        raise HeadwiseError(f"No head has the role {unknown[0]!r}. The audit has {', '.join(known) or 'no roles'}.")
    alive = [head for head in trial.summarizer.heads() if head not in trial.summarizer.pruned]
    for role in asked or known:
        held = [head for head, roles in trial.roles.items() if role in roles]
        alike, sets = control_sets(held, alive, trial.settings.controls, trial.random("sets", role))
        for mode in trial.settings.modes:
            found.append(RoleSet(role, alike, [Ablation(tuple(heads), mode, "context") for heads in (held, *sets)]))
    return found


def role_table(sets: Sequence[RoleSet], rises: Mapping[Ablation, np.ndarray], articles: int) -> pd.DataFrame:
    """`rises` are those of the loss, one for each unit."""

    def columns(ablations: Sequence[Ablation]) -> Columns:
        return np.stack([rises[each] for each in ablations], 1)

    family = [Controlled(rises[each.ablations[0]], columns(each.ablations)[:, 1:]) for each in sets]
    drawn = [each.controls.mean(0) if each.count else np.array([np.nan]) for each in family]
    rows = pd.DataFrame(
        {"role": each.role, "mode": each.ablations[0].mode, "heads": len(each.ablations[0].heads)}
        | {"random_sets": len(each.ablations) - 1, "alike": each.alike}
        for each in sets
    )
    return rows.assign(
        articles=articles,
        units=len(family[0].own),
        **loss_effect(columns([each.ablations[0] for each in sets])),
        random_delta_nll=[means.mean() for means in drawn],
        random_min=[means.min() for means in drawn],
        random_max=[means.max() for means in drawn],
        **difference_effect("difference", family),
    ).join(standing_table(family))
