"""The study's MLflow store: a SQLite database and an artifacts folder in mlruns/."""

import logging
import os
import sqlite3
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

FOLDER = Path("mlruns")
DATABASE = FOLDER / "mlflow.db"
ARTIFACTS = FOLDER / "artifacts"

# Tags. A run is found again by the digest of its training, and is current if it has the digest of its results.
RUN, TRAINING, RESULT, CURRENT = (f"headwise.{name}" for name in ("run", "training", "result", "current"))
_KIND = {"mlflow.experimentKind": "custom_model_development"}  # or the UI offers its pages for chatbots


def database_uri() -> str:
    return f"sqlite:///{DATABASE.resolve().as_posix()}"


def open_experiment(profile: str) -> tuple[Any, str]:
    """A client, and the id of the profile's experiment."""
    from mlflow import MlflowClient

    logging.getLogger("mlflow").setLevel(logging.WARNING)
    FOLDER.mkdir(exist_ok=True)
    with FileLock(FOLDER / "create.lock"):  # processes that create the database together crash
        client = MlflowClient(database_uri())
        experiment = client.get_experiment_by_name(profile)
        _follow_a_move()
        if experiment and experiment.lifecycle_stage != "active":
            client.restore_experiment(experiment.experiment_id)
        found = (
            experiment.experiment_id
            if experiment
            else client.create_experiment(profile, ARTIFACTS.resolve().as_uri(), _KIND)
        )
    if not os.path.lexists(DATABASE.name):  # where a bare `mlflow ui` looks
        with suppress(OSError):
            Path(DATABASE.name).symlink_to(DATABASE)
    return client, found


def find_runs(client: Any, experiment: str, tag: str, value: str) -> list[Any]:
    return list(client.search_runs([experiment], f"tags.`{tag}` = '{value}'"))


def log_metrics(client: Any, run_id: str, points: Iterable[tuple[str, float, int]]) -> None:
    """Points of (name, value, step), in batches: one at a time costs forty times more."""
    from mlflow.entities import Metric

    now = int(time.time() * 1000)
    client.log_batch(run_id, metrics=[Metric(name, value, now, step) for name, value, step in points])


def artifact_folder(run_id: str) -> Path:
    return ARTIFACTS.resolve() / run_id / "artifacts"


def current_results(profile: str) -> dict[str, str]:
    """The run ids of the profile's finished, current results. Plain SQL, since importing MLflow takes seconds."""
    query = """
        SELECT result.value, runs.run_uuid FROM runs JOIN experiments USING (experiment_id)
        JOIN tags result ON result.run_uuid = runs.run_uuid AND result.key = ?
        JOIN tags latest ON latest.run_uuid = runs.run_uuid AND latest.key = ? AND latest.value = 'true'
        WHERE experiments.name = ? AND experiments.artifact_location = ?
        AND runs.status = 'FINISHED' AND runs.lifecycle_stage = 'active'
    """
    try:
        with closing(sqlite3.connect(f"{DATABASE.resolve().as_uri()}?mode=ro", uri=True)) as database:
            return dict(database.execute(query, (RESULT, CURRENT, profile, ARTIFACTS.resolve().as_uri())))
    except sqlite3.Error:  # no store yet, or a schema that has changed: MLflow's own client will find out
        return {}


def _follow_a_move() -> None:
    """MLflow stores absolute artifact paths and has no call to change them, so a moved study would lose its own."""
    here, ours = ARTIFACTS.resolve().as_uri(), f"file:%/{ARTIFACTS.as_posix()}"
    with closing(sqlite3.connect(DATABASE)) as database, database:
        database.execute("UPDATE experiments SET artifact_location = ? WHERE artifact_location LIKE ?", (here, ours))
        change = "UPDATE runs SET artifact_uri = ? || '/' || run_uuid || '/artifacts' WHERE artifact_uri LIKE ?"
        database.execute(change, (here, f"{ours}/%"))
