"""One trial: train each seed as the pipeline does, audit it on the validation split, and average over the seeds."""

import re
import runpy
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import optuna
import torch
from filelock import FileLock
from optuna.trial import FrozenTrial, TrialState
from transformers import TrainerCallback

from headwise.config.models import AFTER_TRAINING
from headwise.files import digest, read_json
from headwise.jobs.audit.settings import AuditSettings
from headwise.models.checkpoint_files import TRAINING_FILE
from headwise.results.stored import read_curves
from headwise.study.measuring import model_settings, tagged_articles, validated_audit
from headwise.study.params import Params
from headwise.study.runs import Run, Study
from headwise.study.sweep.plan import SweepPlan, untested_roles
from headwise.study.sweep.settings import LOSS, TrialPruning
from headwise.study.training import train_seed, training_key
from headwise.training.failures import UnfitSettings, judging_settings

# These are a trial's attributes in Optuna. The curve is its first seed's validation loss, as pairs of step and value.
METRICS, REASON, CURVE, DEFINITIONS = "metrics", "reason", "curve", "definitions"
VERSION = 2  # Raise this when an audit's metric is defined anew.
_NEVER_REDEFINED = re.compile("articles|rouge|validation_loss")


@dataclass(frozen=True)
class Outcome:
    state: TrialState
    values: list[float] | None = None
    attributes: dict[str, Any] = field(default_factory=dict)


def run_trial(plan: SweepPlan, trial: optuna.Trial, origin: str, curves: Callable[[str], TrainerCallback]) -> Outcome:
    """Errors that belong to the trial's settings end the trial. Any other ends the worker, and the trial is retried.

    `origin` is a digest of the corpus, the named files and the code. `curves` logs under a given prefix.
    """

    def cached(kind: str, inputs: object) -> Path:
        return plan.folder / kind / digest(origin, inputs)[:16]

    study, seeds = _tagged_study(plan.params(trial.params), plan.study.params, cached), plan.seeds(trial.params)
    by_run: dict[str, dict[str, float]] = {}
    for seed in seeds:
        run = next(run for run in study.runs if (run.model, run.seed) == (plan.model, seed))
        metrics = by_run[run.name] = {}
        try:
            if seed is not None:
                pruners = [_Pruner(trial, plan.sweep.pruning)] if seed == seeds[0] else []
                model = _trained(study, run, cached, [curves(f"{run.name}/"), *pruners])
                run = replace(run, checkpoint=model.as_posix())
                metrics[LOSS] = float(read_json(model / TRAINING_FILE)["validation_loss"])
                if pruners:  # An earlier trial may have trained this model, and then the pruner saw nothing.
                    rows = read_curves(model / "curves.csv").to_dict("records")
                    trial.set_user_attr(CURVE, [(row["step"], row["value"]) for row in rows if row["curve"] == LOSS])
            if plan.sweep.objectives.keys() != {LOSS}:
                metrics |= _audited(study, run, plan.trial_folder(trial.number) / run.name)
        except optuna.TrialPruned as reason:
            return Outcome(TrialState.PRUNED, attributes={REASON: str(reason)})
        except (UnfitSettings, torch.OutOfMemoryError) as error:
            return Outcome(TrialState.FAIL, attributes={REASON: " ".join(str(error).split())[:500]})
        if undefined := [name for name in plan.sweep.objectives if name not in metrics]:
            return Outcome(TrialState.FAIL, attributes={REASON: f"{undefined[0]} could not be measured in {run.name}"})
    metrics = _over_seeds(by_run)
    values = [metrics[name] for name in plan.sweep.objectives]
    return Outcome(TrialState.COMPLETE, values, {METRICS: metrics, DEFINITIONS: VERSION})


def _tagged_study(params: Params, shared: Params, cached: Callable[[str, object], Path]) -> Study:
    """Give a trial's study. It has the pipeline's splits, and its taggers and tags unless their settings differ."""

    def run_once(script: str, out: Path) -> None:
        with FileLock(out.with_suffix(".lock")):
            if not out.exists():
                runpy.run_path(f"pipeline/{script}.py")["main"](study)

    study = Study(params)
    ours, theirs = (
        [each.tagging.model_dump(), each.corpus.model_dump(exclude={"test_articles"})] for each in (params, shared)
    )
    if params.tagging != shared.tagging:
        study.taggers = cached("taggers", params.tagging.model_dump())
        run_once("train_taggers", study.taggers)
    if ours != theirs:
        study.tags = cached("tags", ours)
        run_once("tag", study.tags)
    return study


