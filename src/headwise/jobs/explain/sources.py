"""Which words of the article a summary word drew on.

For each head and each token of the article: how fast the word's log-probability would fall if the head attended less
to that token at the word's own steps. The falls are summed, so heads count as far as they matter for the word.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from headwise.heads.alignment import Alignment
from headwise.heads.head import Head
from headwise.heads.layer import LayerAttention
from headwise.heads.recorded import ForcedTexts
from headwise.jobs.explain.effects import WordGradients, WordPass
from headwise.models.probes import first_outputs, parts_of

PerKey = Float[Tensor, "head step key"]


@dataclass(frozen=True)
class Reading:
    """What one layer's heads read at the steps that write one word."""

    word: int
    first_head: Head
    links: Alignment  # from the keys to the article's words
    weights: PerKey
    effects: Float[Tensor, "head step 1"]  # the gradient by each head's output, times that output
    gains: PerKey | None  # the same gradient times each key's value. None if the output is not the values' mixture.

    def by_word(self, per_key: PerKey) -> Float[np.ndarray, "head word"]:
        """Summed over the steps."""
        return self.links.sum_columns(per_key.sum(1, keepdim=True))[:, 0].cpu().numpy()


def score_gradients(reading: Reading) -> PerKey:
    """The positive part of the gradient by each attention score. Without values, a head's effect is shared by weight.

    Hard and sparse heads may put all their weight on one key. That has no gradient, and gets the whole effect.
    """
    weights, gains, effects = reading.weights, reading.gains, reading.effects
    if gains is None:
        return weights * effects.relu()
    mean = (weights * gains).sum(-1, keepdim=True)
    return torch.where(weights == 1, effects, weights * (gains - mean)).relu()


def read_layers(run: WordPass, gradients: Mapping[int, WordGradients], hear: Callable[[Reading], None]) -> ForcedTexts:
    """One recorded pass, which shows `hear` each of these words in each layer that reads the article."""
    parts = parts_of(run.summarizer, "An explanation").attention

    def listen(layer: LayerAttention) -> None:
        if layer.kind.region != ("summary", "article"):
            return
        name, heads = (layer.kind.name, layer.number), layer.kind.heads
        source, outputs = parts[name[0]][name[1]].values, run.outputs(name).unflatten(-1, (heads, -1))
        values = seen.pop(source)[0].flatten(1).float().unflatten(-1, (heads, -1)) if source in seen else None
        if values is not None and not _are_mixed(layer.rows(torch.arange(1))[:, 0].float(), values, outputs[0]):
            values = None
        for word, found in gradients.items():
            weights = layer.rows(steps := run.steps_of(word)).float()
            gradient = found.at_own_steps[name].to(outputs.device).unflatten(-1, (heads, -1))
            effects = (gradient * outputs[steps]).sum(-1).T[..., None]
            gains = None if values is None else torch.einsum("shw,khw->hsk", gradient, values)
            hear(Reading(word, Head(*name, 0), layer.links.keys["article"], weights, effects, gains))

    readers = (parts[kind.name] for kind in run.summarizer.kinds if kind.region == ("summary", "article"))
    with first_outputs([layer.values for layers in readers for layer in layers if layer.values is not None]) as seen:
        return run.summarizer.record(run.article, run.forced, listen)


def _are_mixed(weights: Float[Tensor, "head key"], values: Float[Tensor, "key head width"], output: Tensor) -> bool:
    """Learned gates and sinks make a head's output other than that. The tolerance is for half precision."""
    mixed = torch.einsum("hk,khw->hw", weights, values)
    return mixed.shape == output.shape and bool((mixed - output).norm() <= 0.05 * output.norm())


@dataclass(frozen=True)
class Sources:
    scores: Float[np.ndarray, "word article_word"]
    method: str  # for run.json
    read_by: Int[np.ndarray, "word article_word"]  # the head that gives the most of a score, or -1
    attended: Int[np.ndarray, "word head"]  # the article's word that a head weighs most, or -1
    attention: Float[np.ndarray, "word head"]  # that weight
    copied: Float[np.ndarray, " word"] | None = None  # the share of its probability that a copy head gave

    def shares(self) -> Float[np.ndarray, "word article_word"]:
        total = self.scores.sum(1, keepdims=True)
        return np.divide(self.scores, total, out=np.zeros_like(self.scores), where=total > 0)


def trace(run: WordPass, gradients: Mapping[int, WordGradients]) -> Sources:
    """For the words that have gradients."""
    heads, copy_head = {head: n for n, head in enumerate(run.summarizer.heads())}, run.summarizer.copy_head
    scores, copying = np.zeros((2, len(run.summary), len(run.article)))
    attended, attention = np.full((len(scores), len(heads)), -1), np.full((len(scores), len(heads)), np.nan)
    methods, read_by, most = set(), np.full(scores.shape, -1), np.zeros(scores.shape)

    def hear(reading: Reading) -> None:
        methods.add("shared_effect" if reading.gains is None else "score_gradient")
        by_head, word = reading.by_word(score_gradients(reading)), reading.word
        scores[word] += by_head.sum(0)
        read_by[word] = np.where(
            by_head.max(0) > most[word], heads[reading.first_head] + by_head.argmax(0), read_by[word]
        )
        most[word] = np.maximum(most[word], by_head.max(0))
        weights = reading.by_word(reading.weights) / reading.weights.shape[1]
        own = slice(heads[reading.first_head], heads[reading.first_head] + len(weights))
        attended[word, own] = np.where(weights.any(1), weights.argmax(1), -1)
        attention[word, own] = weights.max(1)
        if copy_head and copy_head[:2] == reading.first_head[:2]:
            copying[word] = weights[copy_head.head]

    gate = read_layers(run, gradients, hear).copy_gate
    method = " ".join(sorted(methods))
    if gate is None or copy_head is None:
        return Sources(scores, method, read_by, attended, attention)
    written, read = (np.array([word.lower() for word in text.words]) for text in (run.summary, run.article))
    copied = (written[:, None] == read) * copying * (gate / np.exp(run.word_log_probs))[:, None]
    read_by[copied > most] = heads[copy_head]
    return Sources(scores + copied, method, read_by, attended, attention, copied.sum(1).clip(max=1))


def by_embeddings(run: WordPass, word: int) -> Float[np.ndarray, " article_word"]:
    """A model without heads has only its input to ask."""
    links = run.summarizer.source_links(run.article)
    return links.sum_columns(run.embedding_gradients(word)[None, None])[0, 0].numpy()
