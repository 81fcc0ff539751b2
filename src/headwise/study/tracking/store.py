"""The MLflow store: a SQLite database and an artifacts folder in mlruns/, or a tracking server."""

import logging
import os
import socket
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_path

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
from headwise.study.tracking.database import create_database, move_artifacts, sqlite_uri

# `dvc exp run --temp` and `--queue` work in a copy of the study that is then deleted. DVC_ROOT names the study itself.
FOLDER = Path(os.environ.get("DVC_ROOT", "") if "DVC_EXP_BASELINE_REV" in os.environ else "", "mlruns")
DATABASE = FOLDER / "mlflow.db"
ARTIFACTS = FOLDER / "artifacts"

# Tags. A run is found again by the digest of its training, and is current if it has the digest of its results.
RUN, TRAINING, RESULT, CURRENT = (f"headwise.{name}" for name in ("run", "training", "result", "current"))
OWNER = "headwise.owner"  # who may replace a run that is not whole
FOLDERS = "headwise.folders"  # the keys of the result folders that a run holds
FORMAT, RUN_FORMAT = "headwise.format", "2"  # releases up to 0.3.0 logged format 1, and set no tag
PENDING = "pending"  # in CURRENT, from the start of a training until its results are logged
TABLES = ("roles.json", "heads.json")  # among an audit's artifacts
DEFAULT_EXPERIMENT = "headwise"  # outside a study
_KIND = {"mlflow.experimentKind": "custom_model_development"}  # or the UI offers its pages for chatbots


def database_uri(file: Path = DATABASE) -> str:
    return sqlite_uri(file)


def is_study() -> bool:
    """Other DVC projects have a params.yaml too."""
    return Path("params.yaml").is_file() and Path("pipeline/track.py").is_file()


def one_at_a_time(server: str | None) -> FileLock:
    """The lock under which a process looks for a run, and makes it if it is not there."""
    if not server:
        return FileLock(FOLDER / "track.lock")
    cache = Path(os.environ.get("HEADWISE_CACHE") or user_cache_path("headwise"))
    return FileLock(cache / f"track-{digest(server.rstrip('/'))[:16]}.lock")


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
                "or leave out machines.tracking_uri and --tracking-uri to log in mlruns/."
            ) from None
        raise HeadwiseError(
            f"MLflow's store in {FOLDER} cannot be used: {reason}. If the disk is full, make room. If {DATABASE} is "
            "damaged, move it away, and `dvc repro` or `headwise track` logs the results again."
        ) from None


def open_experiment(profile: str, server: str | None = None) -> tuple[Any, str]:
    """A client, and the id of the profile's experiment."""
    from mlflow import MlflowClient

    logging.getLogger("mlflow").setLevel(logging.WARNING)
    logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)  # it prints a traceback of what it raises
    if os.environ.get("MLFLOW_TRACKING_URI", server) not in (server, ""):
        chooser = "machines.tracking_uri in params.yaml" if is_study() else "`headwise track --tracking-uri`"
        say(f"MLFLOW_TRACKING_URI is not used: {chooser} chooses a server.", once=True)
    with store_errors(server):
        if server:
            os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")  # MLflow's own seven take four minutes
            logging.getLogger("urllib3").setLevel(logging.ERROR)
            client = MlflowClient(server)
            return client, _experiment(client, profile, None)
        FOLDER.mkdir(exist_ok=True)
        with FileLock(FOLDER / "create.lock"):  # processes that create the database together crash
            if not DATABASE.exists():
                create_database(DATABASE, ARTIFACTS)
            client = MlflowClient(database_uri())
            found = _experiment(client, profile, ARTIFACTS.resolve().as_uri())
            move_artifacts(DATABASE, ARTIFACTS)
    if not os.path.lexists(DATABASE.name):  # where a bare `mlflow ui` looks
        with suppress(OSError):
            Path(DATABASE.name).symlink_to(DATABASE)
    return client, found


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
    """The run ids of the profile's finished, current results in the study's own store."""
    runs = find_runs(*open_experiment(profile), CURRENT, "true")
    runs = [run for run in runs if RUN in run.data.tags and run.info.status == "FINISHED"]
    return {run.data.tags[RESULT]: run.info.run_id for run in runs}


def has_running_runs(profile: str) -> bool:
    """Whether a stage of this study is logging, or was killed while it was."""
    client, experiment = open_experiment(profile)
    running = client.search_runs([experiment], "attributes.status = 'RUNNING'")
    return any(RUN in run.data.tags and OWNER not in run.data.tags for run in running)
