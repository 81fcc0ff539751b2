"""The null: what a head would score if it knew positions and piece counts, but nothing of tags."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float

from headwise.files import digest
from headwise.metrics.layout import POS, Layout
from headwise.metrics.tags import TAG_METRICS, Mass, tag_metrics
from headwise.statistics.over_articles import mean, ratio


def choose_partners(lengths: Mapping[str, int], count: int) -> dict[str, list[str]]:
    """Each article's nearest others, in the order of length and then of a hash of the id.

    Only the set of articles matters: their order and their batching change nothing.
    """
    order = sorted(lengths, key=lambda name: (lengths[name], digest(name)))
    partners = {}
    for rank, name in enumerate(order):
        start = max(0, min(rank - count // 2, len(order) - count - 1))
        partners[name] = [other for other in order[start : start + count + 1] if other != name]
    return partners


def null_metrics(mass: Mass, layout: Layout, partners: Sequence[Layout]) -> Float[np.ndarray, "head metric"]:
    """Move the attention onto each partner, position by position, score it there, and average."""
    if not partners:
        return np.full((len(mass), len(TAG_METRICS)), np.nan)
    fitted = [partner.resized(len(layout)) for partner in partners]
    classes = np.stack([partner.classes() for partner in fitted])
    per_piece = mass / np.where(layout.pieces > 0, layout.pieces, 1)
    moved = per_piece @ (classes * np.stack([partner.pieces for partner in fitted])[..., None])
    p = ratio(moved, moved[..., POS].sum(-1, keepdims=True))
    return mean(tag_metrics(p, classes.mean(1, keepdims=True)))
