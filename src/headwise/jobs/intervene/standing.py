"""Whether an effect stands out from its random controls, as columns and in words."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from headwise.results.result_folder import Row
from headwise.statistics.controls import Controlled, controls_needed, rank_q_values
from headwise.statistics.effects import ALPHA, skewed_effect
from headwise.statistics.over_articles import ROUNDING_ERROR, count_present

MIN_ARTICLES = 10  # for any verdict; copies count once
YES, NO, UNDECIDED = "yes", "no", "undecided"


def standing_table(family: Sequence[Controlled]) -> pd.DataFrame:
    """`yes` takes a rank among the controls that chance does not explain, and a lead that holds over articles."""
    differences = np.stack([each.differences for each in family], 1)
    steady = skewed_effect("lead", differences)["lead_low"] > 0
    q, enough = rank_q_values(family), count_present(differences) >= MIN_ARTICLES
    ordinary = np.array([each.ordinary for each in family])
    answers = np.select([~enough, steady & (q <= ALPHA + ROUNDING_ERROR), ordinary], [UNDECIDED, YES, NO], UNDECIDED)
    return pd.DataFrame({"as_large": [each.as_large for each in family], "q": q, "stands_out": answers})


def standing(row: Row, family: int, asked: int, controls: str) -> str:
    """`row` has a row of `standing_table`, with `units` and `controls`. `family` counts the tests made together.

    `asked` controls were wanted, and `controls` is what they are called, such as "random sets".
    """
    answer, as_large, count = row["stands_out"], row["as_large"], row["controls"]
    if not count:
        return f"There are no {controls} to hold that against."
    reached = f"{as_large or 'none'} of {count} {controls} {'does' if as_large <= 1 else 'do'} as much"
    if answer != UNDECIDED:
        return f"That {'stands' if answer == YES else 'does not stand'} out: {reached}."
    if row["units"] < MIN_ARTICLES:
        lacking = f"at least {MIN_ARTICLES} different articles"
    elif row["q"] <= ALPHA + ROUNDING_ERROR:
        lacking = "more articles, since its lead differs too much between these"
    elif as_large > ALPHA * count:
        lacking = "more articles" + f", or more {controls} (--controls)" * (count == asked)
    else:
        lacking = f"up to {(1 + as_large) * (controls_needed(family) + 1) - 1} {controls}"
        lacking += ", and the model has no more" if count < asked else " (--controls)"
    return f"{reached.capitalize()}. Whether it stands out cannot be told: that would take {lacking}."
