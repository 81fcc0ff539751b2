"""How far each summary word's log-probability falls without each head: from gradients, and by exact ablation.

A head is silenced at every step of the summary, so one ablation measures all the words, and one backward pass all the
heads. The article is read once. Only encoder heads change that reading, and they cost several times all the others.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from headwise.heads.head import Head
from headwise.jobs.ablate.exact import MOST_COPIES, MOST_LOG_PROBS, MOST_POSITIONS
from headwise.jobs.sharing import chunked
from headwise.models.head_outputs import (
    Layer,
    Outputs,
    changing,
    chosen_in,
    head_counts,
    layer_of,
    mixers_of,
    with_heads_replaced,
)
from headwise.models.probes import frozen, parts_of
from headwise.models.reuse import ForcedPass
from headwise.models.steps import summary_steps
from headwise.models.summarizer import Forced, NextTokens, Summarizer
from headwise.models.summary import Summary
from headwise.text.words import Text, split_words


def writing_kinds(summarizer: Summarizer) -> set[str]:
    """The kinds whose heads act at the summary's steps. The others read the article beforehand."""
    return {kind.name for kind in summarizer.kinds if kind.queries == "summary"}


@dataclass(frozen=True)
class WordGradients:
    estimates: Float[np.ndarray, " head"]  # in the order of `heads()`, and missing for those left out
    at_own_steps: Mapping[Layer, Float[Tensor, "step values"]]  # by the outputs of the layers that read the article


