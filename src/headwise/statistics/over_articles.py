"""Means, intervals and tests over articles. A missing value (NaN) is left out, never counted as 0."""

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy import stats

Columns = Float[np.ndarray, "article column"]
ROUNDING_ERROR = 1e-6


def ratio(numerator: ArrayLike, denominator: ArrayLike) -> np.ndarray:
    """Missing where the denominator is 0."""
    out = np.full(np.broadcast_shapes(np.shape(numerator), np.shape(denominator)), np.nan)
    return np.divide(numerator, denominator, out=out, where=np.asarray(denominator) > 0)


def count_present(values: np.ndarray, axis: int = 0) -> np.ndarray:
    return (~np.isnan(values)).sum(axis)


def mean(values: np.ndarray, axis: int = 0) -> np.ndarray:
    return ratio(np.nansum(values, axis, dtype=np.float64), count_present(values, axis))


def standard_deviation(values: Columns) -> Float[np.ndarray, " column"]:
    return np.sqrt(ratio(np.nansum((values - mean(values)) ** 2, 0), count_present(values) - 1))


def standard_error(values: Columns) -> Float[np.ndarray, " column"]:
    return ratio(standard_deviation(values), np.sqrt(count_present(values)))


def resampled_counts(articles: int, resamples: int) -> Float[np.ndarray, "resample article"]:
    """How often each resample draws each article. The draws are the same in every call."""
    return np.random.default_rng(0).multinomial(articles, np.full(articles, 1 / articles), resamples).astype(float)


def bootstrap_interval(values: Columns, resamples: int) -> Float[np.ndarray, "2 column"]:
    """The 95% percentile interval of each column's mean.

    A resample is a count per article, so that thousands of columns cost one matrix product.
    `scipy.stats.bootstrap` would copy every column for every resample.
    """
    counts = resampled_counts(len(values), resamples)
    present = ~np.isnan(values)
    means = ratio(counts @ np.where(present, values, 0), counts @ present)
    interval = np.full((2, values.shape[1]), np.nan)
    defined = present.any(0)
    interval[:, defined] = np.nanpercentile(means[:, defined], [2.5, 97.5], axis=0)
    return interval


def q_values(differences: Float[np.ndarray, "article head"]) -> Float[np.ndarray, " head"]:
    """One-sided paired t-tests that each head's difference is above 0, with Benjamini-Hochberg over the heads."""
    # A t-test has no scale: it would call a steady rounding error significant.
    differences = np.where(np.abs(differences) < ROUNDING_ERROR, 0, differences)
    articles, average, error = count_present(differences), mean(differences), standard_error(differences)
    p = stats.t.sf(ratio(average, error), np.maximum(articles - 1, 1))
    return corrected(np.where(error == 0, average <= 0, p))  # if it never varies, p is 0 above 0 and otherwise 1


def corrected(p: np.ndarray) -> np.ndarray:
    """Benjamini-Hochberg, over those that are not missing."""
    q = np.full(len(p), np.nan)
    if (tested := ~np.isnan(p)).any():
        q[tested] = stats.false_discovery_control(p[tested])
    return q
