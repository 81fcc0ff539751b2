"""A timeline's tables, and what its run.json says of its runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from headwise.heads.head import Head
from headwise.jobs.timeline.onsets import role_order, role_table, with_inherited
from headwise.jobs.timeline.sources import Series
from headwise.metrics.roles import FAMILIES, families_of

_TAG_ROLES = ("pos", "entity")
_OF_MODEL = ("architecture", "parameters", "dtype", "prompt", "notes")


@dataclass(frozen=True)
class MeasuredRun:
    series: Series
    heads: Mapping[int, pd.DataFrame]  # by rising step, each with the checkpoint's `loss` in every row
    followed: Sequence[Head]
    model: Mapping[str, Any]  # the last checkpoint's facts

    @property
    def last(self) -> pd.DataFrame:
        return self.heads[max(self.heads)]


def timeline_tables(runs: Mapping[str, MeasuredRun], tagged: bool) -> tuple[dict[str, pd.DataFrame], dict[str, Any]]:
    """`tagged`: whether tag roles could be found."""
    parts = {(name, step): heads for name, run in runs.items() for step, heads in run.heads.items()}
    timeline = pd.concat(parts, names=["run", "step"]).reset_index(["run", "step"]).reset_index(drop=True)
    strengths = timeline.reindex(columns=[*{family.strength for family in FAMILIES.values()}]).notna().any()
    families = [
        name for name, each in FAMILIES.items() if strengths[each.strength] and (tagged or name not in _TAG_ROLES)
    ]
    steps = [
        {"run": name, "step": each.step, "checkpoint": str(each), **_totals(run.heads[each.step], families)}
        for name, run in runs.items()
        for each in run.series.checkpoints
    ]
    curves = pd.concat({name: run.series.curves for name, run in runs.items()}, names=["run"]).reset_index("run")
    names = list(runs)
    repeats = [name for n, name in enumerate(names) if any(_same(runs[name], runs[other]) for other in names[:n])]
    roles = role_table(timeline)
    pairs, order = role_order(
        with_inherited(roles, {name: min(run.heads) for name, run in runs.items()}),
        [name for name in names if name not in repeats],
    )
    tables = {"timeline": timeline.drop(columns="loss"), "steps": pd.DataFrame(steps), "curves": curves}
    notes = [f"These end exactly as an earlier run does, and do not count as further seeds: {', '.join(repeats)}."]
    facts = {"runs": {name: _facts(run) for name, run in runs.items()}, "order": order, "notes": notes * bool(repeats)}
    return tables | {"roles": roles, "order": pairs}, facts


def _totals(heads: pd.DataFrame, families: Sequence[str]) -> dict[str, float]:
    held = list(map(families_of, heads.loc[~heads["pruned"], "role"]))
    return {"loss": heads["loss"].iloc[0]} | {f"{name}_heads": sum(name in each for each in held) for name in families}


def _same(first: MeasuredRun, second: MeasuredRun) -> bool:
    return np.allclose(first.last["entropy"], second.last["entropy"], rtol=0, atol=1e-7, equal_nan=True)


def _facts(run: MeasuredRun) -> dict[str, Any]:
    training = {key: value for key, value in run.model.get("training", {}).items() if key != "step"}
    model = {"name": run.series.source} | {key: run.model[key] for key in _OF_MODEL if key in run.model}
    return {
        "source": run.series.source,
        "steps": list(run.heads),
        "heads": len(run.last),
        "seed": training.get("seed"),
        "base": run.series.base,
        "fine_tuned": run.series.base is not None,
        "followed": list(map(str, run.followed)),
        "model": model | ({"training": training} if training else {}),
    }
