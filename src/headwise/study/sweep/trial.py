"""One trial, from its point in the space to its objectives' means over the seeds."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import optuna
import torch
from optuna.trial import TrialState
from transformers import TrainerCallback

from headwise.config.sweep import LOSS
from headwise.study.sweep.measure import Bench, validation_loss
from headwise.study.sweep.plan import SweepPlan
from headwise.study.sweep.pruning import CURVE, Pruner
from headwise.study.tracking.results import read_curves
from headwise.training.trainer import UnfitSettings

METRICS, REASON = "metrics", "reason"  # a trial's attributes


@dataclass(frozen=True)
class Outcome:
    state: TrialState
    values: list[float] | None = None
    attributes: dict[str, Any] = field(default_factory=dict)


def trial_folder(plan: SweepPlan, number: int) -> Path:
    return plan.folder / "trials" / str(number)


def run_trial(plan: SweepPlan, trial: optuna.Trial, origin: str, curves: Callable[[str], TrainerCallback]) -> Outcome:
    """Errors that belong to the trial's settings end the trial. Any other ends the worker, and the trial is retried."""
    bench, seeds = Bench(plan, plan.params(trial.params), origin), plan.seeds(trial.params)
    measured: dict[str, dict[str, float]] = {}
    for seed in seeds:
        run, model, first = bench.run(seed), None, seed == seeds[0]
        found = measured[run.name] = {}
        try:
            if seed is not None:
                pruners = [Pruner(trial, plan.sweep.pruning)] if first else []
                model = bench.train(seed, [curves(f"{run.name}/"), *pruners])
                found[LOSS] = validation_loss(model)
                if first:  # also for a model that an earlier trial trained
                    trial.set_user_attr(CURVE, [(at, value) for name, value, at in read_curves(model) if name == LOSS])
            if plan.sweep.objectives.keys() != {LOSS}:
                found |= bench.audit(run, model, trial_folder(plan, trial.number) / run.name)
        except optuna.TrialPruned as reason:
            return Outcome(TrialState.PRUNED, attributes={REASON: str(reason)})
        except (UnfitSettings, torch.OutOfMemoryError) as error:
            return Outcome(TrialState.FAIL, attributes={REASON: " ".join(str(error).split())[:500]})
        if undefined := [name for name in plan.sweep.objectives if name not in found]:
            return Outcome(TrialState.FAIL, attributes={REASON: f"{run.name} has no {undefined[0]}"})
    metrics = _over_seeds(measured)
    return Outcome(TrialState.COMPLETE, [metrics[name] for name in plan.sweep.objectives], {METRICS: metrics})


def _over_seeds(measured: dict[str, dict[str, float]]) -> dict[str, float]:
    """The mean of each metric that every seed has. For several seeds, also its deviation and each seed's value."""
    runs = list(measured.values())
    columns = {name: [run[name] for run in runs] for name in runs[0] if all(name in run for run in runs)}
    metrics = {name: fmean(values) for name, values in columns.items()}
    if len(runs) > 1:
        metrics |= {f"{name}_sd": stdev(values) for name, values in columns.items()}
        for run, found in measured.items():  # in MLflow, RUN/validation_loss is the seed's curve, so this is best_
            metrics |= {f"{run}/{'best_' * (name == LOSS)}{name}": value for name, value in found.items()}
    return metrics
