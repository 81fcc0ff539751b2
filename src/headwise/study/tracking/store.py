"""The study's MLflow store: a SQLite database and an artifacts folder in mlruns/, or a tracking server."""

import logging
import os
import socket
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock

from headwise.console import say
from headwise.errors import HeadwiseError
from headwise.files import digest
from headwise.study.tracking.calls import (  # noqa: F401  (released under this module's name)
    complete_curves,
    discard,
    find_runs,
    log_metrics,
    log_params,
)

# `dvc exp run --temp` and `--queue` work in a copy of the study that is then deleted. DVC_ROOT names the study itself.
FOLDER = Path(os.environ.get("DVC_ROOT", "") if "DVC_EXP_BASELINE_REV" in os.environ else "", "mlruns")
DATABASE = FOLDER / "mlflow.db"
ARTIFACTS = FOLDER / "artifacts"

# Tags. A run is found again by the digest of its training, and is current if it has the digest of its results.
RUN, TRAINING, RESULT, CURRENT = (f"headwise.{name}" for name in ("run", "training", "result", "current"))
OWNER = "headwise.owner"  # who may replace a run that is not whole
_KIND = {"mlflow.experimentKind": "custom_model_development"}  # or the UI offers its pages for chatbots


def database_uri(file: Path = DATABASE) -> str:
    return f"sqlite:///{quote(file.resolve().as_posix())}"


def in_temporary_copy() -> bool:
    return FOLDER.parent.resolve() != Path.cwd().resolve()


def owner_tag(server: str | None) -> dict[str, str]:
    """Other folders and hosts may be training into the same store. A study needs no mark in its own."""
    return {OWNER: digest(socket.gethostname(), str(Path.cwd()))[:16]} if server or in_temporary_copy() else {}


def is_own(run: Any, server: str | None) -> bool:
    return bool(run.data.tags.get(OWNER) == owner_tag(server).get(OWNER))


@contextmanager
def store_errors(server: str | None) -> Iterator[None]:
    """Turn a server that does not answer, or a database that cannot be written, into a message."""
    from mlflow.exceptions import MlflowException
    from sqlalchemy.exc import SQLAlchemyError

    try:
        yield
    except (MlflowException, OSError, SQLAlchemyError, sqlite3.Error) as error:
        cause: BaseException = error
        while deeper := cause.__cause__ or cause.__context__:
            cause = deeper
        reason = str(cause).strip().split("\n")[0][:300]
        if server:
            raise HeadwiseError(
                f"The MLflow server at {server} cannot be used: {reason}. Check that it runs and lets you in, "
                "or remove machines.tracking_uri to log in mlruns/."
            ) from None
        raise HeadwiseError(
            f"MLflow's store in {FOLDER} cannot be used: {reason}. If the disk is full, make room. If {DATABASE} is "
            "damaged, move it away, and `dvc repro` logs the current runs again."
        ) from None


def open_experiment(profile: str, server: str | None = None) -> tuple[Any, str]:
    """A client, and the id of the profile's experiment."""
    from mlflow import MlflowClient

    logging.getLogger("mlflow").setLevel(logging.WARNING)
    logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)  # it prints a traceback of what it raises
    if os.environ.get("MLFLOW_TRACKING_URI", server) not in (server, ""):
        say("MLFLOW_TRACKING_URI is not used: machines.tracking_uri in params.yaml chooses a server.", once=True)
    with store_errors(server):
        if server:
            os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")  # MLflow's own seven take four minutes
            logging.getLogger("urllib3").setLevel(logging.ERROR)
            client = MlflowClient(server)
            return client, _experiment(client, profile, None)
        FOLDER.mkdir(exist_ok=True)
        with FileLock(FOLDER / "create.lock"):  # processes that create the database together crash
            if not DATABASE.exists():
                _create_database()
            client = MlflowClient(database_uri())
            found = _experiment(client, profile, ARTIFACTS.resolve().as_uri())
            _follow_a_move()
    if not os.path.lexists(DATABASE.name):  # where a bare `mlflow ui` looks
        with suppress(OSError):
            Path(DATABASE.name).symlink_to(DATABASE)
    return client, found


def _create_database() -> None:
    """MLflow builds it in many steps, and cannot open one whose building was stopped."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    for leftover in FOLDER.glob(".new-*"):
        leftover.unlink()
    scratch = FOLDER.resolve() / f".new-{uuid.uuid4().hex[:8]}.db"
    # MLflow pastes the artifacts' place into SQL. Its own default is a bare path, which may hold an apostrophe.
    SqlAlchemyStore(database_uri(scratch), ARTIFACTS.resolve().as_uri()).engine.dispose()
    scratch.replace(DATABASE)


def _experiment(client: Any, name: str, artifacts: str | None) -> str:
    from mlflow.exceptions import MlflowException

    if client.get_experiment_by_name(name) is None:
        try:
            client.create_experiment(name, artifacts, _KIND)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another host was quicker
                raise
    experiment = client.get_experiment_by_name(name)
    if experiment.lifecycle_stage != "active":
        client.restore_experiment(experiment.experiment_id)
    return str(experiment.experiment_id)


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
    return dict(_select(query, RESULT, CURRENT, profile, ARTIFACTS.resolve().as_uri()))


def has_running_runs(profile: str) -> bool:
    """Whether a stage of this study is logging, or was killed while it was."""
    query = """
        SELECT 1 FROM runs JOIN experiments USING (experiment_id) JOIN tags USING (run_uuid)
        WHERE experiments.name = ? AND tags.key = ? AND runs.status = 'RUNNING' AND runs.lifecycle_stage = 'active'
        AND run_uuid NOT IN (SELECT run_uuid FROM tags WHERE key = ?)
    """
    return bool(_select(query, profile, RUN, OWNER))


def _select(query: str, *values: str) -> list[Any]:
    try:
        with closing(sqlite3.connect(f"{DATABASE.resolve().as_uri()}?mode=ro", uri=True)) as database:
            return database.execute(query, values).fetchall()
    except sqlite3.Error:  # no store yet, or a schema that has changed: MLflow's own client will find out
        return []


def _follow_a_move() -> None:
    """MLflow stores absolute artifact paths and has no call to change them, so a moved study would lose its own."""
    here, ours = ARTIFACTS.resolve().as_uri(), "file:%/mlruns/artifacts"
    with closing(sqlite3.connect(DATABASE)) as database, database:
        database.execute("UPDATE experiments SET artifact_location = ? WHERE artifact_location LIKE ?", (here, ours))
        change = "UPDATE runs SET artifact_uri = ? || '/' || run_uuid || '/artifacts' WHERE artifact_uri LIKE ?"
        database.execute(change, (here, f"{ours}/%"))
