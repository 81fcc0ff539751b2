"""Whether a head prefers one class of words to every other, and not merely a group of classes alike."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from headwise.statistics.over_articles import mean, p_values, ratio

# Of all the classes together: the attention that a class needs to be named, and the words that it needs to be a rival.
LEAST_ATTENTION, LEAST_WORDS = 0.1, 0.02

PerClass = Callable[[int], Float[np.ndarray, "article head"]]


class Standout(NamedTuple):
    best: Int[np.ndarray, " head"]  # the class with the largest lift: attention over baseline
    margin: Float[np.ndarray, " head"]  # the nearest rival's lift over that class's
    p: Float[np.ndarray, " head"]  # that its lift is above every rival's


def standout(classes: int, observed: PerClass, baselines: Sequence[PerClass]) -> Standout:
    """The first baseline chooses the class, which must then lead by every one. Without a rival, there is no test."""
    attention = np.stack([mean(observed(each)) for each in range(classes)], 1)
    expected = [np.stack([mean(baseline(each)) for each in range(classes)], 1) for baseline in baselines]
    enough = attention >= LEAST_ATTENTION * attention.sum(1, keepdims=True)
    best = np.where(enough, np.nan_to_num(ratio(attention, expected[0])), -1).argmax(1)
    margin, p = np.full((2, len(best)), np.nan)
    for baseline, shares in zip(baselines, expected, strict=True):
        own = sum(np.where(best == each, _lifts(observed(each), baseline(each)), 0) for each in range(classes))
        for each in range(classes):
            rival = (best != each) & (shares[:, each] >= LEAST_WORDS * shares.sum(1))
            other = np.where(rival, _lifts(observed(each), baseline(each)), np.nan)
            margin = np.fmax(margin, ratio(mean(other), mean(np.asarray(own))))
            p = np.fmax(p, p_values(own - other))  # it must beat them all, so the largest p counts, uncorrected
    return Standout(best, margin, p)


def _lifts(observed: np.ndarray, baseline: np.ndarray) -> Float[np.ndarray, "article head"]:
    """Per article, values whose mean is the ratio of the two means, and whose spread is its error (delta method)."""
    lift = ratio(mean(observed), mean(baseline))
    return lift + ratio(observed - lift * baseline, mean(baseline))
