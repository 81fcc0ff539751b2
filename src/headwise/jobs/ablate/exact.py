"""One article's loss under many ablations. Each starts at its first layer, in a batch of others that start there."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from headwise.heads.edits import Uniform
from headwise.heads.head import Head
from headwise.jobs.ablate.ablation import Ablation
from headwise.jobs.sharing import chunked
from headwise.models.head_outputs import (
    Layer,
    Means,
    Outputs,
    changing,
    chosen_in,
    head_counts,
    layer_of,
    mixers_of,
    with_heads_replaced,
)
from headwise.models.reuse import ForcedPass
from headwise.models.summarizer import Forced, NextTokens, Summarizer
from headwise.text.words import Text

# What one batch may hold: copies of the article, positions in its first edited layer, and log-probabilities.
MOST_COPIES, MOST_POSITIONS, MOST_LOG_PROBS = 16, 2048, 1 << 24


class _SeenEnoughError(Exception):
    """Ends a pass."""


class AblationPass:
    """`outputs` are the intact model's, by layer and call. If it is `differentiable`, so is `loss` by them."""

    def __init__(self, summarizer: Summarizer, article: Text, summary: Forced, differentiable: bool = False) -> None:
        self.summarizer, self.mixers, self._counts = summarizer, mixers_of(summarizer), head_counts(summarizer)
        self.outputs: dict[Layer, list[Outputs]] = {layer: [] for layer in self.mixers}

        def keep(layer: Layer, own: Outputs) -> Outputs:
            self.outputs[layer].append(own.requires_grad_() if differentiable else own)
            return own

        with changing(self.mixers, keep):
            self._forced = ForcedPass(summarizer, [article], [summary], differentiable=differentiable)
        intact = summarizer.free_steps(self._forced.unedited)
        self._steps, self._targets = intact.targets.shape[1], intact.targets[..., None]
        self._intact = intact.log_probs.detach().clamp_min(torch.finfo(intact.log_probs.dtype).min)
        self._probabilities = self._intact.exp()
        self.loss = -intact.log_probs.gather(2, self._targets).mean()
        self.uniform_outputs = cache(self._uniform_outputs)

    def mean_outputs(self) -> list[Float[np.ndarray, " values"]]:
        """Each layer's, over its positions."""
        return [torch.cat(calls, 1).detach().float().mean((0, 1)).cpu().numpy() for calls in self.outputs.values()]

    @torch.no_grad()
    def effects(self, ablations: Sequence[Ablation], means: Means | None = None) -> Float[np.ndarray, "ablation 2"]:
        """The rise in loss, and the KL divergence from the intact model, both in nats per token."""
        found, together = dict[Ablation, Tensor](), defaultdict[Layer, list[Ablation]](list)
        for ablation in dict.fromkeys(ablations):
            if self._changes_outputs_alone(ablation):
                first = min(map(layer_of, ablation.heads), key=lambda layer: self._forced.starts[self.mixers[layer]])
                together[first].append(ablation)
            else:
                found[ablation] = self._measured(self._forced(ablation.edits()))[0]
        for layer, group in together.items():
            fitting = MOST_POSITIONS // self.outputs[layer][0].shape[1], MOST_LOG_PROBS // self._intact.numel()
            for batch in chunked(group, max(1, min(MOST_COPIES, *fitting))):
                found |= zip(batch, self._measured(self._batched(batch, means or {})), strict=True)
        return torch.stack([found[each] for each in ablations]).cpu().double().numpy()

    def _changes_outputs_alone(self, ablation: Ablation) -> bool:
        """And by what is known beforehand: a uniform layer's output depends on the edits before it."""
        if ablation.mode != "uniform" or not self.mixers:
            return bool(self.mixers)
        copies = self.summarizer.copy_head in ablation.heads and ablation.path != "context"
        return not copies and len(set(map(layer_of, ablation.heads))) == 1

    def _batched(self, ablations: Sequence[Ablation], means: Means) -> NextTokens:
        replacements = defaultdict[Layer, list[tuple[Tensor, Tensor]]](list)
        for mode, layer in dict.fromkeys((each.mode, layer_of(head)) for each in ablations for head in each.heads):
            sets = (each.heads if each.mode == mode else () for each in ablations)
            other = self.uniform_outputs(layer) if mode == "uniform" else means[layer] if mode == "mean" else _ZERO
            replacements[layer].append((chosen_in(layer, sets, self._counts[layer[0]]), other))

        def replace(layer: Layer, own: Outputs) -> Outputs:
            for chosen, other in replacements[layer]:
                own = with_heads_replaced(own, chosen, other)
            return own

        with changing(mixers := {layer: self.mixers[layer] for layer in replacements}, replace):
            return self._forced.again(set(mixers.values()), len(ablations))

    @torch.no_grad()
    def _uniform_outputs(self, layer: Layer) -> Outputs:
        """A recurrent decoder's are the same at every step, so the first call is enough."""
        seen = []

        def stop(_: Layer, own: Outputs) -> Outputs:
            seen.append(own)
            raise _SeenEnoughError

        with changing({layer: self.mixers[layer]}, stop), suppress(_SeenEnoughError):
            self._forced({Head(*layer, head): Uniform() for head in range(self._counts[layer[0]])})
        return seen[0]

    def _measured(self, forced: NextTokens) -> Float[Tensor, "copy 2"]:
        edited = forced.log_probs[:, -self._steps :]
        falls = edited.clamp_min(torch.finfo(edited.dtype).min).neg_().add_(self._intact)
        rise = falls.gather(2, self._targets.expand(len(falls), -1, -1)).mean((1, 2))
        divergence = falls.flatten(1) @ self._probabilities.flatten() / self._steps
        return torch.stack([rise, divergence.clamp_min(0)], 1)


_ZERO = torch.zeros(())
