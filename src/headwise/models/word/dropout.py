"""Dropout that is cheap on a CPU, where torch spends a seventh of a step on drawing masks and keeps them as floats."""

import numpy as np
import torch
from torch import Tensor, nn

LEVELS = 1 << 16  # a mask takes 16 random bits an element, which rounds the rate to a multiple of 1 / LEVELS


class Dropout(nn.Dropout):
    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and self.p and values.is_cpu) or torch.compiler.is_compiling():
            return super().forward(values)
        # Seeded from torch's generator, so that seeds and resumed checkpoints govern it as they do torch's own.
        source = np.random.SFC64(int(torch.randint(1 << 62, ())))
        draws = (values.numel() + 3) // 4  # each has 64 bits, which serve four elements
        bits = source.random_raw(draws).view(np.uint16)[: values.numel()]
        dropped = min(round(self.p * LEVELS), LEVELS - 1)
        kept = torch.from_numpy((bits >= dropped).view(np.uint8)).view(values.shape)
        return (values * kept).mul_(LEVELS / (LEVELS - dropped))
