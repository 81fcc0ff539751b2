"""Chance for matched heads: a model's rows, as sharp and in the same places, but on other words."""

import numpy as np
from jaxtyping import Float, Int

Rows = Float[np.ndarray, "head row word"]
STRETCH = 16  # the most words among which weights are exchanged
ALIKE = 1.4  # the typical weights of two words that may be exchanged differ by at most this factor
GROWTH = 1.3  # a stretch ends this many times as far from a landmark as it begins


def scrambled(rows: Rows, attending: Int[np.ndarray, " row"] | None) -> Rows:
    """Each weight goes to a word nearby that the typical head weighs alike, as it does words of as many tokens.

    Stretches narrow to single words towards the landmarks: the text's two ends and, in self-attention, the `attending`
    word. So a head that reads the lead, the last word or its neighbours still does.
    """
    rows, places = rows.astype(np.float32), np.arange(rows.shape[-1])
    typical = np.ma.median(np.ma.masked_equal(rows.reshape(-1, len(places)), 0), 0).filled(0)
    if attending is None:
        return rows[..., _partners(_stretches(places), typical)]
    partners = np.array([_partners(_stretches(places, word), typical) for word in attending])
    return np.take_along_axis(rows, partners[None], -1)


def _stretches(places: Int[np.ndarray, " word"], *attending: int) -> Int[np.ndarray, " word"]:
    landmarks = np.array([-1, len(places), *attending])
    nearest = landmarks[np.abs(places[:, None] - landmarks).argmin(1)]
    band = _band(places - nearest)
    return np.append(0, np.cumsum((band[1:] != band[:-1]) | (nearest[1:] != nearest[:-1])))


def _band(offsets: Int[np.ndarray, " word"]) -> Float[np.ndarray, " word"]:
    distance, far = np.abs(offsets), STRETCH / (GROWTH - 1)
    bands = np.log(np.clip(distance, 1, far)) / np.log(GROWTH) + np.maximum(distance - far, 0) / STRETCH
    return np.sign(offsets) * (1 + np.floor(bands))


def _partners(stretches: Int[np.ndarray, " word"], weights: Float[np.ndarray, " word"]) -> Int[np.ndarray, " word"]:
    """Within a stretch, words pair off in the order of their weights. One without its like keeps its own."""
    order = np.lexsort((weights, stretches))
    starts, ends = (np.searchsorted(stretches, stretches, side) for side in ("left", "right"))
    other = starts + ((np.arange(len(order)) - starts) ^ 1)
    partners = np.empty_like(order)
    partners[order] = order[np.where(other < ends, other, np.arange(len(order)))]
    alike = np.maximum(weights, weights[partners]) <= ALIKE * np.minimum(weights, weights[partners])
    return np.where(alike, partners, np.arange(len(order)))
