"""The copy-generator transformer of Baan et al. (2019), after OpenNMT-py's CNN/DailyMail recipe.

Ids at or past `vocab_size` stand for an article's own unknown words: they are read as unknown, and can be copied.
"""

import math
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn import functional
from transformers import PretrainedConfig, PreTrainedModel

from headwise.attention.dropout import Dropout
from headwise.attention.multihead import Memory, MultiHeadAttention, States
from headwise.models.summarizer import IGNORED
from headwise.models.vocabulary import PAD, START, UNKNOWN

CHECKPOINT_FORMAT = 1
COPY_HEAD = 0  # of the last cross-attention layer
TINY = 1e-20

Ids = Int[Tensor, "batch position"]
CopyWeights = Float[Tensor, "article query source"]


class CopyTransformerConfig(PretrainedConfig):
    model_type = "headwise-copy-transformer"

    def __init__(
        self,
        vocab_size: int = 50_005,
        encoder_layers: int = 4,
        decoder_layers: int = 4,
        heads: int = 8,
        width: int = 512,
        feed_forward: int = 2048,
        dropout: float = 0.2,
        label_smoothing: float = 0.0,
        max_words: int = 400,
        format: int = CHECKPOINT_FORMAT,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"is_encoder_decoder": True, "tie_word_embeddings": False, **kwargs})
        self.vocab_size, self.encoder_layers, self.decoder_layers = vocab_size, encoder_layers, decoder_layers
        self.heads, self.width, self.feed_forward = heads, width, feed_forward
        self.dropout, self.label_smoothing = dropout, label_smoothing
        self.max_words, self.format = max_words, format


class FeedForward(nn.Module):
    def __init__(self, config: CopyTransformerConfig) -> None:
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(config.width), Dropout(config.dropout)
        self.expand = nn.Linear(config.width, config.feed_forward)
        self.contract = nn.Linear(config.feed_forward, config.width)

    def forward(self, states: States) -> States:
        hidden = self.expand(self.norm(states).flatten(0, 1)).relu_()  # in place on a matrix, not on a view of one
        return states + self.dropout(self.contract(self.dropout(hidden))).view_as(states)


class EncoderLayer(nn.Module):
    def __init__(self, config: CopyTransformerConfig) -> None:
        super().__init__()
        self.norm, self.dropout = nn.LayerNorm(config.width), Dropout(config.dropout)
        self.attention = MultiHeadAttention(config.width, config.heads, config.dropout)
        self.feed_forward = FeedForward(config)

    def forward(self, states: States, allowed: Tensor | None) -> States:
        normed = self.norm(states)
        attended, _ = self.attention(normed, self.attention.memory(normed), allowed)
        return self.feed_forward(states + self.dropout(attended))


@dataclass
class LayerCache:
    source: Memory  # once per article, however many hypotheses it has
    past: Memory | None = None  # once per hypothesis


@dataclass
class Encoded:
    """Articles as the decoder needs them, and what it has written so far."""

    ids: Ids
    allowed: Bool[Tensor, "article 1 1 source"] | None
    layers: list[LayerCache]
    steps: int = 0


class DecoderLayer(nn.Module):
    def __init__(self, config: CopyTransformerConfig, copy_head: int | None) -> None:
        super().__init__()
        self.self_norm, self.cross_norm = nn.LayerNorm(config.width), nn.LayerNorm(config.width)
        self.self_attention = MultiHeadAttention(config.width, config.heads, config.dropout)
        self.cross_attention = MultiHeadAttention(config.width, config.heads, config.dropout, copy_head)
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


