"""What beam search adds to a hypothesis's probability, and what it forbids."""

import torch
from jaxtyping import Float, Int
from torch import Tensor


def length_penalty(length: int, alpha: float) -> float:
    """The divisor of Wu et al. (2016)."""
    return float(((5 + length) / 6) ** alpha)


def coverage_penalty(coverage: Float[Tensor, "*beam source"], beta: float) -> Float[Tensor, "*beam"]:
    """The summary penalty of Gehrmann et al. (2018): the attention that words have received beyond 1."""
    return beta * (coverage - 1).clamp_min(0).sum(-1)


def block_repeats(
    log_probs: Float[Tensor, "article beam token"],
    history: Int[Tensor, "article beam step"],
    size: int,
    exempt: Int[Tensor, " token"],
) -> None:
    """Forbid, in place, each token that would repeat an n-gram. An n-gram with an exempt token may recur."""
    if not 0 < size <= history.shape[-1]:
        return
    grams = history.unfold(-1, size, 1)
    tail = history[..., None, history.shape[-1] - size + 1 :]
    repeats = (grams[..., :-1] == tail).all(-1) & ~torch.isin(grams, exempt).any(-1)
    log_probs.scatter_add_(-1, grams[..., -1], torch.where(repeats, -torch.inf, 0.0).to(log_probs.dtype))
