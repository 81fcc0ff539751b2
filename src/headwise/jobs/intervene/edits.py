"""The head edits that the interventions make."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from headwise.errors import HeadwiseError
from headwise.heads.edits import HeadEdit, HeadWeights, Site

StepWeights = Float[Tensor, "step key"]


class OnePath(HeadEdit):
    """An edit that reaches only a copy head's context vector, or only its copying."""

    def __init__(self, edit: HeadEdit, copying: bool) -> None:
        self.edit, self.reaches_context, self.reaches_copying = edit, not copying, copying

    def __call__(self, weights: HeadWeights, site: Site) -> HeadWeights:
        return self.edit(weights, site)


class Listen(HeadEdit):
    """Changes nothing, and keeps the weights of the first article."""

    def __init__(self) -> None:
        self._rows: list[StepWeights] = []

    @property
    def weights(self) -> StepWeights:
        return torch.cat(self._rows)

    def __call__(self, weights: HeadWeights, site: Site) -> HeadWeights:
        self._rows.append(weights[0].detach().float())  # a recurrent decoder calls once per step
        return weights


class Replay(HeadEdit):
    """One article's attention for each decoding step, given to every hypothesis. Later steps keep their own."""

    def __init__(self, weights: StepWeights) -> None:
        self.weights = weights

    def __call__(self, weights: HeadWeights, site: Site) -> HeadWeights:
        assert site.steps is not None
        steps, keys = self.weights.shape
        if not (site.allowed.sum(-1) == keys).all():
            raise HeadwiseError(
                f"This attention was made for an article of {keys} pieces. Replay it on that one alone."
            )
        rows = functional.pad(self.weights.to(weights), (0, weights.shape[-1] - keys))[site.steps.clamp_max(steps - 1)]
        return torch.where((site.steps < steps)[:, None], rows, weights)


class Steer(HeadEdit):
    """Move the share `strength` of each row onto one article's chosen keys, in the order that the head prefers them."""

    def __init__(self, chosen: Float[Tensor, " key"], strength: float) -> None:
        if not 0 <= strength <= 1:
            raise HeadwiseError(f"strength is a share of the attention, from 0 to 1; found {strength}.")
        self.chosen, self.strength = chosen, strength

    def __call__(self, weights: HeadWeights, site: Site) -> HeadWeights:
        chosen = functional.pad(self.chosen, (0, weights.shape[-1] - len(self.chosen))).to(weights.device)
        target = (weights.float() + 1e-30) * chosen * site.allowed  # evenly, where the head gives them all nothing
        return weights.lerp((target / target.sum(-1, keepdim=True)).to(weights.dtype), self.strength)
