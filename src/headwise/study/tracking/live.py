"""Training curves in MLflow while the model trains. The track stage completes the same run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from transformers import TrainerCallback

from headwise.console import say
from headwise.errors import HeadwiseError
from headwise.study.launch import is_first_process
from headwise.study.tracking.calls import complete_curves, discard, find_runs, log_metrics
from headwise.study.tracking.store import (
    CURRENT,
    PENDING,
    RESULT,
    RUN,
    TRAINING,
    is_own,
    open_experiment,
    owner_tag,
    store_errors,
)
from headwise.training.clock import TIME
from headwise.training.train import CURVES


class Curves(TrainerCallback):
    """A store that fails does not stop the training: the curves are saved with the model, and logged from there."""

    def __init__(self, client: Any, run_id: str, server: str | None, prefix: str = "") -> None:
        self.client, self.run_id, self.server, self.prefix, self.failed = client, run_id, server, prefix, False

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """A resumed training's curves start with the points that its checkpoint holds."""
        points = [point for logs in state.log_history for point in self._points(logs, logs["step"])]
        times = {logs["step"]: logs[TIME] for logs in state.log_history if TIME in logs}
        self._attempt(complete_curves, self.client, self.run_id, points, times)

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        self._attempt(log_metrics, self.client, self.run_id, self._points(logs, state.global_step))

    def end(self, status: str) -> None:
        self._attempt(self.client.set_terminated, self.run_id, status)

    def _points(self, logs: dict[str, float], step: int) -> list[tuple[str, float, int]]:
        return [(self.prefix + name, logs[key], step) for key, name in CURVES.items() if key in logs]

    def _attempt(self, call: Callable[..., None], *arguments: Any) -> None:
        if self.failed:
            return
        try:
            with store_errors(self.server):
                call(*arguments)
        except HeadwiseError as error:
            self.failed = True
            say(f"{error}\nTraining goes on without live curves.")


@contextmanager
def live_run(profile: str, name: str, training_key: str, server: str | None = None) -> Iterator[TrainerCallback]:
    if not is_first_process():
        yield TrainerCallback()
        return
    client, experiment = open_experiment(profile, server)
    with store_errors(server):
        known = find_runs(client, experiment, RUN, name)
        stopped = [run for run in known if RESULT not in run.data.tags and is_own(run, server)]
        for run in stopped:  # this one takes their place
            discard(client, run)
        starts = [run.info.start_time for run in stopped if run.data.tags.get(TRAINING) == training_key]
        tags = {RUN: name, TRAINING: training_key, CURRENT: PENDING, **owner_tag(server)}
        curves = Curves(
            client, client.create_run(experiment, min(starts, default=None), tags, name).info.run_id, server
        )
    status = "FAILED"
    try:
        yield curves
        status = "FINISHED"
    finally:
        curves.end(status)
