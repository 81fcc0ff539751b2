"""A whole pass's attention, or some of its rows, kept. Memory grows with the square of the words."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from headwise.heads.alignment import Alignment, WordAttention, to_words
from headwise.heads.head import Kind, Side
from headwise.heads.layer import LayerAttention, Links
from headwise.text.words import Text


@dataclass(frozen=True)
class ForcedTexts:
    """What a teacher-forced pass read and wrote."""

    article: Text
    summary: Text
    copy_gate: Float[np.ndarray, " summary_word"] | None = None
    query: Text | None = None

    def by_side(self) -> dict[Side, Text]:
        texts: dict[Side, Text] = {"article": self.article, "summary": self.summary}
        return texts if self.query is None else texts | {"query": self.query}


@dataclass(frozen=True)
class ArticleAttention:
    """Attention between words."""

    article: Text
    summary: Text
    attention: dict[str, WordAttention]  # by kind; heads run layer by layer
    copy_gate: Float[np.ndarray, " summary_word"] | None = None
    query: Text | None = None

    def as_pieces(self, kinds: Sequence[Kind]) -> "PieceAttention":
        """Each word as one piece, and the special mass as one more."""
        texts, layers, links = ForcedTexts(self.article, self.summary, None, self.query).by_side(), {}, {}
        for kind in kinds:
            found, queries, keys = self.attention[kind.name], texts[kind.queries], texts[kind.keys]
            weights = torch.from_numpy(np.concatenate([found.weights, found.special[..., None]], -1))
            layers[kind.name] = weights.split(kind.heads)
            rows = Alignment.of([queries.offsets[word] for word in found.row_words], queries)
            links[kind.name] = rows, Alignment.of(keys.offsets, keys)
        return PieceAttention(self.article, self.summary, layers, links, self.copy_gate, self.query)


@dataclass(frozen=True)
class PieceAttention:
    """Attention as the model made it: between its own pieces, with their links to words."""

    article: Text
    summary: Text
    layers: Mapping[str, Sequence[Float[Tensor, "head query key"]]]  # by kind
    links: Mapping[str, tuple[Alignment, Alignment]]  # by kind: of the queries, and of the keys
    copy_gate: Float[np.ndarray, " summary_word"] | None = None
    query: Text | None = None

    @property
    def texts(self) -> ForcedTexts:
        return ForcedTexts(self.article, self.summary, self.copy_gate, self.query)

    def by_words(self) -> ArticleAttention:
        attention = {kind: to_words(layers, *self.links[kind]) for kind, layers in self.layers.items()}
        return ArticleAttention(self.article, self.summary, attention, self.copy_gate, self.query)

    def each_layer(self, kinds: Sequence[Kind]) -> Iterator[LayerAttention]:
        for kind in kinds:
            queries, keys = self.links[kind.name]
            for number, weights in enumerate(self.layers[kind.name]):
                links, rows = Links(queries, {kind.keys: keys}), partial(rows_of, weights)
                yield LayerAttention(kind, number, self.texts.by_side(), links, rows, weights.shape[1])


def rows_of(weights: Float[Tensor, "head query key"], queries: Tensor) -> Tensor:
    return weights.index_select(1, queries.to(weights.device))


@dataclass
class WordRecorder:
    """A listener that keeps the rows of the main regions: all, or only the `chosen` ones."""

    chosen: Callable[[np.ndarray], np.ndarray] | None = None  # from the words that have rows, to those to keep
    _layers: dict[str, dict[int, WordAttention]] = field(default_factory=dict)

    def __call__(self, layer: LayerAttention) -> None:
        words = layer.row_words().numpy()
        words = words if self.chosen is None else self.chosen(words)
        shape = layer.kind.heads, len(words), len(layer.texts[layer.kind.keys])
        kept, first = WordAttention(np.zeros(shape, np.float32), np.zeros(shape[:2], np.float32), words), 0
        for block in layer.blocks(torch.from_numpy(words)):
            rows = slice(first, first := first + len(block.row_words))
            kept.weights[:, rows], kept.special[:, rows] = block.weights.cpu().numpy(), block.special.cpu().numpy()
        self._layers.setdefault(layer.kind.name, {})[layer.number] = kept

    def attention(self, kinds: Sequence[Kind], texts: ForcedTexts) -> ArticleAttention:
        found = {}
        for kind in kinds:
            layers = [layer for _, layer in sorted(self._layers.pop(kind.name).items())]
            weights, special = (
                np.concatenate([getattr(each, part) for each in layers]) for part in ("weights", "special")
            )
            found[kind.name] = WordAttention(weights, special, layers[0].row_words)
        return ArticleAttention(texts.article, texts.summary, found, texts.copy_gate, texts.query)


@dataclass
class PieceRecorder:
    """A listener that keeps every matrix whole."""

    _layers: dict[str, dict[int, Tensor]] = field(default_factory=dict)
    _links: dict[str, tuple[Alignment, Alignment]] = field(default_factory=dict)

    def __call__(self, layer: LayerAttention) -> None:
        self._layers.setdefault(layer.kind.name, {})[layer.number] = layer.rows(torch.arange(layer.queries))
        self._links[layer.kind.name] = layer.links.queries, layer.links.keys[layer.kind.keys]

    def attention(self, kinds: Sequence[Kind], texts: ForcedTexts) -> PieceAttention:
        layers = {kind.name: [self._layers[kind.name][number] for number in range(kind.layers)] for kind in kinds}
        return PieceAttention(texts.article, texts.summary, layers, self._links, texts.copy_gate, texts.query)
