"""The head edits that an attack makes: one reads a head's weights, and one puts others in their place."""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn import functional

from headwise.console import say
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


class ListenToAll(Listen):
    """In a decoder-only model it hears every row and column, not only the summary's on the article."""

    on_article = False


class Replay(HeadEdit):
    """One article's attention for each step of a summary. Later steps keep their own.

    It goes to the hypothesis that has written the summary's `tokens` so far, and without them to every hypothesis.
    """

    on_article = True

    def __init__(self, weights: StepWeights, tokens: Int[Tensor, " step"] | None = None) -> None:
        self.weights, self.tokens = weights, tokens

    def __call__(self, weights: HeadWeights, site: Site) -> HeadWeights:
        assert site.steps is not None
        steps, keys = self.weights.shape
        if not (site.allowed.sum(-1) == keys).all():
            raise HeadwiseError(
                f"This attention was made for an article of {keys} pieces. Replay it on that one alone."
            )
        rows = functional.pad(self.weights.to(weights), (0, weights.shape[-1] - keys))[site.steps.clamp_max(steps - 1)]
        return torch.where(((site.steps < steps) & self._follows(site, site.steps))[..., None], rows, weights)

    def _follows(self, site: Site, steps: Int[Tensor, " query"]) -> Bool[Tensor, "#batch query"]:
        if self.tokens is not None and site.written is None:
            say("Warning: this model does not tell its hypotheses apart, so all get the attack's attention.", once=True)
        if self.tokens is None or site.written is None:
            return torch.ones_like(steps, dtype=torch.bool)[None]
        written = site.written[:, : len(self.tokens)]
        shared = (written == self.tokens[: written.shape[1]].to(written.device)).cumprod(1).sum(1)
        return steps <= shared[:, None]
