"""Intervals over seeds and articles together, and correlations with ROUGE."""

import math
from bisect import bisect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import optimize, special, stats

from headwise.statistics.over_articles import ROUNDING_ERROR, Columns, corrected, mean, ratio, resampled_counts

ALPHA, POWER = 0.05, 0.8
MOST_SEEDS = 100  # that anyone would be told to train


class SeedSpread(NamedTuple):
    """How one configuration's seeds differ."""

    seeds: int
    variance: float  # of a seed's value; missing for a single seed
    from_articles: float = 0  # the part of it that more articles would remove


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds, what it came to in each resample of the articles, and what it is for each seed alone.

    Resampling a few seeds makes them look more alike than they are. So each source of variance has a t quantile of its
    own, which keeps the level for any sizes of the variances, even at two seeds (Banerjee's interval).
    """

    value: float
    draws: Float[np.ndarray, " resample"]
    seeds: Sequence[float] = ()
    spreads: tuple[SeedSpread, ...] = ()  # none for fixed checkpoints
    articles: float = math.inf
    bias: tuple[float, float] = (0, 0)  # how far the truth may lie below and above the value, chance apart

    def __sub__(self, other: "Estimate") -> "Estimate":
        bias = self.bias[0] + other.bias[1], self.bias[1] + other.bias[0]
        spreads = self.spreads + other.spreads
        return Estimate(self.value - other.value, self.draws - other.draws, (), spreads, self.articles, bias)

    def of_these_runs(self) -> "Estimate":
        """As a statement about the very models, and not about further seeds."""
        return replace(self, spreads=())

    def interval(self) -> tuple[float, float]:
        reach = self._reach(ALPHA)
        return self.value - self.bias[0] - reach, self.value + self.bias[1] + reach

    def p(self) -> float:
        """Two-sided, that the value is 0: the level at which the interval reaches 0."""
        smallest, size = 1e-12, self._size()
        if math.isnan(self._reach(ALPHA)):
            return math.nan
        if size < ROUNDING_ERROR:
            return 1.0
        if self._reach(smallest) <= size:
            return smallest
        return math.exp(optimize.brentq(lambda log_p: self._reach(math.exp(log_p)) - size, math.log(smallest), 0))

    def seeds_needed(self, alpha: float = ALPHA) -> float:
        """For each configuration, to find a value of this size in four of five studies. Missing if none would do."""
        more = range(max((spread.seeds for spread in self.spreads), default=MOST_SEEDS) + 1, MOST_SEEDS + 1)
        too_few = bisect(more, False, key=lambda seeds: self._needs(alpha, seeds) < self._size())
        return more[too_few] if too_few < len(more) else math.nan

    def articles_needed(self, alpha: float = ALPHA) -> float:
        """Likewise, for these very runs."""
        if abs(self.value) < ROUNDING_ERROR:
            return math.nan
        return float(np.ceil(self.articles * (self.of_these_runs()._needs(alpha) / self.value) ** 2))

    def _size(self) -> float:
        return max(0, self.value - self.bias[0], -self.value - self.bias[1])

    def _needs(self, alpha: float, seeds: int | None = None) -> float:
        return self._reach(alpha, seeds) + self._reach(2 * (1 - POWER), seeds)

    @cached_property
    def _shared_variance(self) -> float:
        """From the choice of articles. The seeds' own spread already holds the part of it that they do not share."""
        shared = np.nanvar(self.draws) - sum(spread.from_articles / spread.seeds for spread in self.spreads)
        return max(0, shared) / (1 - 1 / self.articles)

    def _reach(self, alpha: float, seeds: int | None = None) -> float:
        if self.articles < 2 or any(math.isnan(spread.variance) for spread in self.spreads):
            return math.nan
        parts = [(self._shared_variance, self.articles - 1)]
        parts += [(spread.variance / (seeds or spread.seeds), (seeds or spread.seeds) - 1) for spread in self.spreads]
        variances, freedoms = np.array(parts).T
        return float(np.sqrt(variances @ special.stdtrit(freedoms, alpha / 2) ** 2))


def over_seeds_and_articles(
    seeds: Sequence[Columns], resamples: int, stream: int = 0, *, trained: bool = False
) -> Estimate:
    """The mean over seeds of each seed's best column. A seed's table has a column per head, or just one.

    Articles are drawn alike for any tables of one length, so two configurations stay paired on them. A single table is
    a fixed checkpoint, unless it is `trained`: one seed of many that might have been. `stream` has no effect.
    """
    articles = len(seeds[0])
    counts = np.vstack([np.ones(articles), resampled_counts(articles, resamples)])  # the first row is the sample itself
    best = np.stack([_best_mean(table, counts) for table in seeds], 1)
    values, draws = best[0], best[1:]
    if len(seeds) > 1:
        spreads = [SeedSpread(len(seeds), values.var(ddof=1), np.nanmean((draws - values).var(1, ddof=1)))]
    else:
        spreads = [SeedSpread(1, math.nan)] * trained
    # Where heads nearly tie, half of the articles may pick the wrong one. The plain maximum errs the other way.
    missed = max(0, np.mean([np.nanmax(mean(table)) for table in seeds]) - values.mean())
    return Estimate(float(values.mean()), draws.mean(1), values.tolist(), tuple(spreads), articles, (0, missed))


def _best_mean(table: Columns, counts: Float[np.ndarray, "resample article"]) -> Float[np.ndarray, " resample"]:
    """Each half of the articles is measured on the column that is best on the other. The largest mean of many columns
    lies above 0 even on noise, and the more so the more heads a model has.
    """
    halves = [(counts[:, start::2], table[start::2]) for start in (0, 1)]
    sums = np.stack([count @ np.nan_to_num(rows) for count, rows in halves])  # [half, resample, column]
    sizes = np.stack([count @ np.isfinite(rows) for count, rows in halves])
    best_on_other_half = np.nan_to_num(ratio(sums, sizes), nan=-np.inf).argmax(-1, keepdims=True)[::-1]
    return ratio(*(np.take_along_axis(each, best_on_other_half, -1).sum((0, 2)) for each in (sums, sizes)))


def mean_interval(values: Float[np.ndarray, " article"]) -> tuple[float, float]:
    """The 95% t interval of a mean over articles."""
    reach = stats.t.isf(ALPHA / 2, len(values) - 1) * stats.sem(values) if len(values) > 1 else math.nan
    return values.mean() - reach, values.mean() + reach


def spearman(
    values: Columns, rouge: Float[np.ndarray, " article"], given: Iterable[Columns] = ()
) -> dict[str, np.ndarray]:
    """Each column's rank correlation with ROUGE, over the articles where it is defined, and its corrected p-value.

    It is partial if others are `given`, each as one column for all or one for each.
    """
    sides = np.stack(np.broadcast_arrays(values, rouge[:, None], *given), -1)  # [article, column, variable]
    found = [_partial_correlation(column[~np.isnan(column).any(1)]) for column in sides.swapaxes(0, 1)]
    articles, rho, freedom = np.array(found).reshape(-1, 3).T
    p = 2 * stats.t.sf(np.abs(rho) * np.sqrt(freedom / np.maximum(1 - rho**2, 1e-300)), freedom)
    return {"articles": articles.astype(int), "rho": rho, "p": p, "q": corrected(p)}


def _partial_correlation(sides: Float[np.ndarray, "article variable"]) -> tuple[int, float, float]:
    """Of the first two variables' ranks, less what a parabola in each other's explains; and its degrees of freedom."""
    if len(sides) < 2:
        return len(sides), math.nan, math.nan
    ranks = stats.rankdata(sides, axis=0) / len(sides)
    others = np.column_stack([np.ones(len(ranks)), ranks[:, 2:], ranks[:, 2:] ** 2])
    fit, _, fitted, _ = np.linalg.lstsq(others, ranks[:, :2], rcond=None)
    left = ranks[:, :2] - others @ fit
    sizes, freedom = np.linalg.norm(left, axis=0), len(sides) - fitted - 1
    rho = left[:, 0] @ left[:, 1] / sizes.prod() if sizes.min() > ROUNDING_ERROR else math.nan
    return len(sides), rho, freedom if freedom > 0 else math.nan
