"""Copies and near-copies of an article. They are one unit of evidence, however many rows they fill."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from headwise.text.words import unicode_tokens

PHRASE = 5  # words
SHARED = 0.5  # the share of both articles' phrases that makes them copies
_AT_ONCE = 256  # articles that are held against all others in one product


def units_of(articles: Sequence[str]) -> Int[np.ndarray, " article"]:
    """A number for each article, from 0 in order of first appearance. Copies, and copies of copies, share theirs."""
    from scipy import sparse
    from sklearn.feature_extraction.text import HashingVectorizer

    if len(articles) < 2:
        return np.zeros(len(articles), int)
    phrases = HashingVectorizer(analyzer=_phrases, n_features=2**24, binary=True, norm=None).transform(articles)
    sizes, by_phrase, copies = phrases.getnnz(1), phrases.T.tocsr(), []
    for first in range(0, len(articles), _AT_ONCE):
        shared = (phrases[first : first + _AT_ONCE] @ by_phrase).tocoo()
        shared.data = shared.data >= SHARED * np.maximum(sizes[first + shared.row], sizes[shared.col])
        shared.eliminate_zeros()
        copies.append(shared)
    return sparse.csgraph.connected_components(sparse.vstack(copies), directed=False)[1].astype(int)


def _phrases(article: str) -> list[str]:
    words = unicode_tokens(article) or [article]
    return [" ".join(words[start : start + PHRASE]) for start in range(max(1, len(words) - PHRASE + 1))]
