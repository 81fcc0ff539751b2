"""From a head's ablations to whether the model relies on it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from headwise.heads.head import Head
from headwise.jobs.intervene.standing import MIN_ARTICLES, NO, UNDECIDED, YES
from headwise.statistics.effects import ENOUGH_FOR_RARE, Effect, articles_needed, skewed_effect
from headwise.statistics.over_articles import Columns

UNSEEN = 0.5  # nats per token: what a head may be worth in a rare article that a small sample lacks


def loss_effect(rises: Columns) -> Effect:
    return skewed_effect("delta_nll", rises, unseen=UNSEEN)


def loss_columns(rises: Columns, threshold: float) -> Effect:
    """From each unit's rise under each ablation: the effect, and how many units a verdict would take if it is true."""
    effect, units = loss_effect(rises), len(rises)
    large = effect["delta_nll"] >= threshold
    likely = np.maximum(effect["delta_nll"], np.minimum(effect["delta_nll_high"], 0))  # no lucky gain is counted on
    needed = articles_needed(rises, likely - np.where(large, 0, threshold))
    needed = np.maximum(needed, np.maximum(units + 1, np.where(large, MIN_ARTICLES, ENOUGH_FOR_RARE)))
    return {"units": np.full(len(needed), units), **effect, "articles_needed": needed}


def matters(ablation: Mapping[str, Any], threshold: float) -> str:
    """`no` takes evidence too: the whole interval under the threshold, from enough articles to meet a rare effect."""
    if (units := ablation.get("units", ablation["articles"])) < MIN_ARTICLES:
        return UNDECIDED
    if ablation["delta_nll_low"] > 0 and ablation["delta_nll"] >= threshold:
        return YES
    return NO if ablation["delta_nll_high"] < threshold and units >= ENOUGH_FOR_RARE else UNDECIDED


def reliance(row: Mapping[str, Any]) -> float:
    """The rise in loss under the worse of a head's two ablations."""
    return float(max(row["delta_nll_zero"], row["delta_nll_uniform"]))


def _either(answers: Sequence[str]) -> str:
    return YES if YES in answers else UNDECIDED if UNDECIDED in answers else NO


def _needed(undecided: Sequence[Mapping[str, Any]], threshold: float) -> float:
    """One mode is enough for `yes`, and `no` takes both."""
    counts = [row.get("articles_needed", np.nan) for row in undecided]
    large = [count for count, row in zip(counts, undecided, strict=True) if row["delta_nll"] >= threshold]
    return float(np.min(large) if large else np.max(counts))


def verdict_table(ablation: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """One row per head. `relies` is about the head; `relies_on_attention` is about where it attends."""
    rows = []
    for key, modes in ablation.groupby(list(Head._fields), sort=False):
        by_mode = {row["mode"]: row for row in modes.to_dict("records")}
        answers = {mode: matters(row, threshold) for mode, row in by_mode.items()}
        relies = _either(list(answers.values()))
        undecided = [row for mode, row in by_mode.items() if answers[mode] == UNDECIDED]
        rows.append(
            {
                **dict(zip(Head._fields, key, strict=True)),
                **{name: by_mode["zero"][name] for name in ("role", "articles", "units") if name in modes},
                "relies": relies,
                "relies_on_attention": answers["uniform"],
                "articles_needed": _needed(undecided, threshold) if relies == UNDECIDED else np.nan,
                **{
                    f"delta_nll_{mode}{end}": row[f"delta_nll{end}"]
                    for mode, row in by_mode.items()
                    for end in ("", "_low", "_high")
                },
            }
        )
    return pd.DataFrame(rows)
