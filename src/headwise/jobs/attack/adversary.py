"""Adversarial attention: as far as possible from the learned one, while the top output probabilities stay within ε.

All steps are optimised in one teacher-forced pass, so each step is judged with the earlier steps' edits in force.
Staying within ε does not prove that a search finds the same summary. Only running the search does.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, repeat

import torch
from jaxtyping import Float, Int
from torch import Tensor

from headwise.heads.head import Head
from headwise.jobs.attack.edits import Listen, Replay, StepWeights
from headwise.models.reuse import ForcedPass
from headwise.models.summarizer import Forced, NextTokens, Summarizer
from headwise.statistics.entropy import jensen_shannon

Attention = Mapping[Head, StepWeights]
PerStep = Float[Tensor, " step"]

LEARNING_RATE, RETRY_RATE = 0.5, 0.35
MARGIN = 0.7  # the optimiser aims this far inside ε, so that little is left to mend
REPAIRS = 25  # tries at drawing back single steps that break ε, and then as many at drawing back all
FAVOUR = 3.0  # the cost of each nat that a token of the summary loses, against 1 for a nat of divergence
SETBACK = 1.0  # the nats that a rival summary should lose against the summary
UNMOVED = 0.01  # a step whose divergence is under this share of ε has its learned attention


def replayed(attention: Attention, tokens: Int[Tensor, " step"] | None = None) -> dict[Head, Replay]:
    return {head: Replay(weights, tokens) for head, weights in attention.items()}


class Adversary:
    """Attacks some heads together, on the one article and summary of `forced`. ε binds the `top` likeliest tokens."""

    def __init__(self, forced: ForcedPass, heads: Sequence[Head], top: int, seed: int) -> None:
        self.forced, self.random = forced, torch.Generator().manual_seed(seed)
        self.rivals: list[Forced] = []
        listeners = {head: Listen() for head in heads}
        with torch.no_grad():
            forced(listeners)
        self.learned = {head: listener.weights for head, listener in listeners.items()}
        self.tokens = forced.unedited.targets[0]
        self.probabilities = forced.unedited.log_probs[0].exp()
        self.top = self.probabilities.topk(min(top, self.probabilities.shape[-1])).indices

    def divergence(self, attention: Attention) -> PerStep:
        return torch.stack([jensen_shannon(rows, self.learned[head]) for head, rows in attention.items()]).mean(0)

    def edits(self, attention: Attention) -> dict[Head, Replay]:
        """For the hypothesis that follows the summary. Others keep their own attention from where they part from it."""
        return replayed(attention, self.tokens)

    def unmoved_steps(self, attention: Attention, epsilon: float) -> int:
        return int((self.divergence(attention) < UNMOVED * epsilon).sum())

    def change(self, attention: Attention) -> PerStep:
        """The most that a probability moves, among the tokens that were in the top or now are."""
        return self._change(self.forced(self.edits(attention)))

    def _change(self, forced: NextTokens) -> PerStep:
        log_probs = forced.log_probs[0]
        tokens = torch.cat([self.top, log_probs.detach().topk(self.top.shape[1]).indices], 1)
        return (log_probs.gather(1, tokens).exp() - self.probabilities.gather(1, tokens)).abs().amax(1)

    def baselines(self) -> dict[str, Attention]:
        """`permuted` is drawn anew at each call. `learned` is a control, which must leave the search as it was."""

        def permuted(rows: StepWeights) -> StepWeights:
            return rows.gather(1, torch.rand(rows.shape, generator=self.random).argsort(1).to(rows.device))

        return {
            "uniform": {head: torch.full_like(rows, 1 / rows.shape[1]) for head, rows in self.learned.items()},
            "permuted": {head: permuted(rows) for head, rows in self.learned.items()},
            "learned": self.learned,
        }

    def attack(self, epsilon: float, iterations: int) -> Iterator[Attention]:
        """Ever new adversaries whose change is within ε at every step. Each goes on from the one before.

        Between two, add to `rivals` the summary that the search preferred. It shares the summary's first steps,
        so an edit that the summary does not feel can still lift the rival past it.
        """
        furthest = {
            head: torch.zeros_like(rows).scatter_(1, rows.argmin(1, keepdim=True), 1.0)
            for head, rows in self.learned.items()
        }
        with torch.no_grad():
            unconstrained = self.change(furthest)
        if unconstrained.max() <= epsilon:
            yield furthest
        mixture = _Mixture(self.learned, (epsilon / unconstrained).sqrt().clamp(0.02, 0.5), self.random)
        rivals: list[ForcedPass] = []
        rate = LEARNING_RATE
        for rounds in chain([iterations], repeat(math.ceil(iterations / 3))):
            with _frozen(self.forced.summarizer), torch.enable_grad():
                self._optimise(mixture, epsilon, rounds, rate, rivals)
            with torch.no_grad():
                found = self._within(mixture(), epsilon)
            yield found
            newest = [ForcedPass(self.forced.summarizer, self.forced.articles, [text]) for text in self.rivals[-1:]]
            rivals, rate = [*rivals[-1:], *newest], RETRY_RATE

    def _optimise(
        self, mixture: "_Mixture", epsilon: float, iterations: int, rate: float, rivals: Sequence[ForcedPass]
    ) -> None:
        """Each step's penalty grows while it breaks ε, and fades while it does not. It ends in small moves.

        After `iterations` it drops the rivals, and takes up to as many again to get within ε.
        """
        optimizer, unedited = torch.optim.Adam(mixture.parameters, betas=(0.7, 0.9)), self.forced.unedited
        for iteration in range(2 * iterations):
            optimizer.param_groups[0]["lr"] = rate * min(1.0, max(0.15, 1.5 * (1 - iteration / iterations)))
            optimizer.zero_grad()
            attention = mixture()
            forced = self.forced(edits := self.edits(attention))
            change = self._change(forced)
            if iteration >= iterations and change.max() <= epsilon:
                return
            excess = (change / (MARGIN * epsilon)).clamp_min(1).log()
            loss = (mixture.penalty * excess - self.divergence(attention)).sum()
            gained = forced.target_log_probs() - unedited.target_log_probs()
            loss = loss + FAVOUR * (-gained).relu().sum()
            for rival in rivals if iteration < iterations else ():
                lifted = rival(edits).target_log_probs() - rival.unedited.target_log_probs()
                loss = loss + FAVOUR * (lifted.sum() - gained.sum() + SETBACK).relu()
            loss.backward()
            optimizer.step()
            mixture.penalty = (mixture.penalty * torch.where(excess > 0, 1.25, 0.9)).clamp(0.01, 10)

    def _within(self, attention: Attention, epsilon: float) -> Attention:
        """Draw the steps that break ε back toward the learned attention, until none does."""
        kept = torch.ones_like(self.probabilities[:, 0])
        for attempt in range(2 * REPAIRS):
            drawn = {head: self.learned[head].lerp(rows, kept[:, None]) for head, rows in attention.items()}
            change = self.change(drawn)
            if not (broken := change > epsilon).any():
                return drawn
            if attempt >= REPAIRS:  # step by step does not settle, so all go back together
                kept = kept / 2
                continue
            kept = torch.where(broken, kept * (0.9 * epsilon / change).clamp_min(0.3), kept)
            if (stubborn := broken & (kept < 0.2)).any():  # the fault lies with what earlier steps left in the cache
                kept[: int(stubborn.nonzero()[0])] *= 0.75
        return self.learned


class _Mixture:
    """At each step, the learned attention mixed with a free one: always a distribution over the article's pieces."""

    def __init__(self, learned: Attention, share: PerStep, random: torch.Generator) -> None:
        self.learned, self.penalty = learned, torch.full_like(share, 0.1)
        self.free = {  # logits, which start low where the learned attention is high
            head: (torch.randn(rows.shape, generator=random).to(rows) - 3 * (rows > rows.mean())).requires_grad_()
            for head, rows in learned.items()
        }
        self.shares = {head: share.logit()[:, None].requires_grad_() for head in learned}
        self.parameters = [*self.free.values(), *self.shares.values()]

    def __call__(self) -> Attention:
        return {
            head: rows.lerp(self.free[head].softmax(1), self.shares[head].sigmoid())
            for head, rows in self.learned.items()
        }


@contextmanager
def _frozen(summarizer: Summarizer) -> Iterator[None]:
    parts = summarizer.parts()
    weights = [weight for weight in (parts.network.parameters() if parts else ()) if weight.requires_grad]
    try:
        for weight in weights:
            weight.requires_grad_(False)
        yield
    finally:
        for weight in weights:
            weight.requires_grad_(True)
