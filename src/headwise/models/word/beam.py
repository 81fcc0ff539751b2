"""Batched beam search over any cached decoder."""

from dataclasses import dataclass
from typing import Protocol

import torch
from jaxtyping import Float, Int
from torch import Tensor

from headwise.models.word.penalties import block_repeats, coverage_penalty, length_penalty


class CachedDecoder(Protocol):
    def step(
        self, tokens: Int[Tensor, "article beam"]
    ) -> tuple[Float[Tensor, "article beam token"], Float[Tensor, "article beam source"]]:
        """Next-token log-probabilities, and the attention that the coverage penalty counts."""

    def select(self, articles: Int[Tensor, " kept"], parents: Int[Tensor, "kept beam"]) -> None:
        """Go on with these articles, each new hypothesis continuing its parent's cache."""


@dataclass(frozen=True, kw_only=True)
class Search:
    """Lengths count tokens before the end token."""

    beams: int
    min_length: int
    max_length: int
    length_penalty: float
    coverage_penalty: float
    block_ngrams: int
    end: int
    exempt: tuple[int, ...] = ()  # an n-gram with one of these tokens may repeat


def beam_search(decoder: CachedDecoder, start: Int[Tensor, " article"], search: Search) -> list[list[int]]:
    """The best finished hypothesis of each article.

    Hypotheses are ranked at every step as in OpenNMT-py: (log-probability - coverage penalty) / length penalty.
    An article leaves the batch once its top hypothesis has ended.
    """
    results: list[list[int]] = [[] for _ in start]
    best = torch.full(start.shape, -torch.inf, device=start.device)
    alive = torch.arange(len(start), device=start.device)  # the article in each row of the batch
    tokens, history = start[:, None], start.new_empty(len(start), 1, 0)
    totals, coverage = best.new_zeros(len(start), 1), best.new_zeros(len(start), 1, 1)
    for step in range(search.max_length + 1):
        log_probs, attention = decoder.step(tokens)
        _forbid(log_probs, history, search)
        coverage = coverage + attention
        scores, totals, tokens, parents = _best_continuations(log_probs, totals, coverage, step + 1, search)
        rows = torch.arange(len(alive), device=start.device)[:, None]
        history, coverage = history[rows, parents], coverage[rows, parents]

        ended = tokens == search.end
        ending_score, ending_beam = scores.masked_fill(~ended, -torch.inf).max(1)
        for row in (ending_score > best).nonzero()[:, 0].tolist():
            results[int(alive[row])] = history[row, ending_beam[row]].tolist()
        best = torch.maximum(best, ending_score)

        kept = (~ended[:, 0]).nonzero()[:, 0]
        if not len(kept):
            break
        totals = totals.masked_fill(ended, -torch.inf)[kept]
        history = torch.cat([history, tokens[..., None]], -1)[kept]
        alive, best, tokens, coverage = alive[kept], best[kept], tokens[kept], coverage[kept]
        decoder.select(kept, parents[kept])
    return results


def _forbid(log_probs: Tensor, history: Tensor, search: Search) -> None:
    length = history.shape[-1]
    if length == search.max_length:
        log_probs[..., : search.end] = log_probs[..., search.end + 1 :] = -torch.inf
        return
    if length < search.min_length:
        log_probs[..., search.end] = -torch.inf
    block_repeats(log_probs, history, search.block_ngrams, history.new_tensor(search.exempt))


def _best_continuations(
    log_probs: Tensor, totals: Tensor, coverage: Tensor, length: int, search: Search
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Scores, total log-probabilities, tokens and parents. A parent's penalties are the same for all its children."""
    width = min(search.beams, log_probs.shape[-1])
    top, tokens = log_probs.topk(width)
    totals = totals[..., None] + top
    scores = totals - coverage_penalty(coverage, search.coverage_penalty)[..., None]
    scores = scores.flatten(1) / length_penalty(length, search.length_penalty)
    scores, picks = scores.topk(min(search.beams, scores.shape[1]))
    return scores, totals.flatten(1).gather(1, picks), tokens.flatten(1).gather(1, picks), picks // width
