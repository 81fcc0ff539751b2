"""Whether a head looks at the very token that is being written, where the article has it (after Wu et al. 2024)."""

from typing import TYPE_CHECKING

from headwise.metrics.declaration import Column, Metric

if TYPE_CHECKING:
    from torch import Tensor

    from headwise.heads.layer import WordRows

COPY = Column(
    "copy_score",
    "Copy score",
    "Of the summary's tokens that the article has too, the share whose largest weight lies on that token there.",
    has_null=True,
    tested=True,
    grain=0.05,
)


def copy_score(rows: "WordRows") -> "dict[str, Tensor]":
    """The null is the mean score over every order of the summary's tokens. A head that stays on `the` scores that."""
    if (steps := rows.steps) is None:
        return {}
    counted, written = steps.emitted >= 0, steps.whole_summary[steps.whole_summary >= 0]
    attended = steps.key_tokens[steps.weights.argmax(-1)][:, counted]
    return {
        COPY.name: attended == steps.emitted[counted],
        f"{COPY.name}_null": (attended[..., None] == written).float().mean(-1),
    }


METRICS = (Metric(columns=[COPY], of_rows=copy_score, place=8),)
