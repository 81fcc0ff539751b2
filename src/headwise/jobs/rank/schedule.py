"""Where the time for exact ablations goes: in rounds, each to the heads that are still undecided."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from headwise.jobs.intervene.standing import MIN_ARTICLES, UNDECIDED
from headwise.jobs.rank.evidence import Counts, Evidence

TOP = 20  # heads that are checked first, however small their estimates
SCOUTING = 2  # articles on which every head is ablated, to find those that the gradient misses
ROUND = 1 / 3  # the most of the time that one round takes, so that the next can learn from it


@dataclass
class Costs:
    """In seconds for one article."""

    ablation: Float[np.ndarray, " head"]
    intact: float

    def of(self, before: Counts, after: Counts) -> float:
        more = after > before
        articles = after[more].max() - before[more].min() if more.any() else 0
        return float(self.ablation @ (after - before).sum(1) + self.intact * articles)


def check_within(evidence: Evidence, costs: Costs, seconds: float, measure: Callable[[Counts], float]) -> float:
    """`measure` brings the evidence up to so many articles, and gives the time that it took. Returns the total."""
    spent = foreseen = 0.0
    while True:
        pace = spent / foreseen if foreseen else 1
        before, after = evidence.counts, next_round(evidence, costs, ROUND * seconds / pace, (seconds - spent) / pace)
        if (after == before).all():
            return spent
        foreseen += costs.of(before, after)
        spent += measure(after)


def next_round(evidence: Evidence, costs: Costs, usual: float, left: float) -> Counts:
    """A head that costs more than the `usual` time of a round gets one to itself."""
    before = evidence.counts
    after, scouting = before.copy(), np.zeros_like(before)
    scouting[:, 0] = SCOUTING
    if not before.any() and evidence.looks[0] > SCOUTING and costs.of(before, scouting) <= usual:
        return scouting
    for head, wanted, _ in next_steps(evidence, costs):
        alone, after[head] = (after == before).all(), wanted
        if costs.of(before, after) > (left if alone else min(usual, left)):
            after[head] = before[head]
    return after


def next_steps(evidence: Evidence, costs: Costs) -> list[tuple[int, np.ndarray, float]]:
    """Each undecided head, its next counts, and the time that a verdict would take: infinite on too few articles.

    First come the heads that seem to matter, largest first. Then those that can be ruled out, cheapest first.
    """
    table, counts, looks, steps = evidence.table(), evidence.counts, np.array(evidence.looks), []
    table["effect"] = table["delta_nll"].fillna(table["estimate"])
    effects, undecided, relies, needed = (
        column.to_numpy().reshape(counts.shape)
        for column in (table["effect"], table["matters"] == UNDECIDED, table["relies"], table["articles_needed"])
    )
    order = np.argsort(-effects.max(1), kind="stable")
    for place, head in enumerate(order.tolist()):
        own, modes = counts[head], undecided[head] & (counts[head] < looks[-1])
        if relies[head, 0] != UNDECIDED or not modes.any():
            continue
        large, checked = effects[head].max() >= evidence.threshold, own.min() >= min(MIN_ARTICLES, looks[-1])
        enough = looks[looks >= needed[head, 0]][:1]
        strongest = np.arange(len(own)) == np.where(modes, effects[head], -np.inf).argmax()
        seconds = (enough - own)[strongest if large else modes].sum() * costs.ablation[head] if len(enough) else np.inf
        following = looks[np.searchsorted(looks, own, "right").clip(max=len(looks) - 1)]
        priority: tuple[int, float]
        if (large and (len(enough) or not checked)) or (place < TOP and not checked):
            priority, modes = (0, place), strongest if checked else modes  # one mode is enough to show reliance
        elif len(enough):
            priority, following = (1, seconds), np.maximum(following, enough)
        else:
            priority = (2 + checked, place)
        steps.append((priority, head, np.where(modes, following, own), float(seconds)))
    return [step[1:] for step in sorted(steps, key=lambda step: step[:2])]


def likely_settled(evidence: Evidence, costs: Costs, seconds: float) -> int:
    """How many heads would get a verdict in this time, if their estimates were right."""
    steps, before, spent, settled = next_steps(evidence, costs), evidence.counts, 0.0, 0
    for place, (head, wanted, needed) in enumerate(steps):
        first = (wanted - before[head]).sum() * costs.ablation[head]
        spent += max(first, needed) if np.isfinite(needed) else first * (place < TOP)
        settled += bool(np.isfinite(needed) and spent <= seconds)
    return settled
