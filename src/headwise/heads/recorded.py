"""Everything that one teacher-forced pass over an article and a summary records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from torch import Tensor

from headwise.heads.alignment import Alignment, WordAttention, to_words
from headwise.text.words import Text


@dataclass(frozen=True)
class ArticleAttention:
    article: Text
    summary: Text
    attention: dict[str, WordAttention]  # by kind; heads run layer by layer
    copy_gate: Float[np.ndarray, " summary_word"] | None = None
    query: Text | None = None


@dataclass(frozen=True)
class PieceAttention:
    """A ArticleAttention as the model made it: between its own pieces, with their links to words."""

    article: Text
    summary: Text
    layers: Mapping[str, Sequence[Float[Tensor, "head query key"]]]  # by kind
    links: Mapping[str, tuple[Alignment, Alignment]]  # by kind: of the queries, and of the keys
    copy_gate: Float[np.ndarray, " summary_word"] | None = None
    query: Text | None = None

    def by_words(self) -> ArticleAttention:
        attention = {kind: to_words(layers, *self.links[kind]) for kind, layers in self.layers.items()}
        return ArticleAttention(self.article, self.summary, attention, self.copy_gate, self.query)
