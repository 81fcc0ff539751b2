"""The head edit that steers."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn import functional

from headwise.errors import HeadwiseError
from headwise.heads.edits import HeadEdit, HeadWeights, Site


class Steer(HeadEdit):
    """Move the share `strength` of each row onto one article's chosen keys, in the order that the head prefers them."""

    on_article = True

    def __init__(self, chosen: Float[Tensor, " key"], strength: float) -> None:
        if not 0 <= strength <= 1:
            raise HeadwiseError(f"strength is a share of the attention, from 0 to 1; found {strength}.")
        self.chosen, self.strength = chosen, strength

    def __call__(self, weights: HeadWeights, site: Site) -> HeadWeights:
        chosen = functional.pad(self.chosen, (0, weights.shape[-1] - len(self.chosen))).to(weights.device)
        target = (weights.float() + 1e-30) * chosen * site.allowed  # evenly, where the head gives them all nothing
        total = target.sum(-1, keepdim=True)  # 0 in a row whose window has none of them, which stays as it is
        return weights.lerp(torch.where(total > 0, target / total, weights).to(weights.dtype), self.strength)
