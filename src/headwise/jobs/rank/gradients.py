"""Every head's effect on one article's loss, to first order, from one backward pass.

The effect of replacing a head's output is about the gradient by that output, times the change.
"""

import time
from collections.abc import Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from headwise.jobs.ablate.exact import AblationPass
from headwise.jobs.ablate.means import stored_outputs
from headwise.jobs.sharing import Arrays
from headwise.models.head_outputs import Layer, Means, Outputs, changing, head_counts, mixers_of
from headwise.models.probes import frozen, parts_of
from headwise.models.summarizer import Forced, Summarizer
from headwise.text.words import Text


def measure_gradients(summarizer: Summarizer, article: Text, summary: Forced, uniform: bool = True) -> Arrays:
    """For `estimates`. `seconds_after` is the time of the forward pass after each head, and `forward` in all."""
    counts, reached, started = head_counts(summarizer), dict[Layer, float](), time.perf_counter()

    def note(layer: Layer, own: Outputs) -> Outputs:
        reached.setdefault(layer, time.perf_counter())
        return own

    def by_head(layer: Layer, products: Tensor) -> Tensor:
        return products.sum((0, 1)).unflatten(0, (counts[layer[0]], -1)).sum(1)

    with frozen(parts_of(summarizer, "Ranking").network), torch.enable_grad():
        with changing(mixers_of(summarizer), note):
            run = AblationPass(summarizer, article, summary, differentiable=True)
        ended, calls = time.perf_counter(), [call for layer in run.outputs.values() for call in layer]
        gradients = iter(torch.autograd.grad(run.loss, calls, materialize_grads=True))
    found: dict[str, list[Tensor]] = {"zero": [], "gradient": []} | ({"uniform": []} if uniform else {})
    for layer, outputs in run.outputs.items():
        own = torch.cat(outputs, 1).detach().float()
        gradient = torch.cat([next(gradients) for _ in outputs], 1).float()
        found["zero"].append(-by_head(layer, gradient * own))
        found["gradient"].append(gradient.sum((0, 1)))
        if uniform:
            found["uniform"].append(by_head(layer, gradient * (run.uniform_outputs(layer) - own)))
    after = [ended - reached[head.kind, head.layer] for head in summarizer.heads()]
    arrays = {name: np.concatenate([each.cpu().numpy() for each in layers]) for name, layers in found.items()}
    return arrays | {**stored_outputs(run), "seconds_after": np.array(after), "forward": np.array(ended - started)}


def estimates(
    summarizer: Summarizer, measured: Arrays, modes: Sequence[str], means: Means
) -> Float[np.ndarray, "head mode"]:
    """The mean output is the same at every position, so its product with the gradient can wait until it is known."""
    counts, found = head_counts(summarizer), dict(measured)
    if "mean" in modes:
        gradients = np.split(measured["gradient"], np.cumsum(measured["widths"])[:-1])
        layers = zip(means.items(), gradients, strict=True)
        gains = [(mean.numpy() * gradient).reshape(counts[kind], -1).sum(1) for ((kind, _), mean), gradient in layers]
        found["mean"] = measured["zero"] + np.concatenate(gains)
    return np.stack([found[mode] for mode in modes], 1).astype(float)
