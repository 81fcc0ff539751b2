"""Intervals over seeds and articles together (Sellam et al. 2022), and correlations with ROUGE."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy import stats

from headwise.statistics.over_articles import Columns, corrected, mean, ratio, resampled_counts


@dataclass(frozen=True)
class Estimate:
    """A value, what it came to in each bootstrap resample, and what it is for each seed alone."""

    value: float
    draws: Float[np.ndarray, " resample"]
    seeds: Sequence[float] = ()

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.draws - other.draws)

    def interval(self) -> tuple[float, float]:
        low, high = np.nanpercentile(self.draws, [2.5, 97.5])
        return float(low), float(high)

    def p(self) -> float:
        """Two-sided, that the value is 0."""
        tail = min(np.sum(self.draws <= 0), np.sum(self.draws >= 0))
        return min(1.0, 2 * (1 + int(tail)) / (1 + int(np.isfinite(self.draws).sum())))


def over_seeds_and_articles(seeds: Sequence[Columns], resamples: int, stream: int) -> Estimate:
    """The mean over seeds of each seed's best column. A seed's table has a column per head, or just one.

    Articles are drawn alike for any tables of one length, so two configurations stay paired on them. Seeds are drawn
    from the configuration's own `stream`, since seed 1 of one has nothing to do with seed 1 of another.
    """
    articles = len(seeds[0])
    counts = np.vstack([np.ones(articles), resampled_counts(articles, resamples)])  # the first row is the sample itself
    best = np.stack([_best_mean(table, counts) for table in seeds], 1)
    drawn = np.random.default_rng([1, stream]).integers(len(seeds), size=(resamples, len(seeds)))
    return Estimate(float(best[0].mean()), np.take_along_axis(best[1:], drawn, 1).mean(1), best[0].tolist())


def _best_mean(table: Columns, counts: Float[np.ndarray, "resample article"]) -> Float[np.ndarray, " resample"]:
    """Each half of the articles is measured on the column that is best on the other. The largest mean of many columns
    lies above 0 even on noise, and the more so the more heads a model has.
    """
    halves = [(counts[:, start::2], table[start::2]) for start in (0, 1)]
    sums = np.stack([count @ np.nan_to_num(rows) for count, rows in halves])  # [half, resample, column]
    sizes = np.stack([count @ np.isfinite(rows) for count, rows in halves])
    best_on_other_half = np.nan_to_num(ratio(sums, sizes), nan=-np.inf).argmax(-1, keepdims=True)[::-1]
    return ratio(*(np.take_along_axis(each, best_on_other_half, -1).sum((0, 2)) for each in (sums, sizes)))


def spearman(values: Columns, rouge: Float[np.ndarray, " article"]) -> dict[str, np.ndarray]:
    """Each column's rank correlation with ROUGE, over the articles where it is defined, and its corrected p-value."""
    present = ~np.isnan(values)
    ranks = [
        stats.rankdata(side, axis=0, nan_policy="omit") for side in (values, np.where(present, rouge[:, None], np.nan))
    ]
    ours, theirs = (np.nan_to_num(side - mean(side)) for side in ranks)
    rho, articles = ratio((ours * theirs).sum(0), np.sqrt((ours**2).sum(0) * (theirs**2).sum(0))), present.sum(0)
    freedom = np.where(articles > 2, articles - 2, np.nan)
    p = 2 * stats.t.sf(np.abs(rho) * np.sqrt(freedom / np.maximum(1 - rho**2, 1e-300)), freedom)
    return {"articles": articles, "rho": rho, "p": p, "q": corrected(p)}
