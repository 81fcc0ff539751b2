"""The head edits that an attack makes: one reads a head's weights, and one puts others in their place."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from headwise.errors import HeadwiseError
from headwise.heads.edits import HeadEdit, HeadWeights, Site

StepWeights = Float[Tensor, "step key"]


class Listen(HeadEdit):
    """Changes nothing, and keeps the weights of the first article."""

    on_article = True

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

    on_article = True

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
