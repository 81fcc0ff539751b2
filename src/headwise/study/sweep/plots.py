"""Optuna's plots of a sweep, as PNG files."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState

from headwise.study.sweep.plan import SweepPlan
from headwise.study.sweep.pruning import CURVE, loss_study

TRIALS_FOR_IMPORTANCE = 10  # the ranking from fewer is noise


def write_plots(plan: SweepPlan, trials: Sequence[FrozenTrial], folder: Path, by_luck: Sequence[str] = ()) -> None:
    """`by_luck` are the objectives in which no trial is shown to differ from the best."""
    from matplotlib import pyplot, rc_context, ticker

    # Optuna sets a style for the whole process, where later audits draw their figures.
    with rc_context(), warnings.catch_warnings(action="ignore"):
        for name, draw in _plots(plan, trials):
            figure = np.ravel(draw())[0].figure
            for axes in figure.axes:
                for axis in (axes.xaxis, axes.yaxis):
                    if axis.get_label_text() in ("Trial", "Step"):
                        axis.set_major_locator(ticker.MaxNLocator(integer=True))
            if name in (f"importance_{objective}" for objective in by_luck):
                figure.supxlabel("Cannot tell whether the trials differ by more than luck: this ranking may be noise.")
            figure.savefig(folder / f"{name}.png", dpi=130, bbox_inches="tight")
            pyplot.close(figure)


def _plots(plan: SweepPlan, trials: Sequence[FrozenTrial]) -> Iterator[tuple[str, Callable[[], Any]]]:
    from optuna.visualization import matplotlib as plots

    names, complete = list(plan.sweep.objectives), [trial for trial in trials if trial.state == TrialState.COMPLETE]
    varied = sum(len({str(trial.params[key]) for trial in complete}) > 1 for key in plan.space.distributions)
    if any(trial.user_attrs.get(CURVE) for trial in trials if trial.state != TrialState.FAIL):
        yield "validation_loss", partial(_loss_curves, trials)
    if len(names) in (2, 3):
        yield "pareto_front", partial(plots.plot_pareto_front, _view(plan, trials, slice(None)), target_names=[*names])
    for index, name in enumerate(names):
        study = _view(plan, trials, slice(index, index + 1))  # given a `target`, Optuna takes lower to be better
        kinds: dict[str, Callable[..., Any]] = {"slice": plots.plot_slice}
        if plan.sweep.space:
            kinds["history"] = plots.plot_optimization_history
        if varied > 1 and len({trial.values[index] for trial in complete}) > 1:
            kinds["parallel"] = plots.plot_parallel_coordinate
            if len(complete) >= TRIALS_FOR_IMPORTANCE:
                # The share of the variance over the whole space. Optuna's default looks only at the best tenth.
                evaluator = optuna.importance.FanovaImportanceEvaluator(seed=0)
                kinds["importance"] = partial(plots.plot_param_importances, evaluator=evaluator)
        yield from ((f"{kind}_{name}", partial(plot, study, target_name=name)) for kind, plot in kinds.items())


def _loss_curves(trials: Sequence[FrozenTrial]) -> Any:
    axes = optuna.visualization.matplotlib.plot_intermediate_values(loss_study(trials))
    axes.set(title="Each trial's first seed", ylabel="Validation loss")
    return axes


def _view(plan: SweepPlan, trials: Sequence[FrozenTrial], objectives: slice) -> optuna.Study:
    """The sweep with some of its objectives, and short names: a setting's whole key would run into the next axis's."""
    last = {key: key.split(".")[-1] for key in plan.space.distributions}
    short = {
        key: name if list(last.values()).count(name) == 1 else key.removeprefix(f"{plan.section}.")
        for key, name in last.items()
    }
    study = optuna.create_study(directions=list(plan.sweep.objectives.values())[objectives])
    for trial in trials:
        params = {short[key]: value for key, value in trial.params.items()}
        distributions = {short[key]: value for key, value in trial.distributions.items()}
        values = trial.values and trial.values[objectives]
        study.add_trial(
            optuna.create_trial(state=trial.state, values=values, params=params, distributions=distributions)
        )
    return study
