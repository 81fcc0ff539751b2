"""Previous-token, duplicate-token and induction heads, found on repeated random tokens (Olsson et al. 2022)."""

from typing import TYPE_CHECKING

from headwise.metrics.declaration import Column, Metric

if TYPE_CHECKING:
    from torch import Tensor

LENGTH, SEEDS = 50, (0, 1, 2)
_ON = "On repeated random tokens, the weight on"
PREVIOUS = Column("previous_score", "Previous-token score", f"{_ON} the token before.")
DUPLICATE = Column("duplicate_score", "Duplicate-token score", f"{_ON} the token's first occurrence.")
INDUCTION = Column("induction_score", "Induction score", f"{_ON} the token after its first occurrence.")


def repeat_scores(attention: "Tensor") -> "dict[str, Tensor]":
    """`attention` is [head, query, key] on a start token, some tokens, and the same again. The second half counts."""
    length = attention.shape[1] // 2
    back = {PREVIOUS.name: 1, DUPLICATE.name: length, INDUCTION.name: length - 1}
    return {name: attention.diagonal(-steps, 1, 2)[:, -length:].float().mean(-1) for name, steps in back.items()}


METRICS = (Metric(columns=[PREVIOUS, DUPLICATE, INDUCTION], of_repeats=repeat_scores, place=9),)
