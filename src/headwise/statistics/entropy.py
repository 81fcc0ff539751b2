"""Entropy and the Jensen–Shannon divergence of attention rows, in nats along the last axis. Both are differentiable."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


def negative_entropy(rows: "Tensor") -> "Tensor":
    """The sum of w log w. The clamp makes the one copy that the rest works in."""
    return rows.clamp_min(1e-30).log_().mul_(rows).sum(-1)


def jensen_shannon(first: "Tensor", second: "Tensor") -> "Tensor":
    """0 for equal distributions, and ln 2 for disjoint ones."""
    divergence = (negative_entropy(first) + negative_entropy(second)) / 2 - negative_entropy((first + second) / 2)
    return divergence.clamp_min(0)
