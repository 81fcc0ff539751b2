"""What a head's rows say by themselves: where their largest weight lies, and how sharp they are."""

from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Bool, Int

from headwise.heads.alignment import WordAttention
from headwise.statistics.entropy import negative_entropy
from headwise.statistics.over_articles import mean, ratio

OFFSETS = {"offset_m2": -2, "offset_m1": -1, "offset_0": 0, "offset_p1": 1, "offset_p2": 2}
ROW_METRICS = ("neighbor_ratio", *OFFSETS, "entropy", "confidence", "special_mass", "sparsity")

# The attending words and the attended words of a cross-attention.
WordPair = tuple[Sequence[str], Sequence[str]]


def row_metrics(
    attention: WordAttention, cross: WordPair | None, visible: Bool[np.ndarray, "#row word"] | None = None
) -> dict[str, np.ndarray]:
    """ROW_METRICS per head, and `total_mass`, which must be 1. Without `cross`, this is a self-attention.

    `visible` has the words that each row may see: by default all.
    """
    heads, rows, words = attention.weights.shape
    if not rows:
        return {name: np.full(heads, np.nan) for name in (*ROW_METRICS, "total_mass")}
    mass, largest, top, plogp = (np.stack(parts) for parts in zip(*map(_row_sums, attention.weights), strict=True))
    if cross is None:
        hits = {offset: top == attention.row_words + offset for offset in OFFSETS.values()}
        neighbor = hits[-1] | hits[1]
    else:
        hits = _same_word(top, attention.row_words, *cross)
        neighbor = hits[-1] | hits[0] | hits[1]

    def over_rows(values: np.ndarray) -> np.ndarray:
        return mean(np.where(mass > 0, values, np.nan), axis=1)

    return {
        "neighbor_ratio": over_rows(neighbor),
        **{name: over_rows(hits[offset]) for name, offset in OFFSETS.items()},
        "entropy": over_rows(np.maximum(np.log(np.where(mass > 0, mass, 1)) - ratio(plogp, mass), 0)),
        "confidence": over_rows(largest),
        "special_mass": mean(attention.special, axis=1),
        "sparsity": _sparsity(attention.weights, np.ones((1, words), bool) if visible is None else visible),
        "total_mass": (mass + attention.special).mean(1),
    }


def _sparsity(weights: np.ndarray, visible: np.ndarray) -> np.ndarray:
    """The mean, over a head's rows, of the share of visible words that get exactly no weight."""
    counts = visible.sum(-1)
    return np.array([0 if head.min() > 0 else mean(ratio(((head == 0) & visible).sum(-1), counts)) for head in weights])


def _row_sums(head: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each row's sum, largest weight, first word with that weight, and sum of w log w. A head fits the CPU's cache."""
    top, weights = head.argmax(-1), torch.from_numpy(head)
    plogp = negative_entropy(weights)
    return weights.sum(-1).double().numpy(), head[np.arange(len(head)), top], top, plogp.double().numpy()


def _same_word(
    top: Int[np.ndarray, "head row"], rows: np.ndarray, queries: Sequence[str], keys: Sequence[str]
) -> dict[int, Bool[np.ndarray, "head row"]]:
    """For each offset d, whether row t's most attended word is the same word as attending word t + d."""
    ids: dict[str, int] = {}
    attended = np.array([ids.setdefault(word.lower(), len(ids)) for word in keys])[top]
    # -1 matches no attended word. Two stand at each end, for the offsets that pass it.
    written = np.array([-1, -1, *(ids.get(word.lower(), -1) for word in queries), -1, -1])
    return {offset: attended == written[rows + 2 + offset] for offset in OFFSETS.values()}
