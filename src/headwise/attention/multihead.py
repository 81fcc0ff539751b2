"""Multi-head attention that can be recorded and edited, and runs fused when it is neither."""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn import functional

from headwise.attention.dropout import Dropout
from headwise.attention.edits import HeadEdit, Site, apply_edits

States = Float[Tensor, "batch position width"]
PerHead = Float[Tensor, "batch head position head_width"]
Weights = Float[Tensor, "batch head query key"]
Memory = tuple[PerHead, PerHead]


class MultiHeadAttention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float, copy_head: int | None = None) -> None:
        super().__init__()
        self.heads, self.dropout, self.copy_head = heads, Dropout(dropout), copy_head
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))
        self.edits: dict[int, HeadEdit] = {}
        self.recorder: list[Weights] | None = None

    def memory(self, states: States) -> Memory:
        """The keys and values of some states. Decoding computes them once and keeps them."""
        return self._split(self.key(states)), self._split(self.value(states))

    def forward(
        self,
        states: States,
        memory: Memory,
        allowed: Bool[Tensor, "#batch 1 #query key"] | None = None,
        steps: Int[Tensor, " query"] | None = None,
    ) -> tuple[States, Float[Tensor, "batch query key"] | None]:
        """The attention's output, and the copy head's weights if this module has it."""
        queries, (keys, values) = self._split(self.query(states)), memory
        dropout = self.dropout.p if self.training else 0.0
        copying = None
        # The CPU's fused kernel has no dropout, and torch's fallback is slower than this.
        if self.edits or self.recorder is not None or (dropout and states.is_cpu):
            learned = _weights(queries, keys, allowed)
            mask = torch.ones_like(learned[:, :1], dtype=torch.bool) if allowed is None else allowed
            site = Site(mask[:, 0].expand_as(learned[:, 0]), steps)
            weights = apply_edits(learned, self.edits, site)
            if self.recorder is not None:
                self.recorder.append(weights)
            if self.copy_head is not None:
                copying, edit = learned[:, self.copy_head], self.edits.get(self.copy_head)
                if edit and edit.reaches_copying:
                    copying = weights[:, self.copy_head] if edit.reaches_context else edit(copying, site)
            context = self.dropout(weights).to(values.dtype) @ values
        else:
            context = functional.scaled_dot_product_attention(queries, keys, values, allowed, dropout)
            if self.copy_head is not None:
                one = slice(self.copy_head, self.copy_head + 1)
                copying = _weights(queries[:, one], keys[:, one], allowed)[:, 0]
        return self.output(context.transpose(1, 2).flatten(2)), copying

    def _split(self, states: States) -> PerHead:
        return states.unflatten(-1, (self.heads, -1)).transpose(1, 2)


def _weights(queries: PerHead, keys: PerHead, allowed: Tensor | None) -> Weights:
    scores = ((queries * queries.shape[-1] ** -0.5) @ keys.transpose(-1, -2)).float()
    return (scores if allowed is None else scores.masked_fill(~allowed, -torch.inf)).softmax(-1)
