"""Training curves in MLflow while the model trains. The track stage completes the same run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from transformers import TrainerCallback

from headwise.console import say
from headwise.errors import HeadwiseError
from headwise.study.launch import is_first_process
from headwise.study.tracking.calls import discard, find_runs, log_metrics
from headwise.study.tracking.store import RESULT, RUN, TRAINING, is_own, open_experiment, owner_tag, store_errors
from headwise.training.train import CURVES


class Curves(TrainerCallback):
    """A store that fails does not stop the training: the curves are saved with the model, and logged from there."""

    def __init__(self, client: Any, run_id: str, server: str | None, prefix: str = "") -> None:
        self.client, self.run_id, self.server, self.prefix, self.failed = client, run_id, server, prefix, False

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        points = [(self.prefix + name, logs[key], state.global_step) for key, name in CURVES.items() if key in logs]
        self._attempt(log_metrics, self.client, self.run_id, points)

    def end(self, status: str) -> None:
        self._attempt(self.client.set_terminated, self.run_id, status)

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
        for run in find_runs(client, experiment, RUN, name):
            if RESULT not in run.data.tags and is_own(run, server):  # a stopped training's; this one takes its place
                discard(client, run)
        tags = {RUN: name, TRAINING: training_key, **owner_tag(server)}
        curves = Curves(client, client.create_run(experiment, run_name=name, tags=tags).info.run_id, server)
    status = "FAILED"
    try:
        yield curves
        status = "FINISHED"
    finally:
        curves.end(status)
