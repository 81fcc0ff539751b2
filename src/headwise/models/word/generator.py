"""The output layer, from a decoder's states to a logit for each word."""

from torch import Tensor, nn
from torch.nn import functional

ALIGNMENT = 64


class Generator(nn.Linear):
    """A GPU's fast 16-bit products need rows of a multiple of 8 numbers, and the paper's vocabulary has 50,005.

    So in training there, the product is made with some more words, whose logits are then left out.
    """

    def forward(self, states: Tensor) -> Tensor:
        return self.aligned(states) if self.training and not states.is_cpu else super().forward(states)

    def aligned(self, states: Tensor) -> Tensor:
        spare = -self.out_features % ALIGNMENT
        weight, bias = functional.pad(self.weight, (0, 0, 0, spare)), functional.pad(self.bias, (0, spare))
        return functional.linear(states, weight, bias)[..., : self.out_features]
