"""The attention rows that an audit keeps, so that its heads can be matched with another's without either model."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from headwise.files import digest
from headwise.heads.alignment import WordAttention

ROWS = 8


def choose_sample(ids: Sequence[str], size: int) -> list[str]:
    """Half are the first articles and half are chosen by id, so a shorter or a reordered corpus still shares some."""
    first = list(ids[: size // 2])
    return list(dict.fromkeys([*first, *sorted(ids, key=digest)]))[:size]


def sampled_words(name: str, row_words: Int[np.ndarray, " row"]) -> Int[np.ndarray, " chosen"]:
    """Some of the attending words. The draw depends on the article's id alone, so models agree on it."""
    random = np.random.default_rng(int(digest(name)[:16], 16))
    priority = random.random(int(row_words.max(initial=0)) + 1)[row_words]
    return row_words[np.sort(np.argsort(priority)[:ROWS])]


def sample_rows(name: str, attention: WordAttention) -> tuple[Float[np.ndarray, "head row word"], np.ndarray]:
    """Those rows of attention that was recorded whole, and their words."""
    words = sampled_words(name, attention.row_words)
    return attention.weights[:, np.isin(attention.row_words, words)].astype(np.float16), words
