"""Steering's effects over articles, and against those of the control heads."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from headwise.jobs.intervene.standing import standing_table
from headwise.jobs.steer.tables import JUDGED
from headwise.statistics.controls import Controlled, difference_effect
from headwise.statistics.effects import share_effect, skewed_effect
from headwise.statistics.over_articles import mean


def effect_columns(measures: Mapping[str, Sequence[Controlled]]) -> dict[str, np.ndarray]:
    """From `changed` and each of MEASURES for every steered head, the columns of steering_effects.csv."""
    columns: dict[str, np.ndarray] = {}
    for measure, heads in measures.items():
        values = np.stack([each.own for each in heads], 1)
        control = {f"{measure}_control": mean(np.stack([mean(each.controls, 1) for each in heads], 1))}
        if measure == "changed":
            columns |= share_effect(measure, values) | control
        else:
            within = (0 if measure == "swaps" else -math.inf, math.inf)
            columns |= skewed_effect(measure, values, stepwise=True, within=within) | control
            columns |= difference_effect(f"{measure}_difference", heads, stepwise=True)
    for name, values in standing_table([each for measure in JUDGED for each in measures[measure]]).items():
        by_measure = zip(JUDGED, np.split(values.to_numpy(), len(JUDGED)), strict=True)
        columns |= {f"{measure}_{name}": part for measure, part in by_measure}
    return columns
