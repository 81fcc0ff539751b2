"""Paired effects over articles, with 95% intervals that hold for a whole family of comparisons at once (Bonferroni)."""

import numpy as np
from jaxtyping import Float
from scipy import stats

from headwise.statistics.over_articles import Columns, count_present, mean, standard_error

ALPHA = 0.05
Effect = dict[str, Float[np.ndarray, " column"]]


def mean_effect(name: str, differences: Columns, stepwise: bool = False) -> Effect:
    """Each column's mean and its t interval. The columns are the family. Below two articles there is no interval.

    A bootstrap cannot reach the far tails that a family of hundreds needs. A `stepwise` measure, such as a count,
    has no interval if it never varied: that it did not on these articles does not show that it cannot.
    """
    articles, average, error = count_present(differences), mean(differences), standard_error(differences)
    error = np.where(stepwise & (error == 0), np.nan, error)
    reach = stats.t.isf(ALPHA / 2 / max(1, differences.shape[1]), np.maximum(articles - 1, 1)) * error
    return {name: average, f"{name}_low": average - reach, f"{name}_high": average + reach}


def share_effect(name: str, happened: Columns) -> Effect:
    """Each column's share of ones, and its exact interval (Clopper and Pearson)."""
    level = 1 - ALPHA / max(1, happened.shape[1])
    counts = zip(np.nansum(happened, 0).astype(int), count_present(happened), strict=True)
    ends = [stats.binomtest(hits, size).proportion_ci(level) if size else (np.nan, np.nan) for hits, size in counts]
    low, high = np.array(ends, dtype=float).reshape(-1, 2).T
    return {name: mean(happened), f"{name}_low": low, f"{name}_high": high}


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Kendall's τ-b. Missing where either side is constant or missing."""
    if any(np.isnan(side).any() or len(np.unique(side)) < 2 for side in (first, second)):
        return np.nan
    return float(stats.kendalltau(first, second).statistic)
