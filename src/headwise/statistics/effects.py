"""Paired effects over articles, with 95% intervals that hold for a whole family of comparisons at once (Bonferroni)."""

import math

import numpy as np
from jaxtyping import Float, Int
from scipy import stats

from headwise.statistics.over_articles import Columns, count_present, mean, ratio, standard_deviation, standard_error

ALPHA = 0.05
POWER = 0.9  # the chance of an answer that `articles_needed` plans for
RARE = 0.05  # the smallest share of articles that an effect is taken to be confined to
ENOUGH_FOR_RARE = math.ceil(math.log(ALPHA) / math.log(1 - RARE))  # 59 articles: fewer may well hold none of those
Effect = dict[str, Float[np.ndarray, " column"]]


def by_unit(values: Columns, units: Int[np.ndarray, " article"]) -> Float[np.ndarray, "unit column"]:
    """Copies of an article share a number in `units`, and become one row: their mean."""
    return np.array([mean(values[units == unit]) for unit in np.unique(units)]).reshape(-1, values.shape[1])


def mean_effect(name: str, differences: Columns, stepwise: bool = False) -> Effect:
    """Each column's mean and its t interval. The columns are the family. Below two articles there is no interval.

    A bootstrap cannot reach the far tails that a family of hundreds needs. A `stepwise` measure, such as a count,
    has no interval if it never varied: that it did not on these articles does not show that it cannot.
    """
    articles, average, error = count_present(differences), mean(differences), standard_error(differences)
    error = np.where(stepwise & (error == 0), np.nan, error)
    reach = stats.t.isf(ALPHA / 2 / max(1, differences.shape[1]), np.maximum(articles - 1, 1)) * error
    return {name: average, f"{name}_low": average - reach, f"{name}_high": average + reach}


def skewed_effect(
    name: str,
    differences: Columns,
    stepwise: bool = False,
    *,
    unseen: float = 0.0,
    within: tuple[float, float] = (-math.inf, math.inf),
) -> Effect:
    """As `mean_effect`, for effects that a few articles carry. The interval is longer on the side of those articles.

    A sample that holds too few of them has both too small a mean and too small a variance. So, as in Wilson's interval
    for a share, an end is held against the variance that would go with it: each unit that the mean moves adds the
    third moment over the second. Below ENOUGH_FOR_RARE articles the upper end also allows for an effect of size
    `unseen` in the share RARE of all articles, none of which need be in the sample.
    """
    average, low, high = mean_effect(name, differences, stepwise).values()
    low_by_skew, high_by_skew = skewed_ends(differences, high - average, differences.shape[1])
    high = np.maximum(high + RARE * unseen * (count_present(differences) < ENOUGH_FOR_RARE), high_by_skew)
    return {
        name: average,
        f"{name}_low": np.minimum(low, low_by_skew).clip(*within),
        f"{name}_high": high.clip(*within),
    }


def skewed_ends(differences: Columns, reach: np.ndarray, family: int) -> tuple[np.ndarray, np.ndarray]:
    """Those of the interval that `skewed_effect` describes, from the half-width of the symmetric one."""
    centred = differences - (average := mean(differences))
    growth = np.nan_to_num(ratio(mean(centred**3), mean(centred**2)))
    shift = stats.norm.isf(ALPHA / 2 / max(1, family)) ** 2 * ratio(growth, 2 * count_present(differences))
    return average + shift - np.hypot(shift, reach), average + shift + np.hypot(shift, reach)


def corrected_effect(name: str, estimates: Columns, exact: Columns, family: int, unseen: float = 0.0) -> Effect:
    """The mean of what is `exact` on a random part of the articles, missing elsewhere, and estimated on all of them.

    It is the estimates' mean plus their mean error where that is known, which is unbiased however poor they are.
    An estimate beyond all those that were checked may be a fluke of the gradient, so the interval holds both if such
    estimates are right, and if those on either side are in truth like the mean of the checked ones.
    """
    checked = np.where(np.isnan(exact), np.nan, estimates)
    trusted = _corrected(estimates, exact, family, unseen)
    (_, low, _), (_, _, high) = (
        _corrected(np.where(beyond, mean(checked), estimates), exact, family, unseen)
        for beyond in (estimates > np.fmax.reduce(checked), estimates < np.fmin.reduce(checked))
    )
    return {name: trusted[0], f"{name}_low": np.minimum(trusted[1], low), f"{name}_high": np.maximum(trusted[2], high)}


def _corrected(estimates: Columns, exact: Columns, family: int, unseen: float) -> tuple[np.ndarray, ...]:
    """The mean and ends of `skewed_effect` on each article's contribution, with Satterthwaite's degrees of freedom."""
    errors, articles = exact - estimates, len(estimates)
    known, bias = count_present(errors), mean(errors)
    weight = ratio(articles, known) * np.sqrt(ratio(known * (articles - 1), (known - 1) * articles))
    contributions = estimates + bias + np.nan_to_num(weight * (errors - bias))
    variance = standard_error(contributions) ** 2
    of_few = np.minimum(variance, standard_deviation(errors) ** 2 * (ratio(1, known) - 1 / articles))
    degrees = ratio(variance**2, ratio(of_few**2, known - 1) + ratio((variance - of_few) ** 2, articles - 1))
    reach = stats.t.isf(ALPHA / 2 / family, np.nan_to_num(degrees, nan=1)) * np.sqrt(variance)
    average, (low, high) = mean(contributions), skewed_ends(contributions, reach, family)
    high = np.maximum(high, average + reach + RARE * unseen * (known < ENOUGH_FOR_RARE))
    return average, np.minimum(low, average - reach), high


def articles_needed(spread: np.ndarray, gaps: Float[np.ndarray, " column"], family: int) -> np.ndarray:
    """About how many articles would keep a line that lies `gaps` from each mean out of its interval, at this spread."""
    errors = stats.norm.isf(ALPHA / 2 / max(1, family)) + stats.norm.ppf(POWER)
    return np.ceil(ratio(errors * spread, np.abs(gaps)) ** 2)


def share_effect(name: str, happened: Columns) -> Effect:
    """Each column's share of ones, and its exact interval (Clopper and Pearson). Copies may disagree, as a fraction."""
    tail, hits = ALPHA / 2 / max(1, happened.shape[1]), np.nansum(happened, 0)
    misses, share = count_present(happened) - hits, mean(happened)
    low = np.where(share == 0, 0, stats.beta.ppf(tail, hits, misses + 1))
    high = np.where(share == 1, 1, stats.beta.isf(tail, hits + 1, misses))
    return {name: share, f"{name}_low": low, f"{name}_high": high}


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Kendall's τ-b. Missing where either side is constant or missing."""
    if any(np.isnan(side).any() or len(np.unique(side)) < 2 for side in (first, second)):
        return np.nan
    return float(stats.kendalltau(first, second).statistic)
