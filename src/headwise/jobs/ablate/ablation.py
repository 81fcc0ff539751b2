"""What can be ablated: a head, one job of the copy head, all heads of a role, and random heads to hold against them."""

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

MODES = {"zero": Zero, "uniform": Uniform}


@dataclass(frozen=True)
class Ablation:
    """Copying needs a distribution, so `zero` never reaches it. `uniform` does, unless `path` is `context`."""

    heads: tuple[Head, ...]
    mode: str
    path: Literal["context", "copying"] | None = None

    def edits(self) -> dict[Head, HeadEdit]:
        edit = MODES[self.mode]()
        return dict.fromkeys(self.heads, edit if self.path is None else OnePath(edit, self.path == "copying"))


def of_each_head(heads: Sequence[Head]) -> list[Ablation]:
    return [Ablation((head,), mode) for head in heads for mode in MODES]


def of_copy_head(head: Head) -> list[Ablation]:
    return [*(Ablation((head,), mode, "context") for mode in MODES), Ablation((head,), "uniform", "copying")]


def random_sets(
    held: Sequence[Head], heads: Sequence[Head], draws: int, random: np.random.Generator
) -> list[list[Head]]:
    """Different sets of as many other heads, kind for kind. There are fewer, or none, if too few heads are left."""
    wanted = {kind: sum(head.kind == kind for head in held) for kind in dict.fromkeys(head.kind for head in held)}
    others = {kind: [head for head in heads if head.kind == kind and head not in held] for kind in wanted}
    if any(len(others[kind]) < count for kind, count in wanted.items()):
        return []
    drawn = (
        tuple(
            others[kind][n]
            for kind, count in wanted.items()
            for n in sorted(random.permutation(len(others[kind]))[:count])
        )
        for _ in range(20 * draws)
    )
    return list(map(list, dict.fromkeys(drawn)))[:draws]


def loss_per_token(forced: NextTokens) -> float:
    return -float(forced.target_log_probs().double().mean())


@torch.no_grad()
def loss_rises(forced: ForcedPass, edits: Sequence[Mapping[Head, HeadEdit]]) -> list[float]:
    free_steps = forced.summarizer.free_steps
    before = loss_per_token(free_steps(forced.unedited))
    return [loss_per_token(free_steps(forced(each))) - before for each in edits]
