"""What a head's overall attention says about tags: POS-KL, NEP and NE-KL. docs/metrics.md defines them."""

import numpy as np
from jaxtyping import Float
from scipy.special import rel_entr

from headwise.metrics.layout import ENTITIES, POS, Layout
from headwise.statistics.over_articles import ratio
from headwise.tagging.tagset import ENTITY_CLASSES, POS_TAGS

POS_COLUMNS = tuple(f"pos_{tag}" for tag in POS_TAGS)
ENTITY_COLUMNS = tuple(f"ne_{name}" for name in ENTITY_CLASSES)
TAG_METRICS = ("pos_kl", "nep", "ne_kl", *POS_COLUMNS, *ENTITY_COLUMNS)

Mass = Float[np.ndarray, "head word"]


def overall_attention(weights: Float[np.ndarray, "head row word"]) -> Mass:
    """The mean of a head's rows, normalised to 1. Missing for a head that gives the words nothing."""
    return normalised(weights.sum(1, dtype=np.float64))


def normalised(values: np.ndarray) -> np.ndarray:
    return ratio(values, values.sum(-1, keepdims=True))


def divergence(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """KL(p || q) in nats, after normalising both. Missing where either is all 0."""
    return np.maximum(rel_entr(normalised(p), normalised(q)).sum(-1), 0)


def tag_metrics(p: Float[np.ndarray, "*head class"], q: Float[np.ndarray, "*#head class"]) -> np.ndarray:
    """TAG_METRICS along the last axis, from the attention (p) and the share of words (q) in each class."""
    pos_kl, ne_kl = divergence(p[..., POS], q[..., POS]), divergence(p[..., ENTITIES], q[..., ENTITIES])
    return np.concatenate([np.stack([pos_kl, p[..., ENTITIES].sum(-1), ne_kl], -1), p], -1)


def observed_metrics(mass: Mass, layout: Layout) -> Float[np.ndarray, "head metric"]:
    classes = layout.classes()
    return tag_metrics(mass @ classes, classes.mean(0))


def nep_from_pos(mass: Mass, layout: Layout) -> Float[np.ndarray, " head"]:
    """The NEP that a head would have if it spread its mass on each part of speech evenly over that tag's pieces."""
    classes = layout.classes()
    pieces = classes[:, POS] * layout.pieces[:, None]
    entity_share = np.nan_to_num(ratio(classes[:, ENTITIES].sum(1) @ pieces, pieces.sum(0)))
    return mass @ classes[:, POS] @ entity_share
