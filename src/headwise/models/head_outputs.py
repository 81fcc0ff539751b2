"""Each head's output, its context vector, as the layer's mixer is given it: [batch, position, heads × width]."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import cast

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from headwise.errors import HeadwiseError
from headwise.heads.head import Head
from headwise.models.summarizer import Summarizer

Layer = tuple[str, int]  # a kind, and a number
Outputs = Float[Tensor, "batch position values"]
Means = Mapping[Layer, Float[Tensor, " values"]]


def layer_of(head: Head) -> Layer:
    return head.kind, head.layer


def mixers_of(summarizer: Summarizer) -> dict[Layer, nn.Module]:
    """In the order of `heads()`. Empty unless every layer has one."""
    if (parts := summarizer.parts()) is None:
        return {}
    found = {
        (kind.name, number): layer.mixer
        for kind in summarizer.kinds
        for number, layer in enumerate(parts.attention[kind.name])
    }
    return {layer: mixer for layer, mixer in found.items() if mixer is not None and None not in found.values()}


def check_mixers(summarizer: Summarizer, purpose: str) -> None:
    if not summarizer.kinds:
        raise HeadwiseError(f"{summarizer.name} has no heads to do that with.")
    if not mixers_of(summarizer):
        raise HeadwiseError(
            f"{purpose} needs each head's output apart, and {summarizer.name} does not keep them apart. "
            "`headwise ablate` can still zero its heads, or make them uniform."
        )


def head_counts(summarizer: Summarizer) -> dict[str, int]:
    return {kind.name: kind.heads for kind in summarizer.kinds}


@contextmanager
def changing(mixers: Mapping[Layer, nn.Module], change: Callable[[Layer, Outputs], Outputs]) -> Iterator[None]:
    def hook(layer: Layer, _: nn.Module, arguments: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return change(layer, arguments[0]), *arguments[1:]

    with ExitStack() as hooks:
        for layer, mixer in mixers.items():
            hooks.enter_context(mixer.register_forward_pre_hook(partial(hook, layer)))
        yield


def with_heads_replaced(own: Outputs, chosen: Bool[Tensor, "#batch head"], other: Tensor) -> Outputs:
    """`other` broadcasts to the outputs' shape."""
    columns = chosen.to(own.device).repeat_interleave(own.shape[-1] // chosen.shape[1], 1)
    return torch.where(columns[:, None], other.to(own), own)


def chosen_in(layer: Layer, sets: Iterable[Collection[Head]], count: int) -> Bool[Tensor, "set head"]:
    return torch.tensor([[Head(*layer, head) in heads for head in range(count)] for heads in sets])


@contextmanager
def at_their_means(summarizer: Summarizer, heads: Collection[Head], means: Means) -> Iterator[None]:
    """These heads give their mean output, whatever they read."""
    mixers, counts = mixers_of(summarizer), head_counts(summarizer)
    chosen = {layer: chosen_in(layer, [heads], counts[layer[0]]) for layer in map(layer_of, heads)}
    with changing(
        {layer: mixers[layer] for layer in chosen},
        lambda layer, own: with_heads_replaced(own, chosen[layer], means[layer]),
    ):
        yield


def _mixing_weights(mixer: nn.Module) -> Float[Tensor, "width values"] | None:
    """A view that can be written to. None for a mixer that is more than a matrix, as under an adapter."""
    if type(mixer) not in (nn.Linear, Conv1D) or (weight := cast(Tensor, mixer.weight).detach()).is_meta:
        return None
    return weight.T if type(mixer) is Conv1D else weight


def output_columns(summarizer: Summarizer, heads: Iterable[Head]) -> list[Float[Tensor, "width values"]]:
    """For each head, the weights through which its output reaches its layer's."""
    weights = {layer: _mixing_weights(mixer) for layer, mixer in mixers_of(summarizer).items()}
    counts, columns = head_counts(summarizer), []
    for head in heads:
        if (weight := weights[layer_of(head)]) is None:
            raise HeadwiseError(
                f"The output weights of {summarizer.name} are no plain matrices in memory. "
                "Load it from its folder, which merges an adapter, onto one device."
            )
        columns.append(weight.unflatten(1, (counts[head.kind], -1))[:, head.head])
    return columns


def without_output(summarizer: Summarizer) -> frozenset[Head]:
    """The heads whose output weights are all 0, as `headwise prune` leaves them."""
    counts, found = head_counts(summarizer), set[Head]()
    for (kind, number), mixer in mixers_of(summarizer).items():
        if (weight := _mixing_weights(mixer)) is not None:
            used = weight.any(0).unflatten(0, (counts[kind], -1)).any(1).tolist()
            found |= {Head(kind, number, head) for head in range(counts[kind]) if not used[head]}
    return frozenset(found)


@contextmanager
def zeroed(summarizer: Summarizer, heads: Iterable[Head]) -> Iterator[None]:
    """Set these heads' output weights to 0 for the length of the block, so that they can be saved so."""
    columns = output_columns(summarizer, heads)
    before = [each.clone() for each in columns]
    try:
        for each in columns:
            each.zero_()
        yield
    finally:
        for each, own in zip(columns, before, strict=True):
            each.copy_(own)
