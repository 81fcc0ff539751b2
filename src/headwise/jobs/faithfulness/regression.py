"""A logistic regression on each word's features and on those of the words around it, and how it is fitted."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import optimize, sparse, special

REACH = 3  # words: a neighbour's weight falls by a factor of e over this distance

Features = Float[np.ndarray, "word feature"]


class Layout:
    """Which rows of a matrix of words belong to which summary."""

    def __init__(self, lengths: Sequence[int] | Int[np.ndarray, " summary"]) -> None:
        self.lengths = np.asarray(lengths)
        self.starts = self.lengths.cumsum() - self.lengths
        self.summary = np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def surroundings(self) -> sparse.csr_array:
        """Its product with a column gives each word the weighted mean of the words near it in its summary."""
        words = len(self.summary)
        shifts = np.arange(-4 * REACH, 4 * REACH + 1)
        own, other = np.repeat(np.arange(words), len(shifts)), (np.arange(words)[:, None] + shifts).ravel()
        kept = (other >= 0) & (other < words) & (self.summary[own] == self.summary[other.clip(0, words - 1)])
        own, other = own[kept], other[kept]
        weights = np.exp(-abs(own - other) / REACH)
        return sparse.csr_array((weights / np.bincount(own, weights)[own], (own, other)), shape=(words, words))

    def of_summaries(self, logits: Float[np.ndarray, " word"]) -> Float[np.ndarray, " summary"]:
        """The log of the words' mean odds, so that one very doubtful word outweighs many sound ones."""
        largest = np.maximum.reduceat(logits, self.starts)
        return largest + np.log(np.add.reduceat(np.exp(logits - largest[self.summary]), self.starts) / self.lengths)


@dataclass(frozen=True)
class Regression:
    weights: Float[np.ndarray, "feature 2"]  # of the word's own value, and of the mean around it
    intercept: float

    def logits(self, features: Features, layout: Layout) -> Float[np.ndarray, " word"]:
        own, around = (features @ self.weights.astype(np.float32)).T
        return own + layout.surroundings @ around + self.intercept

    def parts(self, features: Features, layout: Layout, owners: sparse.csr_array) -> Float[np.ndarray, "word owner"]:
        """What each owner's features add to the logits. `owners` is 1 for each feature and its owner."""
        own, around = (features @ (owners * column[:, None]).astype(np.float32) for column in self.weights.T)
        return own + layout.surroundings @ around


def fit_regression(
    features: Features,
    layout: Layout,
    positive: Bool[np.ndarray, " case"],
    by_word: bool,
    guess: Float[np.ndarray, "feature 2"],
    priors: Float[np.ndarray, " feature"],
) -> Regression:
    """`positive` has a label for each word, or for each summary.

    The weights are held near a multiple of `guess`, so that a few labels cannot spoil a score that needs none.
    `priors` is the variance about that of each standardised weight.
    """
    centre, spread = features.mean(0, dtype=np.float64), features.std(0)
    scale = np.where(spread > 1e-4, np.sqrt(priors) / spread.clip(1e-4), 0)[:, None]  # a constant gets no weight
    scaled = features - centre.astype(np.float32)
    scaled *= scale.T.astype(np.float32)
    guessed = Regression(guess, -centre @ guess.sum(1)).logits(features, layout)
    counts_as = len(layout.lengths) / len(positive)  # a summary's words are far from independent: together they are one

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights = values[2:].reshape(-1, 2)
        words = Regression(weights, values[0]).logits(scaled, layout) + (1 + values[1]) * guessed
        logits = words if by_word else layout.of_summaries(words)
        slope = counts_as * (special.expit(logits) - positive)
        if not by_word:
            slope = (slope / layout.lengths)[layout.summary] * np.exp(words - logits[layout.summary])
        gradient = np.stack([slope, layout.surroundings.T @ slope]).astype(np.float32) @ scaled
        misfit = counts_as * np.logaddexp(0, np.where(positive, -logits, logits)).sum()
        return misfit + values[1:] @ values[1:] / 2, np.r_[
            slope.sum(), slope @ guessed + values[1], (gradient.T + weights).ravel()
        ]

    start = np.r_[special.logit(positive.mean()), np.zeros(1 + 2 * len(centre))]
    found = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-6, "maxiter": 300}).x
    weights = found[2:].reshape(-1, 2) * scale + (1 + found[1]) * guess
    return Regression(weights, float(found[0] - centre @ weights.sum(1)))
