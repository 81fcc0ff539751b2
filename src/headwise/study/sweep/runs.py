"""A sweep in MLflow: one parent run, and a child run for each trial. Optuna's storage is the truth."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from optuna.trial import FrozenTrial, TrialState

from headwise.config.sweep import LOSS
from headwise.errors import HeadwiseError
from headwise.study.sweep.plan import SweepPlan
from headwise.study.sweep.pruning import CURVE
from headwise.study.sweep.trial import METRICS, REASON, trial_folder
from headwise.study.tracking import calls, store
from headwise.study.tracking.live import Curves
from headwise.study.tracking.results import source_tags

SWEEP, TRIAL, STATE = (f"headwise.{name}" for name in ("sweep", "trial", "state"))
PARENT = "mlflow.parentRunId"


class SweepRuns:
    """Workers may share a store, so the calls that make runs come under the sweep's lock."""

    def __init__(self, plan: SweepPlan, sweep_id: str) -> None:
        self.plan, self.server = plan, plan.study.params.machines.tracking_uri
        # An experiment of its own, since its ROUGE is of the validation split and the study's is of the test split.
        self.client, self.experiment = store.open_experiment(f"{plan.study.params.profile} sweeps", self.server)
        with store.store_errors(self.server):
            found = calls.find_runs(self.client, self.experiment, SWEEP, sweep_id)
            self.parent = found[0].info.run_id if found else self._create(plan.sweep.name, {SWEEP: sweep_id})
            stated = plan.sweep.model_dump(include={"objectives", "fixed", "space"}, exclude_none=True)
            calls.log_params(self.client, self.parent, {"model": plan.model, **stated}, {})
            self.client.update_run(self.parent, "RUNNING")

    def start(self, trial: FrozenTrial) -> str:
        """A retried trial goes on in the run that it had."""
        with store.store_errors(self.server):
            run_id = self._child(trial, self._children())
            for each in (self.parent, run_id):
                self.client.update_run(each, "RUNNING")
        return run_id

    def curves(self, run_id: str, prefix: str) -> Curves:
        return Curves(self.client, run_id, self.server, prefix)

    @contextmanager
    def killed_on_error(self, run_id: str) -> Iterator[None]:
        try:
            yield
        except BaseException:
            with suppress(HeadwiseError), store.store_errors(self.server):
                self.client.set_terminated(run_id, "KILLED")
            raise

    def mirror(self, trials: Sequence[FrozenTrial]) -> None:
        """Complete the run of every finished trial, whichever worker ran it."""
        with store.store_errors(self.server):
            children = self._children()
            for trial in trials:
                known = children.get(trial.number)
                if trial.state.is_finished() and not (known and STATE in known.data.tags):
                    self._complete(self._child(trial, children), trial)

    def finish(self, results: Path, metrics: dict[str, float], succeeded: bool) -> None:
        with store.store_errors(self.server):
            calls.log_values(self.client, self.parent, metrics)
            for file in sorted(results.glob("[!.]*")):
                self.client.log_artifact(self.parent, str(file))
            self.client.set_terminated(self.parent, "FINISHED" if succeeded else "FAILED")

    def _children(self) -> dict[int, Any]:
        runs = calls.find_runs(self.client, self.experiment, PARENT, self.parent)
        return {int(run.data.tags[TRIAL]): run for run in runs}

    def _child(self, trial: FrozenTrial, children: dict[int, Any]) -> str:
        known, tags = children.get(trial.number), {PARENT: self.parent, TRIAL: str(trial.number)}
        run_id: str = known.info.run_id if known else self._create(f"trial-{trial.number}", tags)
        calls.log_params(self.client, run_id, {key: str(value) for key, value in trial.params.items()}, {})
        return run_id

    def _create(self, name: str, tags: dict[str, str]) -> str:
        tags = tags | {key: value for key, value in source_tags().items() if value}
        return str(self.client.create_run(self.experiment, run_name=name, tags=tags).info.run_id)

    def _complete(self, run_id: str, trial: FrozenTrial) -> None:
        curve = f"{self.plan.model}-{self.plan.seeds(trial.params)[0]}/{LOSS}"
        calls.complete_curves(self.client, run_id, [(curve, loss, at) for at, loss in trial.user_attrs.get(CURVE, [])])
        calls.log_values(self.client, run_id, trial.user_attrs.get(METRICS, {}))
        for name in ("report.html", "heads.csv"):  # of the trials that ran in this folder
            for file in trial_folder(self.plan, trial.number).glob(f"[!.]*/{name}"):
                self.client.log_artifact(run_id, str(file), file.parent.name)
        if REASON in trial.user_attrs:
            self.client.set_tag(run_id, "headwise.reason", trial.user_attrs[REASON])
        self.client.set_terminated(run_id, "FAILED" if trial.state == TrialState.FAIL else "FINISHED")
        self.client.set_tag(run_id, STATE, trial.state.name.lower())  # last, so that a run with this tag is whole
