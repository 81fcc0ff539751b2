"""Stop a trial whose validation loss trails the others'. The loss decides, whatever the objectives are."""

from collections.abc import Iterable
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState
from transformers import TrainerCallback

from headwise.config.sweep import TrialPruning

CURVE = "curve"  # a trial's attribute: its first seed's validation loss, as pairs of step and value


def loss_study(trials: Iterable[FrozenTrial]) -> optuna.Study:
    """The trials as a search for the lowest loss. Optuna takes no intermediate values under several objectives."""
    study = optuna.create_study(direction="minimize")
    for trial in trials:
        curve = dict(trial.user_attrs.get(CURVE, []))
        state = TrialState.FAIL if trial.state == TrialState.COMPLETE and not curve else trial.state
        value = min(curve.values()) if state == TrialState.COMPLETE else None
        study.add_trial(optuna.create_trial(state=state, value=value, intermediate_values=curve))
    return study


def trails(trials: list[FrozenTrial], number: int, pruning: TrialPruning) -> bool:
    """Whether the trial's best loss so far is above the finished trials' median at its present step."""
    study = loss_study(trials)
    pruner = optuna.pruners.MedianPruner(n_startup_trials=pruning.after_trials, n_warmup_steps=pruning.after_steps)
    return pruner.prune(study, study.trials[number])


class Pruner(TrainerCallback):
    def __init__(self, trial: optuna.Trial, pruning: TrialPruning | None) -> None:
        self.trial, self.pruning = trial, pruning

    def on_evaluate(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        curve = [(log["step"], log["eval_loss"]) for log in state.log_history if "eval_loss" in log]
        self.trial.set_user_attr(CURVE, curve)
        unfinished = state.global_step < state.max_steps
        if self.pruning and unfinished and trails(self.trial.study.get_trials(), self.trial.number, self.pruning):
            raise optuna.TrialPruned(f"its validation loss was above the median at step {state.global_step}")
