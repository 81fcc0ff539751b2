"""Hard-concrete gates on heads (Louizos et al. 2018), with which Voita et al. (2019) prune a transformer."""

import math

import torch
from jaxtyping import Float
from torch import Tensor, nn

TEMPERATURE = 2 / 3
LOW, HIGH = -0.1, 1.1  # a gate is stretched to here and clipped, so that it can be exactly 0 or 1
START = 3.0  # the log-odds at which a gate starts: fully open in evaluation


class HeadGates(nn.Module):
    """`spared` is a head whose gate stays open. `speed` multiplies the gates' learning rate."""

    def __init__(self, heads: int, speed: float = 1.0, spared: int | None = None) -> None:
        super().__init__()
        self.shift, self.speed, self.spared = nn.Parameter(torch.zeros(heads)), speed, spared

    def forward(self) -> Float[Tensor, " head"]:
        if not self.training:
            return self.settled()
        return self._clipped((self._log_odds() + torch.rand_like(self.shift).logit(1e-6)) / TEMPERATURE)

    def settled(self) -> Float[Tensor, " head"]:
        """The gates in evaluation."""
        return self._clipped(self._log_odds())

    def expected_open(self) -> Float[Tensor, ""]:
        """The L0 penalty: how many gates a training step leaves above 0, on average."""
        return self._spare((self._log_odds() - TEMPERATURE * math.log(-LOW / HIGH)).sigmoid()).sum()

    def _log_odds(self) -> Float[Tensor, " head"]:
        return START + self.speed * self.shift

    def _clipped(self, logits: Tensor) -> Float[Tensor, " head"]:
        return self._spare((logits.sigmoid() * (HIGH - LOW) + LOW).clamp(0, 1))

    def _spare(self, values: Tensor) -> Float[Tensor, " head"]:
        if self.spared is None:
            return values
        return values.masked_fill(torch.arange(len(values), device=values.device) == self.spared, 1)
