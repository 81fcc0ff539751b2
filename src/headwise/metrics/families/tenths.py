"""How a head's overall attention falls over the article's tenths."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from headwise.metrics.declaration import Column, Metric
from headwise.metrics.layout import Layout

TENTHS = tuple(f"tenth_{number}" for number in range(1, 11))
FIRST_WORD, LAST_WORD = (
    "first_word",
    "last_word",
)  # which tell a head that rests on one word from one that reads a tenth
_MEANING = "Of the attention on the article, the share on the {} tenth of its words."
_COLUMNS = (
    Column(TENTHS[0], "First tenth", _MEANING.format("first")),
    *map(Column, TENTHS[1:-1]),
    Column(TENTHS[-1], "Last tenth", _MEANING.format("last")),
    *map(Column, (FIRST_WORD, LAST_WORD)),
)


def tenths(mass: Float[np.ndarray, "head word"], layout: Layout, partners: Sequence[Layout]) -> dict[str, np.ndarray]:
    """A word on a border is divided, so that even attention gives each tenth 0.1 at any length."""
    words = mass.shape[1]
    before = (np.linspace(0, words, len(TENTHS) + 1) - np.arange(words)[:, None]).clip(0, 1)
    shares = mass @ np.diff(before)
    return dict(zip(TENTHS, shares.T, strict=True)) | {FIRST_WORD: mass[:, 0], LAST_WORD: mass[:, -1]}


METRICS = (Metric(columns=_COLUMNS, of_overall=tenths, place=10),)