class CopyTransformer(PreTrainedModel):
    config_class = CopyTransformerConfig

    def __init__(self, config: CopyTransformerConfig) -> None:
        super().__init__(config)
        last = config.decoder_layers - 1
        self.embedding, self.dropout = nn.Embedding(config.vocab_size, config.width), Dropout(config.dropout)
        self.encoder: Any = nn.ModuleList(EncoderLayer(config) for _ in range(config.encoder_layers))
        self.decoder: Any = nn.ModuleList(
            DecoderLayer(config, COPY_HEAD if n == last else None) for n in range(last + 1)
        )
        self.encoder_norm, self.decoder_norm = nn.LayerNorm(config.width), nn.LayerNorm(config.width)
        self.generator, self.gate = nn.Linear(config.width, config.vocab_size), nn.Linear(config.width, 1)
        self.post_init()

    def get_input_embeddings(self) -> nn.Embedding:
        return self.embedding

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Linear | nn.Embedding):
            nn.init.xavier_uniform_(module.weight)
        if isinstance(module, nn.LayerNorm):
            nn.init.ones_(module.weight)
        if isinstance(module, nn.Linear | nn.LayerNorm):
            nn.init.zeros_(module.bias)

    def forward(self, input_ids: Ids, labels: Ids, attention_mask: Tensor | None = None) -> dict[str, Tensor]:
        """The mean loss per token. Only the target's probability is gathered: no extended vocabulary is built."""
        encoded = self.encode(input_ids, attention_mask)
        states, copying = self.decode(shift_right(labels), encoded)
        copied = (copying * (input_ids[:, None, :] == labels[..., None])).sum(-1)
        states, copied, labels = states.flatten(0, 1), copied.flatten(), labels.flatten()
        real = labels != IGNORED
        if real.is_cpu:  # skipping padding saves arithmetic, but on a GPU it would wait for the host
            states, copied, labels, real = states[real], copied[real], labels[real], real[real]

        vocabulary = self.generator(states).float().log_softmax(-1)
        known = labels < self.config.vocab_size
        generated = -functional.nll_loss(vocabulary, labels.where(known, IGNORED), reduction="none")
        gate = self.gate(states).float()[:, 0]
        losses = -torch.logaddexp(
            functional.logsigmoid(-gate) + generated.masked_fill(~known, -1e9),
            functional.logsigmoid(gate) + (copied + TINY).log(),
        )
        if self.training and (smoothing := self.config.label_smoothing):
            losses = (1 - smoothing) * losses - smoothing * vocabulary.mean(-1)
        return {"loss": (losses * real).sum() / real.sum()}

    def encode(self, input_ids: Ids, attention_mask: Tensor | None = None) -> Encoded:
        allowed = None if attention_mask is None else attention_mask[:, None, None, :].bool()
        states = self._embed(input_ids, torch.arange(input_ids.shape[1], device=input_ids.device))
        for layer in self.encoder:
            states = layer(states, allowed)
        states = self.encoder_norm(states)
        return Encoded(input_ids, allowed, [LayerCache(layer.cross_attention.memory(states)) for layer in self.decoder])

    def decode(self, ids: Ids, encoded: Encoded) -> tuple[Float[Tensor, "article query width"], CopyWeights]:
        """Read further summary tokens, a whole summary or one step's, and add them to the cache."""
        steps = torch.arange(encoded.steps, encoded.steps + ids.shape[1], device=ids.device)
        encoded.steps += ids.shape[1]
        states = self._embed(ids, steps)
        for layer, cache in zip(self.decoder, encoded.layers, strict=True):
            states, copying = layer(states, cache, encoded.allowed, steps)
        return self.decoder_norm(states).view(len(encoded.ids), -1, states.shape[-1]), copying

    def probabilities(self, states: States, copying: CopyWeights, source: Ids) -> Float[Tensor, "article query token"]:
        """p(w) = (1 - g) * p_vocabulary(w) + g * (the copy head's attention on w), over the extended vocabulary."""
        gate = self.gate(states).float()
        generated = self.generator(states).float().softmax(-1) * (-gate).sigmoid()
        extended = functional.pad(generated, (0, max(0, int(source.max()) + 1 - self.config.vocab_size)))
        return extended.scatter_add_(-1, source[:, None, :].expand_as(copying), copying * gate.sigmoid())

    def _embed(self, ids: Ids, positions: Int[Tensor, " position"]) -> States:
        width = self.config.width
        angles = positions[:, None] * torch.exp(torch.arange(0, width, 2, device=ids.device) * -math.log(1e4) / width)
        waves = torch.stack([angles.sin(), angles.cos()], -1).flatten(1)
        words = self.embedding(ids.where(ids < self.config.vocab_size, UNKNOWN))
        return self.dropout(words * math.sqrt(width) + waves.to(words.dtype))


def shift_right(labels: Ids) -> Ids:
    """The decoder's input: the start token, then each label but the last."""
    return functional.pad(labels.where(labels != IGNORED, PAD)[:, :-1], (1, 0), value=START)
