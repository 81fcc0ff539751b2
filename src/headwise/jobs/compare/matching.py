"""Match two models' heads one to one, by how alike they attend to the same articles."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment

from headwise.jobs.compare.scrambling import Rows
from headwise.statistics.across_seeds import mean_interval
from headwise.statistics.entropy import negative_entropy
from headwise.statistics.over_articles import q_values

Distances = Float[np.ndarray, "article first second"]
MIN_HEADS = 6  # fewer have too few ways of being reversed for a p-value below 0.05
MIN_GAIN = 0.01  # moving weights even a word or two parts smooth heads by less than this


def head_distances(first: Rows, second: Rows) -> Float[np.ndarray, "first second"]:
    """The mean Jensen–Shannon distance (the root of the divergence in nats) between the rows of every two heads.

    What a row gives to special tokens, or to words that only one model read, is one more entry.
    """
    words = min(first.shape[-1], second.shape[-1])
    ours, theirs = (_with_remainder(rows[..., :words]) for rows in (first, second))
    own, other = negative_entropy(ours), negative_entropy(theirs)  # `jensen_shannon` would repeat them for each pair
    divergences = [(own[n] + other) / 2 - negative_entropy((head + theirs).mul_(0.5)) for n, head in enumerate(ours)]
    return torch.stack(divergences).clamp_min(0).sqrt().mean(-1).numpy()


def _with_remainder(rows: Rows) -> torch.Tensor:
    words = torch.from_numpy(rows.astype(np.float32))
    whole = torch.cat([words, (1 - words.sum(-1, keepdim=True)).clamp_min(0)], -1)
    return whole / whole.sum(-1, keepdim=True)


@dataclass(frozen=True)
class Matching:
    """Every distance is from the articles that did not choose the pairs."""

    first: Int[np.ndarray, " pair"]
    second: Int[np.ndarray, " pair"]
    distance: Float[np.ndarray, " pair"]
    chance: Float[np.ndarray, " pair"]  # with the second head's rows scrambled
    summary: dict[str, float]


def match_heads(distances: Distances, resamples: int, by_chance: Distances | None = None) -> Matching:
    """Match on every other article and measure on the rest, since a best match beats chance even on noise.

    `by_chance` has the distances to the second model's scrambled rows. Without it, nothing is tested.
    """
    by_chance = np.full(distances.shape, np.nan) if by_chance is None else by_chance
    first, second = linear_sum_assignment(distances[::2].mean(0))
    matched, chance = (each[1::2][:, first, second].astype(float) for each in (distances, by_chance))
    gains = (chance - matched).mean(1)
    low, high = mean_interval(gains)
    summary = {
        "articles": len(matched),
        "distance": matched.mean(),
        "any_distance": distances[1::2].mean(dtype=float),
        "chance": chance.mean(),
        "gain": gains.mean(),
        "gain_low": low,
        "gain_high": high,
        "p": math.nan,
    }
    if len(first) >= MIN_HEADS and not np.isnan(gains).any():
        over_articles = q_values(gains[:, None] - MIN_GAIN)[0]
        summary["p"] = max(over_articles, _p_over_heads(distances, by_chance, gains.mean(), resamples))
    return Matching(first, second, matched.mean(0), chance.mean(0), summary)


def _p_over_heads(distances: Distances, by_chance: Distances, gain: float, resamples: int) -> float:
    """Among many unrelated heads, some like the same words by luck, on any article, and the matching finds those.

    As many like opposite words. So heads' likings are reversed at random, and the heads are matched again.
    """
    choosing, measuring = ((by_chance[start::2] - distances[start::2]).mean(0) for start in (0, 1))
    apart, random, as_high = by_chance[::2].mean(0), np.random.default_rng(0), 0
    for ours, theirs in zip(*(random.choice([-1, 1], (resamples, heads)) for heads in apart.shape), strict=True):
        signs = np.outer(ours, theirs)
        pairs = linear_sum_assignment(apart - signs * choosing)
        as_high += (signs * measuring)[pairs].mean() >= gain - 1e-6
    return (1 + as_high) / (1 + resamples)
