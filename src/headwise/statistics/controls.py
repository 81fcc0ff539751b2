"""Effects against those of random controls, which are a sample of the heads or sets that could have been drawn."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy import stats

from headwise.statistics.effects import ALPHA, Effect, skewed_effect
from headwise.statistics.over_articles import ROUNDING_ERROR, corrected, count_present, mean, standard_error


@dataclass(frozen=True)
class Controlled:
    """One effect in each article, and its controls' in the same articles."""

    own: Float[np.ndarray, " article"]
    controls: Float[np.ndarray, "article control"]

    @property
    def count(self) -> int:
        return self.controls.shape[1]

    @property
    def differences(self) -> Float[np.ndarray, " article"]:
        return self.own - mean(self.controls, 1)

    @property
    def as_large(self) -> int:
        """The controls whose mean is at least the effect's."""
        return int((mean(self.controls - self.own[:, None]) >= -ROUNDING_ERROR).sum())

    @property
    def ordinary(self) -> bool:
        """Whether more than ALPHA of all such controls do as much, beyond the chance in articles and in controls."""
        leads = self.controls - self.own[:, None]
        doubt = stats.t.isf(ALPHA, np.maximum(count_present(leads) - 1, 1)) * standard_error(leads)
        surely = (mean(leads) - doubt >= -ROUNDING_ERROR).sum()
        return bool(stats.binom.sf(surely - 1, self.count, ALPHA) <= ALPHA + ROUNDING_ERROR)

    def reach(self, tail: float) -> float:
        """How far one more control may lie from the mean of these: half of a t prediction interval.

        A few controls seldom hold one of the rare heads that matter most, so their level is stricter in proportion.
        """
        if self.count < 2:
            return math.nan
        spread = mean(self.controls).std(ddof=1) * math.sqrt(1 + 1 / self.count)
        return float(stats.t.isf(tail * min(1, ALPHA * (1 + self.count)), self.count - 1) * spread)


def controls_needed(family: int) -> int:
    """The fewest with which one effect of a family can stand out while the others do not."""
    return round(family / ALPHA) - 1


def difference_effect(name: str, family: Sequence[Controlled], stepwise: bool = False) -> Effect:
    """Each effect less its controls' mean. The interval holds both the articles' spread and the controls'."""
    average, low, high = skewed_effect(name, np.stack([each.differences for each in family], 1), stepwise).values()
    between = np.array([each.reach(ALPHA / 2 / len(family)) for each in family])
    below, above = np.hypot(average - low, between), np.hypot(high - average, between)
    return {name: average, f"{name}_low": average - below, f"{name}_high": average + above}


def rank_q_values(family: Sequence[Controlled]) -> Float[np.ndarray, " effect"]:
    """One-sided permutation tests, with Benjamini-Hochberg over the family.

    A few heads matter far more than the rest, and a rank is exact however they are spread.
    """
    tested = [each.count and not np.isnan(each.own).all() for each in family]
    return corrected(np.where(tested, [(1 + each.as_large) / (1 + each.count) for each in family], np.nan))
