"""Training curves in MLflow while the model trains. The track stage completes the same run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from transformers import TrainerCallback

from headwise.ops.tracking.store import RESULT, RUN, TRAINING, find_runs, log_metrics, open_experiment
from headwise.training.train import CURVES


class _Curves(TrainerCallback):
    def __init__(self, client: Any, run_id: str) -> None:
        self.client, self.run_id = client, run_id

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        points = [(name, logs[key], state.global_step) for key, name in CURVES.items() if key in logs]
        log_metrics(self.client, self.run_id, points)


@contextmanager
def live_run(profile: str, name: str, training_key: str) -> Iterator[TrainerCallback]:
    client, experiment = open_experiment(profile)
    for run in find_runs(client, experiment, RUN, name):
        if RESULT not in run.data.tags:  # left by a training that was stopped; this one takes its place
            client.set_terminated(run.info.run_id, "KILLED")
            client.delete_run(run.info.run_id)
    run_id = client.create_run(experiment, run_name=name, tags={RUN: name, TRAINING: training_key}).info.run_id
    status = "FAILED"
    try:
        yield _Curves(client, run_id)
        status = "FINISHED"
    finally:
        client.set_terminated(run_id, status)
