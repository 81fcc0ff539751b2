"""How much each word of an article matters to a summary, by two measures that do not look at attention."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from headwise.jobs.ablate.ablation import loss_per_token
from headwise.models.probes import parts_of
from headwise.models.summarizer import Forced, NextTokens, Summarizer
from headwise.text.words import Text


def gradient_times_input(summarizer: Summarizer, article: Text, summary: Forced) -> Float[np.ndarray, " word"]:
    """|embedding · the gradient of the summary's log-probability|, with a word's pieces summed before the sign goes."""
    parts, embedded = parts_of(summarizer, "Importance"), dict[nn.Module, Tensor]()

    def detach(module: nn.Module, args: Any, output: Tensor) -> Tensor | None:
        """Only a table's first call embeds the article."""
        return None if module in embedded else embedded.setdefault(module, output.detach().requires_grad_())

    with ExitStack() as hooks, torch.enable_grad():
        for module in (parts.embedding, *parts.other_embeddings):
            hooks.enter_context(module.register_forward_hook(detach))
        forced = summarizer.free_steps(summarizer.log_probs([article], [summary]))
        total, inputs = forced.target_log_probs().sum(), list(embedded.values())
        gradients = torch.autograd.grad(total, inputs, materialize_grads=True)
    products = [(gradient * each.detach())[0].sum(-1) for gradient, each in zip(gradients, inputs, strict=True)]
    per_piece, links = torch.stack(products).sum(0).float().cpu(), summarizer.source_links(article)
    per_piece = per_piece[summarizer.article_start(article) :]
    return torch.zeros(len(article)).index_add_(0, links.word, per_piece[links.piece] * links.share).abs().numpy()


@torch.no_grad()
def leave_one_out(
    summarizer: Summarizer, article: Text, summary: Forced, words: Sequence[int]
) -> Float[np.ndarray, " chosen"]:
    """How far the summary's loss moves when each of these words is deleted. Infinite if it can no longer be written."""

    def unknown(forced: NextTokens) -> int:
        return 0 if forced.unknown is None else int((forced.targets == forced.unknown).sum())

    def given(text: Text) -> NextTokens:
        return summarizer.free_steps(summarizer.log_probs([text], [summary]))

    whole, shorter = given(article), (given(without_word(article, word)) for word in words)
    return np.array(
        [
            np.inf if unknown(each) > unknown(whole) else abs(loss_per_token(each) - loss_per_token(whole))
            for each in shorter
        ]
    )


def without_word(text: Text, word: int) -> Text:
    """Its neighbours stay separate words, with one gap between them."""
    (start, end), before, after = text.offsets[word], text.offsets[:word], text.offsets[word + 1 :]
    if not after:
        return text.first(word)
    left, right = text.text[before[-1][1] if before else 0 : start], text.text[end : after[0][0]]
    head = text.text[: start - len(left)] + ((right or left or " ") if before else "")
    shift = len(head) - after[0][0]
    offsets = (*before, *((first + shift, last + shift) for first, last in after))
    return replace(text, text=head + text.text[after[0][0] :], offsets=offsets)
