"""What training asks of attention itself: supervision, and REINFORCE for heads that sample."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from headwise.heads.head import Side
from headwise.models.word.distributions import Weights
from headwise.models.word.multihead import Heads
from headwise.models.word.scores import Scores

Rows = Bool[Tensor, "batch row"]
_NEVER = -1e9  # a log-probability that, unlike -inf, gives 0 when it is multiplied by 0


def guidance_loss(
    scores: Float[Tensor, "batch row key"], guide: Float[Tensor, "batch guide_row key"], real: Rows, match: bool
) -> Float[Tensor, ""]:
    """The mean, over the rows that the guide has something for, of -log(the attention on its words).

    The guide's first row serves all rows. With `match` it has a distribution for each, and the loss is
    KL(guide || attention). The attention is the softmax of the scores whatever the head's own distribution,
    since a sparse one has no gradient where it gives no weight.
    """
    guide = guide[:, : scores.shape[1] if match else 1]
    log_weights = scores.log_softmax(-1).clamp_min(_NEVER)
    if match:
        losses = (torch.xlogy(guide, guide) - guide * log_weights).sum(-1)
    else:
        losses = -log_weights.masked_fill(guide == 0, _NEVER).logsumexp(-1)
    counted = real & (guide > 0).any(-1)
    return (losses * counted).sum() / counted.sum().clamp_min(1)


def reinforce_loss(
    module: Heads, scores: Scores, weights: Weights, regret: Float[Tensor, "batch step"], real: Rows, side: Side
) -> Float[Tensor, ""]:
    """A term whose gradient is REINFORCE's estimate for the summed loss. `regret` is each token's loss less a baseline.

    A row of the summary's side is a decoding step, and answers only for the tokens from its own on.
    """
    chosen = scores.log_softmax(-1).gather(-1, weights.argmax(-1, keepdim=True))[..., 0]
    sampled = [head for head in range(module.heads) if head != module.soft_head]
    answerable = regret.flip(1).cumsum(1).flip(1) if side == "summary" else regret.sum(1, keepdim=True)
    return module.distribution.reinforce * (chosen[:, sampled].sum(1) * answerable * real).sum()
