"""Whether seeds put events in the same order more than chance would."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import stats

SHUFFLES = 9999


class Concordance(NamedTuple):
    w: float  # Kendall's: 1 if all seeds have one order, and 0 if their orders cancel
    p: float
    smallest_p: float  # what full agreement would give, with these ties


def concordance(times: Float[np.ndarray, "seed event"], shuffles: int = SHUFFLES) -> Concordance:
    """By chance, each seed's times would go to its events at random. Only their order counts, and ties stay ties."""
    ranks = stats.rankdata(times, axis=1) - (times.shape[1] + 1) / 2
    if not ranks.any():
        return Concordance(0.0, 1.0, 1.0)

    def w(each: np.ndarray) -> np.ndarray:
        return (each.sum(-2) ** 2).sum(-1) / (len(ranks) * (ranks**2).sum())

    by_chance = w(np.random.default_rng(0).permuted(np.tile(ranks, (shuffles, 1, 1)), axis=-1))

    def p(each: np.ndarray) -> float:
        return float((1 + (by_chance >= w(each) - 1e-9).sum()) / (1 + shuffles))

    return Concordance(float(w(ranks)), p(ranks), p(np.sort(ranks)))