class WordPass:
    """One forced pass, kept for many backward passes and ablations. `encoder`: its heads may be asked about too."""

    def __init__(self, summarizer: Summarizer, article: Text, summary: Forced, encoder: bool = False) -> None:
        self.summarizer, self.article, self.forced = summarizer, article, summary
        self.summary = split_words(Summary.of(summary).text)
        self._mixers, self._counts = mixers_of(summarizer), head_counts(summarizer)
        self._writing = writing_kinds(summarizer)
        self._readers = {kind.name for kind in summarizer.kinds if kind.region == ("summary", "article")}
        self._outputs: dict[Layer, list[Outputs]] = {
            layer: [] for layer in self._mixers if encoder or layer[0] in self._writing
        }
        self._states: Tensor | None = None  # what the logits are made from, if that is all
        self._embedded: Tensor | None = None  # the article's pieces, in a model without heads
        intact = self._run()
        self.log_probs: Float[Tensor, "step token"] = intact.log_probs[0].detach()
        self.targets: Int[Tensor, " step"] = intact.targets[0]
        self._of_targets = intact.target_log_probs()
        self.steps = summary_steps(summarizer, article, self.summary, self.targets.tolist())
        self._writes = torch.zeros(len(self.summary), len(self.targets))  # 1 where a step writes part of a word
        self._writes[self.steps.links.word, self.steps.links.piece] = 1

    def _run(self) -> NextTokens:
        def keep(layer: Layer, own: Outputs) -> Outputs:
            self._outputs[layer].append(own.requires_grad_())
            return own

        def keep_states(_: nn.Module, arguments: tuple[Tensor, ...]) -> None:
            self._states = arguments[0]

        def keep_embedded(_: nn.Module, arguments: Any, output: Tensor) -> None:
            if self._embedded is None:
                self._embedded = output.requires_grad_()

        summarizer, parts = self.summarizer, parts_of(self.summarizer, "An explanation")
        self._after_prompt = summarizer.summary_pass(self.article, self.forced) if self._mixers else None
        with frozen(parts.network), torch.enable_grad(), ExitStack() as hooks:
            hooks.enter_context(changing({layer: self._mixers[layer] for layer in self._outputs}, keep))
            if (last := parts.network.get_output_embeddings()) is not None:  # type: ignore[operator]
                hooks.enter_context(last.register_forward_pre_hook(keep_states))
            if not self._mixers:
                hooks.enter_context(parts.embedding.register_forward_hook(keep_embedded))
            if self._after_prompt:
                return self._after_prompt()
            self._pass = ForcedPass(summarizer, [self.article], [self.forced], differentiable=True)
            return self._pass.unedited

    def steps_of(self, word: int) -> Int[Tensor, " step"]:
        return self.steps.links.piece[self.steps.links.word == word]

    def by_word(self, log_probs: Float[Tensor, "*copy step"]) -> Float[np.ndarray, "*copy word"]:
        """The sum over each word's tokens. It is missing for a word that the tokenizer drops."""
        sums = log_probs.detach().cpu().double().nan_to_num(neginf=-1e30) @ self._writes.double().T
        return sums.masked_fill(~self._writes.any(1), torch.nan).numpy()

    @cached_property
    def word_log_probs(self) -> Float[np.ndarray, " word"]:
        return self.by_word(self._of_targets)

    @cached_property
    def _through_vocabulary(self) -> Tensor:
        """A step's logits depend on its own state alone, so one pass back through them serves every word."""
        assert self._states is not None
        ones = torch.ones_like(self._of_targets)
        return torch.autograd.grad(self._of_targets, self._states, ones, retain_graph=True)[0]

    def _backward(self, word: int, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        start, seed = self._of_targets, self._writes[word].to(self._of_targets)
        if self._states is not None:
            start, own = self._states, torch.zeros_like(self._states)
            own[0, -len(seed) :] = seed[:, None]
            seed = own * self._through_vocabulary
        return torch.autograd.grad(start, inputs, seed, retain_graph=True, materialize_grads=True)

    def gradients(self, word: int, encoder: bool = False) -> WordGradients:
        """The estimate is the gradient of the word's log-probability by a gate on the head's output."""
        layers = [layer for layer in self._outputs if encoder or layer[0] in self._writing]
        found = iter(self._backward(word, [call for layer in layers for call in self._outputs[layer]]))
        estimates = {layer: np.full(self._counts[layer[0]], np.nan) for layer in self._mixers}
        at_own_steps, steps = {}, self.steps_of(word)
        for layer in layers:
            gradient = self._gated(layer, [next(found) for _ in self._outputs[layer]])
            estimates[layer] = self.by_head(layer, (gradient * self.outputs(layer)).sum(0)).cpu().numpy()
            if layer[0] in self._readers:
                at_own_steps[layer] = gradient[steps].cpu()
        return WordGradients(np.concatenate(list(estimates.values())).astype(float), at_own_steps)

    def outputs(self, layer: Layer) -> Float[Tensor, "position values"]:
        return self._gated(layer, self._outputs[layer])

    def by_head(self, layer: Layer, products: Float[Tensor, "*row values"]) -> Float[Tensor, "*row head"]:
        return products.unflatten(-1, (self._counts[layer[0]], -1)).sum(-1)

    def _gated(self, layer: Layer, calls: Sequence[Tensor]) -> Float[Tensor, "position values"]:
        """The positions that an ablation reaches. A recurrent decoder has a call for each."""
        whole = (calls[0] if len(calls) == 1 else torch.cat(list(calls), 1))[0].detach().float()
        return whole[-len(self.targets) :] if layer[0] in self._writing else whole

    def embedding_gradients(self, word: int) -> Float[Tensor, " piece"]:
        """For a model without heads: the size of the gradient by each piece of its input, from the article's first."""
        assert self._embedded is not None
        sizes = self._backward(word, [self._embedded])[0][0].float().norm(dim=-1)
        return sizes[self.summarizer.article_start(self.article) :].cpu()

    @torch.no_grad()
    def ablated(self, heads: Sequence[Head]) -> Float[np.ndarray, "head word"]:
        """The exact fall. Neighbours in `heads` that share a layer go in one batch, which starts at that layer."""
        found = []
        for layer, group in groupby(heads, layer_of):
            fitting = MOST_POSITIONS // self._outputs[layer][0].shape[1], MOST_LOG_PROBS // self.log_probs.numel()
            size = 1 if self._after_prompt else max(1, min(MOST_COPIES, *fitting))
            found += [self._without(layer, batch) for batch in chunked(list(group), size)]
        return self.word_log_probs - self.by_word(torch.cat(found))

    def _without(self, layer: Layer, heads: Sequence[Head]) -> Float[Tensor, "head step"]:
        chosen = chosen_in(layer, ([head] for head in heads), self._counts[layer[0]])

        def silence(_: Layer, own: Outputs) -> Outputs:
            silenced = with_heads_replaced(own, chosen, torch.zeros(()))
            if layer[0] in self._writing:  # a decoder-only model without a cache reads its prompt in the same pass
                silenced[:, : -len(self.targets)] = own[:, : -len(self.targets)]
            return silenced

        with changing({layer: self._mixers[layer]}, silence):
            forced = self._after_prompt() if self._after_prompt else self._pass.again({self._mixers[layer]}, len(heads))
        return forced.target_log_probs().view(len(heads), -1)