def _trained(
    study: Study, run: Run, cached: Callable[[str, object], Path], callbacks: Sequence[TrainerCallback]
) -> Path:
    """Give the model's folder. Trials and the study share it if they differ only in decoding or analysis."""
    assert run.seed is not None
    params, settings = study.params, study.params.models[run.model].keeping_nothing()
    tagging = params.tagging.model_dump() if settings.needs_tags else None
    studied = study.model_folder(run.name) / TRAINING_FILE
    if not tagging and studied.is_file() and read_json(studied).get("key") == training_key(study, run):
        return studied.parent
    folder = cached("models", [settings.model_dump(exclude=AFTER_TRAINING), params.corpus.max_words, tagging, run.seed])
    with FileLock(folder / "lock"):
        if not (folder / run.name).exists():
            try:
                train_seed(study, settings, run.seed, folder / run.name, folder / "unfinished", callbacks)
            except (optuna.TrialPruned, UnfitSettings):  # Nothing will resume these.
                shutil.rmtree(folder / "unfinished", ignore_errors=True)
                raise
    return folder / run.name


def _audited(study: Study, run: Run, out: Path) -> dict[str, float]:
    params, settings = study.params, model_settings(study, run)
    with judging_settings():
        settings["model"].decoding_settings(run.decoding)
    # Trials are not matched head by head, and `show` names test articles.
    analysis = params.analysis.model_copy(update={"match_articles": 0, "show": []})
    articles = tagged_articles(study, "validation", params.corpus.validation_articles)
    return validated_audit(AuditSettings(**settings, corpus=articles, analysis=analysis, out=out)).headline()


def _over_seeds(by_run: dict[str, dict[str, float]]) -> dict[str, float]:
    """Average each metric that every seed has. For several seeds, also give its deviation and each seed's value."""
    runs = list(by_run.values())
    columns = {name: [run[name] for run in runs] for name in runs[0] if all(name in run for run in runs)}
    metrics = {name: fmean(values) for name, values in columns.items()}
    if len(runs) > 1:
        metrics |= {f"{name}_sd": stdev(values) for name, values in columns.items()}
        metrics |= {f"{run}/{seed_metric(name)}": value for run in by_run for name, value in by_run[run].items()}
    return metrics


def seed_metric(name: str) -> str:
    """Name a single seed's value. In MLflow, RUN/validation_loss is taken by the seed's curve."""
    return f"best_{name}" if name == LOSS else name


def comparable_metrics(plan: SweepPlan, trial: FrozenTrial) -> dict[str, float]:
    """Read a stored trial's metrics, without those that it did not test or that have another definition today."""
    metrics: dict[str, float] = trial.user_attrs.get(METRICS, {})
    if "articles" not in metrics:  # It had no audit.
        return metrics
    # A trial that states no version has version 2 if it counts the heads that copy or favour one token.
    if trial.user_attrs.get(DEFINITIONS, 2 if metrics.keys() & {"copying_heads", "piece_heads"} else 1) != VERSION:
        return {name: value for name, value in metrics.items() if _NEVER_REDEFINED.search(name.rpartition("/")[2])}
    untested = untested_roles(metrics, metrics["articles"], plan.params(trial.params).analysis.min_articles)
    return {name: value for name, value in metrics.items() if value or name not in untested}


def loss_study(trials: Iterable[FrozenTrial]) -> optuna.Study:
    """Recast the trials as a search for the lowest loss. Optuna takes no curves under several objectives."""
    study = optuna.create_study(direction="minimize")
    for trial in trials:
        curve = dict(trial.user_attrs.get(CURVE, []))
        state = TrialState.FAIL if trial.state == TrialState.COMPLETE and not curve else trial.state
        value = min(curve.values()) if state == TrialState.COMPLETE else None
        study.add_trial(optuna.create_trial(state=state, value=value, intermediate_values=curve))
    return study


def trails(trials: list[FrozenTrial], number: int, pruning: TrialPruning) -> bool:
    """Say whether the trial's best loss so far is above the finished trials' median at its present step."""
    study = loss_study(trials)
    pruner = optuna.pruners.MedianPruner(n_startup_trials=pruning.after_trials, n_warmup_steps=pruning.after_steps)
    return pruner.prune(study, study.trials[number])


class _Pruner(TrainerCallback):
    """Stops a trial whose validation loss trails the others'. The loss decides, whatever the objectives are."""

    def __init__(self, trial: optuna.Trial, pruning: TrialPruning | None) -> None:
        self.trial, self.pruning = trial, pruning

    def on_evaluate(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        curve = [(log["step"], log["eval_loss"]) for log in state.log_history if "eval_loss" in log]
        self.trial.set_user_attr(CURVE, curve)
        unfinished = state.global_step < state.max_steps
        if self.pruning and unfinished and trails(self.trial.study.get_trials(), self.trial.number, self.pruning):
            raise optuna.TrialPruned(f"its validation loss was above the median at step {state.global_step}")
