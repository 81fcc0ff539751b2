"""What can be ablated: a head, one job of the copy head, all heads of a role, and random heads to hold against them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from headwise.heads.edits import HeadEdit, Uniform, Zero
from headwise.heads.head import Head
from headwise.jobs.ablate.edits import OnePath
from headwise.models.reuse import ForcedPass
from headwise.models.summarizer import NextTokens

MODES = {"zero": Zero, "uniform": Uniform}  # those that edit the attention weights. `mean` replaces the output.


@dataclass(frozen=True)
class Ablation:
    """Copying needs a distribution, so only `uniform` reaches it, unless `path` is `context`."""

    heads: tuple[Head, ...]
    mode: str
    path: Literal["context", "copying"] | None = None

    def edits(self) -> dict[Head, HeadEdit]:
        edit = MODES[self.mode]()
        return dict.fromkeys(self.heads, edit if self.path is None else OnePath(edit, self.path == "copying"))


def of_each_head(heads: Sequence[Head], modes: Sequence[str] = tuple(MODES)) -> list[Ablation]:
    return [Ablation((head,), mode) for head in heads for mode in modes]


def of_copy_head(head: Head) -> list[Ablation]:
    return [*(Ablation((head,), mode, "context") for mode in MODES), Ablation((head,), "uniform", "copying")]


def random_sets(
    held: Sequence[Head],
    heads: Sequence[Head],
    draws: int,
    random: np.random.Generator,
    *,
    alike: str | None = None,
) -> list[list[Head]]:
    """Different sets of as many heads, kind for kind. There are fewer, or none, if too few heads are left.

    With `alike`, they match `held` in that, "kind" or "layer", and may share heads with it. Otherwise they share none.
    """

    def place(head: Head) -> tuple[object, ...]:
        return (head.kind, head.layer) if alike == "layer" else (head.kind,)

    wanted = Counter(map(place, held))
    pools = {key: [head for head in heads if place(head) == key and (alike or head not in held)] for key in wanted}
    if any(len(pools[key]) < count for key, count in wanted.items()):
        return []
    found: dict[frozenset[Head], list[Head]] = {}
    for _ in range(20 * draws):
        picks = {key: sorted(random.permutation(len(pools[key]))[:count]) for key, count in wanted.items()}
        if set(drawn := [pools[key][n] for key in picks for n in picks[key]]) != set(held):
            found[frozenset(drawn)] = drawn
        if len(found) == draws:
            break
    return list(found.values())


def control_sets(
    held: Sequence[Head], heads: Sequence[Head], draws: int, random: np.random.Generator
) -> tuple[str, list[list[Head]]]:
    """What the sets have alike with `held`, and the sets: from the same layers, if those give enough.

    They are drawn from all heads, those of `held` too. Were these left out, any set that happened to hold the one head
    that matters most would beat all of its controls.
    """
    if len(sets := random_sets(held, heads, draws, random, alike="layer")) == draws:
        return "layer", sets
    return "kind", random_sets(held, heads, draws, random, alike="kind")


def loss_per_token(forced: NextTokens) -> float:
    return -float(forced.target_log_probs().double().mean())


@torch.no_grad()
def loss_rises(forced: ForcedPass, edits: Sequence[Mapping[Head, HeadEdit]]) -> list[float]:
    free_steps = forced.summarizer.free_steps
    before = loss_per_token(free_steps(forced.unedited))
    return [loss_per_token(free_steps(forced(each))) - before for each in edits]
