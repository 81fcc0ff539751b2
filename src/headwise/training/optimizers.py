"""The optimizers, AdamW and Muon, and the schedules of their learning rate."""

from collections import defaultdict
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from headwise.config import Training
from headwise.models.devices import gpu_has_bfloat16

MOMENTUM = 0.95
NEWTON_SCHULZ, ITERATIONS = (3.4445, -4.775, 2.0315), 4
ADAM_SIZE = 0.2  # This is the usual root mean square of AdamW's update, so that one learning rate suits both.


def build_optimizer(model: Any, settings: Training) -> torch.optim.Optimizer:
    """Build the optimizer with a learning rate of 1, which the schedule scales. Biases and norms do not decay."""
    hidden = _hidden_matrices(model) if settings.optimizer == "muon" else []
    taken = set(map(id, hidden))
    others = [weight for weight in model.parameters() if id(weight) not in taken]
    groups = [
        {"params": [weight for weight in others if (weight.ndim > 1) == decays], "weight_decay": decay}
        for decays, decay in ((True, settings.weight_decay), (False, 0.0))
    ]
    adam: Any = {"lr": 1.0, "betas": (0.9, settings.adam_beta2), "eps": 1e-9, "fused": True}
    if settings.optimizer == "muon":
        return Muon([*groups, {"params": hidden, "weight_decay": settings.weight_decay}], **adam)
    return torch.optim.AdamW(groups, **adam)


def _hidden_matrices(model: Any) -> list[Tensor]:
    """List the linear layers' matrices, without the output layer's and those that give a single number."""
    words = model.get_input_embeddings().num_embeddings
    layers = (module for module in model.modules() if isinstance(module, nn.Linear))
    return [layer.weight for layer in layers if layer.out_features not in (1, words)]


class Muon(torch.optim.AdamW):
    """Muon (Jordan et al. 2024) updates the last group of weights, and AdamW the others.

    It takes a matrix's momentum, and evens out its singular values, so that rare directions are learned as quickly as
    common ones. torch's own Muon computes in bfloat16, which most processors only emulate.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        group, by_shape = self.param_groups[-1], defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                by_shape[weight.shape].append(weight)
        for shape, weights in by_shape.items():
            for weight, update in zip(weights, orthogonal(torch.stack(list(map(self._ahead, weights)))), strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(update, alpha=group["lr"] * ADAM_SIZE * max(shape) ** 0.5)
                weight.grad = None  # AdamW then passes over it.
        return super().step(closure)

    def _ahead(self, weight: Any) -> Tensor:
        """Update a matrix's momentum, and give Nesterov's direction."""
        if not (state := self.state[weight]):  # AdamW reads no stored state that lacks a step.
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        return weight.grad.lerp(state["momentum"].lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM).float()


def orthogonal(matrices: Float[Tensor, "matrix row column"]) -> Float[Tensor, "matrix row column"]:
    """Bring each matrix's singular values near 1, by the Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonal(matrices.mT).mT
    first, second, third = NEWTON_SCHULZ
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    if matrices.is_cuda and gpu_has_bfloat16():  # The iteration is rough, so it can use a GPU's fast products.
        matrices = matrices.bfloat16()
    for _ in range(ITERATIONS):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=second, alpha=third), matrices, beta=first)
    return matrices


def learning_rate(step: int, settings: Training, width: int) -> float:
    """Return the rate at a step, counted from 1. The setting is the peak, or under `noam` a factor as in OpenNMT-py."""
    warmup = max(1, settings.warmup_steps)
    if settings.schedule == "noam":
        return float(settings.learning_rate * width**-0.5 * min(step**-0.5, step * warmup**-1.5))
    remaining = (settings.total_steps + 1 - step) / max(1, settings.total_steps + 1 - warmup)
    return settings.learning_rate * max(0.0, min(step / warmup, remaining))
