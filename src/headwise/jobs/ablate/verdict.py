"""From a head's ablations to whether the model relies on it."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

import numpy as np
import pandas as pd

from headwise.config.interventions import Mode
from headwise.heads.head import Head
from headwise.jobs.intervene.standing import MIN_ARTICLES, NO, UNDECIDED, YES
from headwise.statistics.effects import ENOUGH_FOR_RARE, Effect, articles_needed, skewed_effect
from headwise.statistics.over_articles import Columns, standard_deviation

UNSEEN = 0.5  # nats per token: what a head may be worth in a rare article that a small sample lacks


def loss_effect(rises: Columns) -> Effect:
    return skewed_effect("delta_nll", rises, unseen=UNSEEN)


def loss_columns(rises: Columns, threshold: float) -> Effect:
    """From each unit's rise under each ablation: the effect, and how many units a verdict would take if it is true."""
    effect, units = loss_effect(rises), len(rises)
    needed = np.maximum(units + 1, articles_for_verdict(effect, standard_deviation(rises), threshold, rises.shape[1]))
    return {"units": np.full(len(needed), units), **effect, "articles_needed": needed}


def articles_for_verdict(effect: Effect, spread: np.ndarray, threshold: float, family: int) -> np.ndarray:
    large = effect["delta_nll"] >= threshold
    likely = np.maximum(effect["delta_nll"], np.fmin(effect["delta_nll_high"], 0))  # no lucky gain is counted on
    needed = articles_needed(spread, likely - np.where(large, 0, threshold), family)
    return np.maximum(needed, np.where(large, MIN_ARTICLES, ENOUGH_FOR_RARE))


def matters(ablation: Mapping[str, Any], threshold: float) -> str:
    """`no` takes evidence too: the whole interval under the threshold, from enough articles to meet a rare effect."""
    if (units := ablation.get("units", ablation["articles"])) < MIN_ARTICLES:
        return UNDECIDED
    if ablation["delta_nll_low"] > 0 and ablation["delta_nll"] >= threshold:
        return YES
    return NO if ablation["delta_nll_high"] < threshold and units >= ENOUGH_FOR_RARE else UNDECIDED


def reliance(row: Mapping[str, Any]) -> float:
    """The rise in loss under the worst of a head's ablations."""
    return float(np.nanmax([row.get(f"delta_nll_{mode}", np.nan) for mode in get_args(Mode)]))


def relies_on(answers: Mapping[str, str]) -> str:
    """From whether each mode matters. A uniform head still has an output, so that mode alone cannot say `no`."""
    if YES in answers.values():
        return YES
    return UNDECIDED if UNDECIDED in answers.values() or list(answers) == ["uniform"] else NO


def articles_for_head(undecided: Sequence[Mapping[str, Any]], threshold: float) -> float:
    """One mode is enough for `yes`, and `no` takes all."""
    counts = [row.get("articles_needed", np.nan) for row in undecided]
    large = [count for count, row in zip(counts, undecided, strict=True) if row["delta_nll"] >= threshold]
    return float(np.min(large) if large else np.max(counts) if counts else np.nan)


def verdict_table(ablation: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """One row per head. `relies` is about the head; `relies_on_attention` is about where it attends."""
    rows = []
    for key, modes in ablation.groupby(list(Head._fields), sort=False):
        by_mode = {row["mode"]: row for row in modes.to_dict("records")}
        answers = {mode: matters(row, threshold) for mode, row in by_mode.items()}
        relies = relies_on(answers)
        undecided = [row for mode, row in by_mode.items() if answers[mode] == UNDECIDED]
        rows.append(
            {
                **dict(zip(Head._fields, key, strict=True)),
                **{name: modes[name].iloc[0] for name in ("role", "articles", "units") if name in modes},
                "relies": relies,
                "relies_on_attention": answers.get("uniform", UNDECIDED),
                "articles_needed": articles_for_head(undecided, threshold) if relies == UNDECIDED else np.nan,
                **{
                    f"delta_nll_{mode}{end}": by_mode.get(mode, {}).get(f"delta_nll{end}", np.nan)
                    for mode in dict.fromkeys(["zero", "uniform", *by_mode])
                    for end in ("", "_low", "_high")
                },
            }
        )
    return pd.DataFrame(rows)
