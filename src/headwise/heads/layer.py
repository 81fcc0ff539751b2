"""One layer's attention while a pass is running, and its rows as words, a block at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from headwise.heads.alignment import Alignment
from headwise.heads.head import Kind, Region, Side
from headwise.text.words import Text

BLOCK = 1 << 20  # about the most weights that exist at once

# Works out the weights of some queries. It can be called only while the layer's listener runs.
PieceRows = Callable[[Int[Tensor, " query"]], Float[Tensor, "head query key"]]
WordPair = tuple[Sequence[str], Sequence[str]]  # the attending words and the attended words


@dataclass(frozen=True)
class WordRows:
    """Some rows of some heads, on the model's device. A row's weights in all regions and its `special` sum to 1."""

    weights: Float[Tensor, "head row word"]  # in the main region of their kind
    special: Float[Tensor, "head row"]
    row_words: Int[Tensor, " row"]  # the attending word of each row
    visible: Bool[Tensor, "#row word"]  # the words that a row may attend to
    words: WordPair | None  # None where a text attends to itself
    other_regions: Mapping[Region, Float[Tensor, "head row other"]] = field(default_factory=dict)

    @cached_property
    def mass(self) -> Float[Tensor, "head row"]:
        return self.weights.sum(-1).double()

    @cached_property
    def largest(self) -> tuple[Float[Tensor, "head row"], Int[Tensor, "head row"]]:
        """Each row's largest weight, and the first word that has it."""
        if not self.weights.is_cpu:
            return self.weights.max(-1)
        words = torch.from_numpy(self.weights.numpy().argmax(-1))  # several times as fast as torch's on a CPU
        return self.weights.gather(2, words[..., None])[..., 0], words

    def where_it_reads(self, values: Tensor) -> Float[Tensor, "head row"]:
        """The values, missing for a row that gives the words nothing."""
        return values.double().masked_fill(self.mass <= 0, torch.nan)


@dataclass(frozen=True)
class Tokens:
    """The model's own vocabulary entries, spelled as its tokenizer spells them, such as `▁the`."""

    keys: Sequence[str]  # one for each key
    emitted: Sequence[str] | None = None  # one for each query, if it is a step that writes the summary from the article


@dataclass(frozen=True)
class Links:
    """Which words a kind's queries stand for, and for each text that it reads, which words its keys stand for."""

    queries: Alignment
    keys: Mapping[Side, Alignment]
    tokens: Tokens | None = None  # None where each piece is a word


@dataclass(frozen=True)
class LayerAttention:
    kind: Kind
    number: int
    texts: Mapping[Side, Text]
    links: Links
    rows: PieceRows
    queries: int  # in pieces

    def row_words(self) -> Int[Tensor, " row"]:
        """A word without pieces has no row."""
        return self.links.queries.word.unique()

    def blocks(self, words: Int[Tensor, " row"] | None = None) -> Iterator[WordRows]:
        """The rows of these attending words, given in their order, or of all."""
        kind, queries, keys = self.kind, self.links.queries, self.links.keys
        width = kind.heads * max(1, sum(len(links.piece) for links in keys.values()))
        has_pieces = torch.from_numpy(keys[kind.keys].pieces_per_word()) > 0
        pair = None if kind.queries == kind.keys else (self.texts[kind.queries].words, self.texts[kind.keys].words)
        for chosen in (self.row_words() if words is None else words).split(max(1, BLOCK // width)):
            if not len(chosen):
                return
            part = queries.only(chosen)
            rows = part.average_own_rows(self.rows(part.piece).float())
            regions = {Region(kind.queries, side): links.sum_columns(rows) for side, links in keys.items()}
            is_special = torch.ones(rows.shape[-1]).index_fill_(0, torch.cat([each.piece for each in keys.values()]), 0)
            visible = has_pieces[None]
            if kind.keys == "summary":  # a word sees only itself and those before it
                visible = visible & (torch.arange(len(has_pieces)) <= chosen[:, None])
            special, device = rows @ is_special.to(rows.device), rows.device
            yield WordRows(regions.pop(kind.region), special, chosen.to(device), visible.to(device), pair, regions)


Listener = Callable[[LayerAttention], None]
