"""Match two models' heads one to one, by how alike they attend to the same articles."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment

from headwise.statistics.entropy import negative_entropy
from headwise.statistics.over_articles import bootstrap_interval

Rows = Float[np.ndarray, "head row word"]
Distances = Float[np.ndarray, "article first second"]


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
    chance: Float[np.ndarray, " pair"]  # from the pair's first head to any head of the second model
    summary: dict[str, float]


def match_heads(distances: Distances, resamples: int) -> Matching:
    """Match on every other article and measure on the rest, since a best match beats chance even on noise."""
    first, second = linear_sum_assignment(distances[::2].mean(0))
    held_out = distances[1::2].astype(float)
    means, random = held_out.mean(0), np.random.default_rng(0)
    matched, chance = held_out[:, first, second].mean(1), held_out.mean((1, 2))
    low, high = bootstrap_interval((chance - matched)[:, None], resamples)[:, 0]
    shuffled = [
        means[random.permutation(means.shape[0])[: len(first)], random.permutation(means.shape[1])[: len(first)]].mean()
        for _ in range(resamples)
    ]
    summary = {
        "articles": len(held_out),
        "distance": matched.mean(),
        "chance": chance.mean(),
        "gain": (chance - matched).mean(),
        "gain_low": low,
        "gain_high": high,
        "p": (1 + np.sum(np.array(shuffled) <= matched.mean() + 1e-9)) / (1 + resamples),
    }
    if math.perm(max(means.shape), min(means.shape)) < 20:  # too few ways to pair them for any to be significant
        summary["p"] = np.nan
    return Matching(first, second, means[first, second], means.mean(1)[first], summary)
