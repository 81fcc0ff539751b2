"""Multi-hop reading of the article as a memory, after Sukhbaatar et al. (2015)."""

from typing import Any

from jaxtyping import Int
from torch import Tensor, nn

from headwise.models.word.base import Ids, WordModelConfig
from headwise.models.word.dropout import Dropout
from headwise.models.word.multihead import Allowed, Memory, MultiHeadAttention, States


class MemoryReader(nn.Module):
    """A slot is one word and its position, without context. Its key and its value come from tables of their own."""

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
