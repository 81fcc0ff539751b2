"""Means, intervals and tests over articles. A missing value (NaN) is left out, never counted as 0."""

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy import sparse, stats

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


def unit_means(values: Columns, units: Int[np.ndarray, " article"]) -> Float[np.ndarray, "unit column"]:
    """One row for the copies of each article, in the order of their first rows."""
    _, first, unit = np.unique(units, return_index=True, return_inverse=True)
    if len(first) == len(values):
        return values
    members = sparse.csr_array((np.ones(len(unit)), (first.argsort().argsort()[unit], np.arange(len(unit)))))
    present = ~np.isnan(values)
    return ratio(members @ np.where(present, values, 0), members @ present)


def resampled_counts(articles: int, resamples: int) -> Float[np.ndarray, "resample article"]:
    """How often each resample draws each article. The draws are the same in every call."""
    return np.random.default_rng(0).multinomial(articles, np.full(articles, 1 / articles), resamples).astype(float)


def bootstrap_interval(values: Columns, resamples: int, weights: ArrayLike = 1) -> Float[np.ndarray, "2 column"]:
    """The 95% percentile interval of each column's mean. `weights` has one for each row.

    A resample is a count per article, so that thousands of columns cost one matrix product.
    `scipy.stats.bootstrap` would copy every column for every resample.
    """
    counts = resampled_counts(len(values), resamples) * np.asarray(weights)
    present = ~np.isnan(values)
    means = ratio(counts @ np.where(present, values, 0), counts @ present)
    interval = np.full((2, values.shape[1]), np.nan)
    defined = present.any(0)
    percentile = np.nanpercentile if np.isnan(means[:, defined]).any() else np.percentile  # which is far faster
    interval[:, defined] = percentile(means[:, defined], [2.5, 97.5], axis=0)
    return interval


def mean_interval(
    values: Columns, resamples: int, weights: ArrayLike = 1, *, grain: float = 0.0
) -> Float[np.ndarray, "2 column"]:
    """A 95% interval that holds on few rows too: each end is the bootstrap's or Student's, whichever lies further out.

    The bootstrap follows skew, but is too narrow on few rows. One row has no interval. A score that counts rare events
    may not vary at all in a sample, so the interval allows for one more row that differs by `grain`.
    """
    rows = count_present(values)
    weight = np.where(np.isnan(values), 0, np.reshape(weights, (-1, 1)))
    centre = ratio(np.nansum(weight * values, 0), weight.sum(0))
    error = standard_error(ratio(weight * rows, weight.sum(0)) * (values - centre))
    reach = stats.t.ppf(0.975, np.maximum(rows - 1, 1)) * np.hypot(error, ratio(grain, rows))
    low, high = bootstrap_interval(values, resamples, weights)
    return np.stack([np.minimum(low, centre - reach), np.maximum(high, centre + reach)])


def articles_needed(articles: float, low: float, high: float, effect: float, level: float) -> float:
    """About how many would find `effect` four times in five at this level, if so many gave this 95% interval."""
    error = (high - low) / 2 / stats.t.ppf(0.975, max(1, articles - 1))
    return float(articles * ((stats.norm.isf(level) + stats.norm.ppf(0.8)) * error / effect) ** 2)


def q_values(differences: Float[np.ndarray, "article head"]) -> Float[np.ndarray, " head"]:
    """`p_values`, with Benjamini-Hochberg over the heads."""
    return corrected(p_values(differences))


def p_values(differences: Float[np.ndarray, "article head"]) -> Float[np.ndarray, " head"]:
    """One-sided paired t-tests that each head's difference is above 0."""
    # A t-test has no scale: it would call a steady rounding error significant.
    differences = np.where(np.abs(differences) < ROUNDING_ERROR, 0, differences)
    articles, average, error = count_present(differences), mean(differences), standard_error(differences)
    p = stats.t.sf(ratio(average, error), np.maximum(articles - 1, 1))
    return np.where(error == 0, average <= 0, p)  # if it never varies, p is 0 above 0 and otherwise 1


def corrected(p: np.ndarray) -> np.ndarray:
    """Benjamini-Hochberg, over those that are not missing."""
    q = np.full(len(p), np.nan)
    if (tested := ~np.isnan(p)).any():
        q[tested] = stats.false_discovery_control(p[tested])
    return q
