"""How few words a row attends to."""

from typing import TYPE_CHECKING

from headwise.metrics.declaration import Column, Metric
from headwise.statistics.entropy import negative_entropy

if TYPE_CHECKING:
    from torch import Tensor

    from headwise.heads.layer import WordRows

ENTROPY = Column("entropy", "Entropy", "How widely a head spreads its attention. It is 0 on one word.", high=100)
CONFIDENCE = Column("confidence", "Confidence", "The largest weight that a head gives a word at a step, on average.")
SPARSITY = Column(
    "sparsity", "Sparsity", "Of the words that a head may see, the share that get a weight of exactly 0.", logged=False
)


def sharpness(rows: "WordRows") -> "dict[str, Tensor]":
    entropy = (rows.mass.log() - negative_entropy(rows.weights) / rows.mass).clamp_min(0)
    return {ENTROPY.name: rows.where_it_reads(entropy), CONFIDENCE.name: rows.where_it_reads(rows.largest[0])}


def sparsity(rows: "WordRows") -> "dict[str, Tensor]":
    if rows.weights.amin() > 0:  # as with softmax, and much quicker to find than to count
        return {SPARSITY.name: rows.mass * 0}
    return {SPARSITY.name: ((rows.weights == 0) & rows.visible).sum(-1) / rows.visible.sum(-1).double()}


METRICS = (
    Metric(columns=[ENTROPY, CONFIDENCE], of_rows=sharpness, place=3, required=True),
    Metric(columns=[SPARSITY], of_rows=sparsity, place=5),
)
