"""From a head's ablations to whether the model relies on it."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from headwise.heads.head import Head

MIN_ARTICLES = 10
YES, NO, UNDECIDED = "yes", "no", "undecided"


def matters(ablation: Mapping[str, Any], threshold: float) -> str:
    """`no` takes evidence too: the whole interval must lie under the threshold."""
    if ablation["articles"] < MIN_ARTICLES:
        return UNDECIDED
    if ablation["delta_nll_low"] > 0 and ablation["delta_nll"] >= threshold:
        return YES
    return NO if ablation["delta_nll_high"] < threshold else UNDECIDED


def reliance(row: Mapping[str, Any]) -> float:
    """The rise in loss under the worse of a head's two ablations."""
    return float(max(row["delta_nll_zero"], row["delta_nll_uniform"]))


def _either(answers: Sequence[str]) -> str:
    return YES if YES in answers else UNDECIDED if UNDECIDED in answers else NO


def verdict_table(ablation: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """One row per head. `relies` is about the head; `relies_on_attention` is about where it attends."""
    rows = []
    for key, modes in ablation.groupby(list(Head._fields), sort=False):
        by_mode = {row["mode"]: row for row in modes.to_dict("records")}
        answers = {mode: matters(row, threshold) for mode, row in by_mode.items()}
        rows.append(
            {
                **dict(zip(Head._fields, key, strict=True)),
                **{name: by_mode["zero"][name] for name in ("role", "articles")},
                "relies": _either(list(answers.values())),
                "relies_on_attention": answers["uniform"],
                **{
                    f"delta_nll_{mode}{end}": row[f"delta_nll{end}"]
                    for mode, row in by_mode.items()
                    for end in ("", "_low", "_high")
                },
            }
        )
    return pd.DataFrame(rows)
