"""What a pass computes besides attention: embeddings, encoder states and values. It works for any model with Parts."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from headwise.errors import HeadwiseError
from headwise.heads.recorded import ArticleAttention, PieceAttention
from headwise.models.summarizer import AttentionParts, Parts, Summarizer
from headwise.text.words import Text

WordStates = Float[Tensor, "word width"]


@dataclass(frozen=True)
class Probed:
    reading: ArticleAttention
    norm_weighted: ArticleAttention | None
    inputs: WordStates | None  # the words' embeddings, without positions
    states: Sequence[WordStates]  # after each encoder layer


def parts_of(summarizer: Summarizer, purpose: str) -> Parts:
    if (parts := summarizer.parts()) is None:
        raise HeadwiseError(f"{purpose} needs the model's inner parts, and {summarizer.name} does not name them.")
    return parts


@contextmanager
def first_outputs(modules: Sequence[nn.Module]) -> Iterator[dict[nn.Module, Tensor]]:
    """What each module gave the first time that the block called it."""
    seen: dict[nn.Module, Tensor] = {}

    def keep(module: nn.Module, args: Any, output: Any) -> None:
        if module not in seen:
            seen[module] = (output[0] if isinstance(output, tuple) else output).clone()

    with ExitStack() as hooks:
        for module in modules:
            hooks.enter_context(module.register_forward_hook(keep))
        yield seen


@torch.inference_mode()
def probe(summarizer: Summarizer, article: Text, summary: str, norm_weighted: bool = False) -> Probed:
    """One teacher-forced pass."""
    parts = parts_of(summarizer, "Norm-weighted attention") if norm_weighted else summarizer.parts()
    if parts is None:
        return Probed(next(summarizer.attend([article], [summary])), None, None, [])
    values = [layer.values for layers in parts.attention.values() for layer in layers] if norm_weighted else []
    with first_outputs([parts.embedding, *parts.encoder_layers, *values]) as seen:
        pieces = summarizer.read(article, summary)
    by_word = partial(_mean_per_word, summarizer.source_links(pieces.article).average_rows)
    return Probed(
        pieces.by_words(),
        _norm_weighted(pieces, parts, seen).by_words() if norm_weighted else None,
        by_word(seen[parts.embedding]),
        [by_word(seen[layer]) for layer in parts.encoder_layers],
    )


def _mean_per_word(average_rows: Any, states: Float[Tensor, "1 piece width"]) -> WordStates:
    return average_rows(states.float().cpu())[0]


def _norm_weighted(pieces: PieceAttention, parts: Parts, seen: dict[nn.Module, Tensor]) -> PieceAttention:
    """Each weight times the norm of what its value adds to the layer's output, as a share of its row."""

    def weigh(weights: Tensor, layer: AttentionParts) -> Tensor:
        sized = weights.float() * value_norms(seen[layer.values][0], layer.output, len(weights))[:, None, :]
        total = sized.sum(-1, keepdim=True)
        return torch.where(total > 0, sized / total, weights.float())  # a head that adds nothing has no other view

    layers = {kind: list(map(weigh, found, parts.attention[kind])) for kind, found in pieces.layers.items()}
    return replace(pieces, layers=layers)


def value_norms(
    values: Float[Tensor, "key values"], output: Float[Tensor, "width values"] | None, heads: int
) -> Float[Tensor, "head key"]:
    """The norm of each key's value after its head's slice of the output projection (Kobayashi et al. 2020)."""
    split = values.float().unflatten(-1, (heads, -1)).transpose(0, 1)
    if output is None:
        return split.norm(dim=-1)
    slices = output.float().unflatten(-1, (heads, -1)).transpose(0, 1)
    return ((split @ (slices.mT @ slices)) * split).sum(-1).clamp_min(0).sqrt()
