"""How few words a row attends to."""

from typing import TYPE_CHECKING

from headwise.metrics.declaration import Column, Metric
from headwise.statistics.entropy import negative_entropy

if TYPE_CHECKING:
    from torch import Tensor

    from headwise.heads.layer import WordRows

ENTROPY = Column("entropy", "Entropy", "The mean entropy of a row over the words, in nats.", high=100)
CONFIDENCE = Column("confidence", "Confidence", "The mean largest weight that a row gives a word.")
SPARSITY = Column(
    "sparsity", "Sparsity", "The share of the words that a row may see that get exactly no weight.", logged=False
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
