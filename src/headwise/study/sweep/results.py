"""A finished sweep's folder: the best settings as params files, the table of trials, and the plots."""

from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
import optuna
import pandas as pd
from optuna.trial import FrozenTrial, TrialState
from ruamel.yaml import YAML

from headwise.config.sweep import LOSS
from headwise.results.staging import claimed, staged_folder
from headwise.study.sweep.plan import SweepPlan
from headwise.study.sweep.plots import write_plots
from headwise.study.sweep.rivals import Rivals, rivals_of_best
from headwise.study.sweep.trial import METRICS, REASON
from headwise.tables import write_csv


@dataclass(frozen=True)
class Results:
    folder: Path
    trials: list[FrozenTrial]
    best: list[FrozenTrial]  # those that no other beats in every objective; none in a sweep over seeds alone
    metrics: dict[str, float]  # the first best trial's objectives, or their means and deviations over the seeds
    rivals: dict[str, Rivals] = field(default_factory=dict)  # of each objective's best trial


def write_results(plan: SweepPlan, study: optuna.Study) -> Results:
    trials, complete = study.get_trials(), study.get_trials(states=[TrialState.COMPLETE])
    signs = [1 if direction == "minimize" else -1 for direction in plan.sweep.objectives.values()]
    # The best seed is luck, so a sweep over seeds alone names none, and its params file keeps them all.
    front = study.best_trials if plan.sweep.space else []
    best = sorted(front, key=lambda trial: [sign * value for sign, value in zip(signs, trial.values, strict=True)])
    rivals: dict[str, Rivals] = {
        name: rivals_of_best({trial.number: -sign * _by_seed(trial, name) for trial in complete})
        for name, sign in zip(plan.sweep.objectives, signs, strict=True)
        if best and len(complete) > 1
    }
    # The trials are done, so nothing in the folder is a reason to refuse: a user's files are carried over.
    with claimed(out := plan.folder / "results"), staged_folder(out, "sweep results") as folder:
        write_csv(pd.DataFrame(_row(plan, trial, best) for trial in trials), folder / "trials.csv")
        if complete:
            _write_params(plan, (best or complete)[0], folder / "params.yaml")
            write_plots(plan, trials, folder, [name for name in rivals if not rivals[name].beaten])
        for trial in best[1:]:
            _write_params(plan, trial, folder / f"params.trial-{trial.number}.yaml")
    metrics: dict[str, float] = {}
    for index, name in enumerate(plan.sweep.objectives):
        if best:
            metrics[f"best_{name}"] = best[0].values[index]
        elif values := [trial.values[index] for trial in complete]:
            metrics |= {name: fmean(values)} | ({f"{name}_sd": stdev(values)} if len(values) > 1 else {})
    return Results(out, trials, best, metrics, rivals)


def _by_seed(trial: FrozenTrial, objective: str) -> np.ndarray:
    metrics, ending = trial.user_attrs[METRICS], f"/{'best_' * (objective == LOSS)}{objective}"
    return np.array([metrics[name] for name in metrics if name.endswith(ending)] or [metrics[objective]])


def _row(plan: SweepPlan, trial: FrozenTrial, best: list[FrozenTrial]) -> dict[str, object]:
    return {
        "trial": trial.number,
        "state": trial.state.name.lower(),
        "best": trial.number in [each.number for each in best],
        **trial.params,
        **dict.fromkeys(plan.sweep.objectives),
        REASON: trial.user_attrs.get(REASON),
        **trial.user_attrs.get(METRICS, {}),
    }


def _write_params(plan: SweepPlan, trial: FrozenTrial, path: Path) -> None:
    source = f"trial {trial.number} of the sweep" if plan.sweep.space else "the sweep"
    with path.open("w", encoding="utf-8") as file:
        file.write(f"# The settings of {source} {plan.sweep.name}.\n")
        YAML().dump(plan.values(trial.params), file)
