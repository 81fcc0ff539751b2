"""This is the copy transformer of Baan et al. (2019), after OpenNMT-py's CNN/DailyMail recipe, with its variants."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from headwise.config.attention import COATTENTION
from headwise.heads.head import Head, Kind, transformer_kinds
from headwise.models.word.base import COPY_HEAD, Ids, WordModel, WordModelConfig
from headwise.models.word.layers import Dropout, Generator
from headwise.models.word.multihead import (
    Allowed,
    CopyWeights,
    Design,
    Heads,
    Memory,
    MultiHeadAttention,
    States,
    split_heads,
)
from headwise.models.word.scores import Scores
from headwise.models.word.vocabulary import PAD


class CopyTransformerConfig(WordModelConfig):
    model_type = "headwise-copy-transformer"
    memory_hops = 0
    coattention = False

    def attention_module(self, kind: str, copy_head: int | None = None) -> MultiHeadAttention:
        return MultiHeadAttention(self.width, self.heads, self.dropout, copy_head, self.design(kind))


class VariantTransformerConfig(CopyTransformerConfig):
    """Variants have their own `model_type`, so that a reader that does not know them refuses the checkpoint."""

    model_type = "headwise-variant-transformer"


class FeedForward(nn.Module):
    def __init__(self, config: CopyTransformerConfig) -> None:
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(config.width), Dropout(config.dropout)
        self.expand = nn.Linear(config.width, config.feed_forward)
        self.contract = nn.Linear(config.feed_forward, config.width)

    def forward(self, states: States) -> States:
        # In-place ReLU is cheap on a matrix, and not on a view of one.
        hidden = self.expand(self.norm(states).flatten(0, 1)).relu_()
        return states + self.dropout(self.contract(self.dropout(hidden))).view_as(states)


class EncoderLayer(nn.Module):
    def __init__(self, config: CopyTransformerConfig) -> None:
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(config.width), Dropout(config.dropout)
        self.attention = config.attention_module("encoder")
        self.feed_forward = FeedForward(config)

    def forward(self, states: States, allowed: Tensor | None) -> States:
        normed = self.norm(states)
        attended, _ = self.attention(normed, self.attention.memory(normed), allowed)
        return self.feed_forward(states + self.dropout(attended))


@dataclass
class LayerCache:
    source: Memory  # This is kept once per article, however many hypotheses it has.
    past: Memory | None = None  # This is kept once per hypothesis.


@dataclass
class Encoded:
    """Holds the encoded articles, and what the decoder has written so far."""

    ids: Ids
    allowed: Bool[Tensor, "article 1 1 source"] | None
    layers: list[LayerCache]
    steps: int = 0
    slots: list[Memory] = field(default_factory=list)  # Each hop over the memory has its own keys and values.

    def select(self, articles: Tensor, rows: Tensor) -> None:
        for cache in self.layers:
            assert cache.past is not None
            cache.past = cache.past[0].index_select(0, rows), cache.past[1].index_select(0, rows)
        if len(articles) < len(self.ids):
            for cache in self.layers:
                cache.source = cache.source[0][articles], cache.source[1][articles]
            self.slots = [(keys[articles], values[articles]) for keys, values in self.slots]
            self.ids = self.ids[articles]
            self.allowed = None if self.allowed is None else self.allowed[articles]


class DecoderLayer(nn.Module):
    def __init__(self, config: CopyTransformerConfig, copy_head: int | None) -> None:
        super().__init__()
        self.self_norm, self.cross_norm = nn.LayerNorm(config.width), nn.LayerNorm(config.width)
        self.self_attention = config.attention_module("decoder")
        self.cross_attention = config.attention_module("cross", copy_head)
        self.feed_forward, self.dropout = FeedForward(config), Dropout(config.dropout)

    def forward(
        self, states: States, cache: LayerCache, allowed: Tensor | None, steps: Int[Tensor, " query"]
    ) -> tuple[States, CopyWeights | None]:
        normed = self.self_norm(states)
        keys, values = self.self_attention.memory(normed)
        if cache.past is not None:
            keys, values = torch.cat([cache.past[0], keys], 2), torch.cat([cache.past[1], values], 2)
        cache.past = keys, values
        earlier = torch.arange(keys.shape[2], device=steps.device) <= steps[None, None, :, None]
        states = states + self.dropout(self.self_attention(normed, cache.past, earlier, steps)[0])

        # An article's hypotheses are queries onto its one copy of the source.
        articles = len(cache.source[0])
        queries = self.cross_norm(states).view(articles, -1, states.shape[-1])
        attended, copying = self.cross_attention(queries, cache.source, allowed, steps.repeat(len(states) // articles))
        return self.feed_forward(states + self.dropout(attended).view_as(states)), copying


class CopyTransformer(WordModel):
    config_class = CopyTransformerConfig

    def __init__(self, config: CopyTransformerConfig) -> None:
        super().__init__(config)
        last = config.decoder_layers - 1
        self.copy_head, self.reads_query = Head("cross", last, COPY_HEAD), config.coattention
        self.embedding, self.dropout = nn.Embedding(config.vocab_size, config.width), Dropout(config.dropout)
        self.encoder: Any = nn.ModuleList(EncoderLayer(config) for _ in range(config.encoder_layers))
        self.decoder: Any = nn.ModuleList(
            DecoderLayer(config, COPY_HEAD if n == last else None) for n in range(last + 1)
        )
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(config.width), nn.LayerNorm(config.width)
        self.generator, self.gate = Generator(config.width, config.vocab_size), nn.Linear(config.width, 1)
        self.memory = MemoryReader(config, config.memory_hops) if config.memory_hops else None
        designs = map(config.design, COATTENTION)
        self.coattention = (
            CoAttention(config.width, config.heads, config.dropout, *designs) if self.reads_query else None
        )
        self.post_init()

    @torch.no_grad()
    def scale_residuals(self, scale: float) -> None:
        """Scale what each layer adds to its input, so that many untrained layers do not drown the embeddings."""
        for module in self.modules():
            if isinstance(module, Heads | FeedForward):
                (module.output if isinstance(module, Heads) else module.contract).weight.mul_(scale)

    def kinds(self) -> list[Kind]:
        config, heads = self.config, self.config.heads
        kinds = transformer_kinds(config.encoder_layers, heads, config.decoder_layers, heads)
        if self.memory is not None:
            kinds.append(Kind("memory", "summary", "article", config.memory_hops, heads))
        if self.coattention is not None:
            to_article, to_query = COATTENTION
            kinds += [Kind(to_article, "query", "article", 1, heads), Kind(to_query, "article", "query", 1, heads)]
        return kinds

    def attention_layers(self) -> dict[str, list[Heads]]:
        layers = {
            "encoder": [layer.attention for layer in self.encoder],
            "cross": [layer.cross_attention for layer in self.decoder],
            "decoder": [layer.self_attention for layer in self.decoder],
        }
        if self.memory is not None:
            layers["memory"] = list(self.memory.hops)
        if self.coattention is not None:
            layers |= zip(COATTENTION, ([self.coattention.to_article], [self.coattention.to_query]), strict=True)
        return layers

    def residual_encoder_layers(self) -> list[nn.Module]:
        return list(self.encoder)

    def other_embeddings(self) -> list[nn.Module]:
        return [] if self.memory is None else [self.memory.keys, self.memory.values]

    def encode(self, input_ids: Ids, attention_mask: Tensor | None = None, query_ids: Ids | None = None) -> Encoded:
        allowed = None if attention_mask is None else attention_mask[:, None, None, :].bool()
        positions = torch.arange(input_ids.shape[1], device=input_ids.device)
        states = self._embed(input_ids, positions)
        for layer in self.encoder:
            states = layer(states, allowed)
        if self.coattention is not None:
            assert query_ids is not None
            query = self._embed(query_ids, torch.arange(query_ids.shape[1], device=query_ids.device))
            states = self.coattention(states, query, allowed, query_ids[:, None, None, :] != PAD)
        states = self.encoder_norm(states)
        layers = [LayerCache(layer.cross_attention.memory(states)) for layer in self.decoder]
        slots = [] if self.memory is None else self.memory.write(self.known(input_ids), self._waves(positions))
        return Encoded(input_ids, allowed, layers, slots=slots)

    def decode(self, ids: Ids, encoded: Encoded) -> tuple[Float[Tensor, "article query width"], CopyWeights]:
        steps = torch.arange(encoded.steps, encoded.steps + ids.shape[1], device=ids.device)
        encoded.steps += ids.shape[1]
        states = self._embed(ids, steps)
        for layer, cache in zip(self.decoder, encoded.layers, strict=True):
            # The memory is read before the last layer, so that the copy head can use it.
            if self.memory is not None and cache is encoded.layers[-1]:
                states = self.memory(states, encoded.slots, encoded.allowed, steps)
            states, copying = layer(states, cache, encoded.allowed, steps)
        return self.decoder_norm(states).view(len(encoded.ids), -1, states.shape[-1]), copying

    def _embed(self, ids: Ids, positions: Int[Tensor, " position"]) -> States:
        words = self.embedding(self.known(ids))
        return self.dropout(words * math.sqrt(self.config.width) + self._waves(positions).to(words.dtype))

    def _waves(self, positions: Int[Tensor, " position"]) -> Float[Tensor, "position width"]:
        """Return the sinusoidal position encodings."""
        width = self.config.width
        rates = torch.exp(torch.arange(0, width, 2, device=positions.device) * -math.log(1e4) / width)
        angles = positions[:, None] * rates
        return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


class VariantTransformer(CopyTransformer):
    config_class = VariantTransformerConfig


class MemoryReader(nn.Module):
    """Reads the article as a memory in several hops, after Sukhbaatar et al. (2015).

    A slot is one word and its position, without context. Its key and its value come from tables of their own.
    """

    def __init__(self, config: WordModelConfig, hops: int) -> None:
        super().__init__()
        width, design = config.width, config.design("memory")
        self.scale, self.dropout = width**0.5, Dropout(config.dropout)
        self.keys, self.values = nn.Embedding(config.vocab_size, width), nn.Embedding(config.vocab_size, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(hops))
        self.hops: Any = nn.ModuleList(
            MultiHeadAttention(width, config.heads, config.dropout, design=design) for _ in range(hops)
        )

    def write(self, ids: Ids, positions: Tensor) -> list[Memory]:
        keys, values = (self.dropout(table(ids) * self.scale + positions) for table in (self.keys, self.values))
        return [hop.memory(keys, values) for hop in self.hops]

    def forward(
        self, states: States, slots: list[Memory], allowed: Allowed | None, steps: Int[Tensor, " query"]
    ) -> States:
        """Each hop's query holds what the hops before it read."""
        articles = len(slots[0][0])
        queries, steps = states.view(articles, -1, states.shape[-1]), steps.repeat(len(states) // articles)
        for norm, hop, memory in zip(self.norms, self.hops, slots, strict=True):
            queries = queries + self.dropout(hop(norm(queries), memory, allowed, steps)[0])
        return queries.view_as(states)


class Direction(Heads):
    """Reads co-attention's affinity matrix in one direction. It is given its scores, so it has no queries or keys."""

    def __init__(self, width: int, heads: int, dropout: float, design: Design) -> None:
        super().__init__(heads, dropout, None, design)
        self.value, self.output = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, affinity: Scores, attended: States, allowed: Allowed | None) -> States:
        return self._attend(affinity, self._split(self.value(attended)), allowed, None)[0]


class CoAttention(nn.Module):
    """As in Xiong et al. (2016), the query reads the article, and the article reads the query with what that found."""

    def __init__(self, width: int, heads: int, dropout: float, to_article: Design, to_query: Design) -> None:
        super().__init__()
        self.heads, self.dropout = heads, Dropout(dropout)
        self.article_norm, self.query_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.article, self.query = nn.Linear(width, width), nn.Linear(width, width)
        self.score = to_query.score(width, heads)
        self.to_article = Direction(width, heads, dropout, to_article)
        self.to_query = Direction(width, heads, dropout, to_query)

    def forward(self, states: States, query: States, allowed: Allowed | None, query_allowed: Allowed) -> States:
        article, query = self.article_norm(states), self.query_norm(query)
        affinity = self.score(
            split_heads(self.article(article), self.heads), split_heads(self.query(query), self.heads)
        )
        query = query + self.dropout(self.to_article(affinity.mT, article, allowed))
        return states + self.dropout(self.to_query(affinity, query, query_allowed))
