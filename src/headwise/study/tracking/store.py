"""The MLflow store: a SQLite database and an artifacts folder in mlruns/, or a tracking server.

MLflow takes seconds to import, so the modules in this package import it only once they need it.
"""

import logging
import os
import socket
import sqlite3
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock
from platformdirs import user_cache_path

from headwise.console import say
from headwise.errors import HeadwiseError
from headwise.files import digest

# `dvc exp run --temp` and `--queue` work in a copy of the study that is then deleted. DVC_ROOT names the study itself.
FOLDER = Path(os.environ.get("DVC_ROOT", "") if "DVC_EXP_BASELINE_REV" in os.environ else "", "mlruns")
DATABASE, ARTIFACTS = FOLDER / "mlflow.db", FOLDER / "artifacts"
DEFAULT_EXPERIMENT = "headwise"  # This is used outside a study.

# These are the tags of a run.
RUN = "headwise.run"  # Its name in a study. A run from outside a study has none.
TRAINING = "headwise.training"  # A digest of its training's settings, by which its live curves are found again.
RESULT = "headwise.result"  # A digest of its results. It is set last, so a run that has it is whole.
CURRENT = "headwise.current"  # This is true, false, or pending from the start of a training until it is logged.
OWNER = "headwise.owner"  # Only its owner may replace a run that is not whole.
FOLDERS = "headwise.folders"  # The digests of the result folders that it holds.
FORMAT, RUN_FORMAT = "headwise.format", "2"


class Store:
    """One experiment, which is made if it is not there. Use its `client` inside `with store.errors()`."""

    def __init__(self, experiment: str, server: str | None = None) -> None:
        from mlflow import MlflowClient

        self.server = server
        # Other folders and hosts may be logging to the same store. A study needs no mark in its own.
        shared = server or in_temporary_copy()
        self.owner = {OWNER: digest(socket.gethostname(), str(Path.cwd()))[:16]} if shared else {}
        logging.getLogger("mlflow").setLevel(logging.WARNING)
        logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)  # It prints the traceback of its errors.
        if os.environ.get("MLFLOW_TRACKING_URI", server) not in (server, ""):
            chooser = "machines.tracking_uri in params.yaml" if is_study() else "`headwise track --tracking-uri`"
            say(f"MLFLOW_TRACKING_URI is not used: {chooser} chooses a server.", once=True)
        with self.errors():
            if server:
                os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")  # MLflow's own seven take four minutes.
                logging.getLogger("urllib3").setLevel(logging.ERROR)
                self.client: Any = MlflowClient(server, server)
                self.experiment = self._open_experiment(experiment, None)
                return
            FOLDER.mkdir(exist_ok=True)
            with FileLock(FOLDER / "create.lock"):  # Processes that create the database together crash.
                if not DATABASE.exists():
                    create_database(DATABASE, ARTIFACTS)
                self.client = MlflowClient(sqlite_uri(DATABASE), sqlite_uri(DATABASE))
                self.experiment = self._open_experiment(experiment, ARTIFACTS.resolve().as_uri())
                move_artifacts(DATABASE, ARTIFACTS)
        with suppress(OSError):  # A bare `mlflow ui` looks for the database in the working directory.
            Path(DATABASE.name).symlink_to(DATABASE)

    def _open_experiment(self, name: str, artifacts: str | None) -> str:
        from mlflow.exceptions import MlflowException

        if self.client.get_experiment_by_name(name) is None:
            try:  # Without this tag, the UI offers its pages for chatbots.
                self.client.create_experiment(name, artifacts, {"mlflow.experimentKind": "custom_model_development"})
            except MlflowException as error:
                if error.error_code != "RESOURCE_ALREADY_EXISTS":  # Another host was quicker.
                    raise
        experiment = self.client.get_experiment_by_name(name)
        if experiment.lifecycle_stage != "active":
            self.client.restore_experiment(experiment.experiment_id)
        return str(experiment.experiment_id)

    @contextmanager
    def errors(self) -> Iterator[None]:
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
            if self.server:
                raise HeadwiseError(
                    f"The MLflow server at {self.server} cannot be used: {reason}. Check that it runs and lets you in, "
                    "or leave out machines.tracking_uri and --tracking-uri to log in mlruns/."
                ) from None
            raise HeadwiseError(
                f"MLflow's store in {FOLDER} cannot be used: {reason}. If the disk is full, make room. If {DATABASE} "
                "is damaged, move it away, and `dvc repro` or `headwise track` logs the results again."
            ) from None

    def lock(self) -> FileLock:
        """A process holds this while it looks for a run, and makes the run if it is not there."""
        if not self.server:
            return FileLock(FOLDER / "track.lock")
        cache = Path(os.environ.get("HEADWISE_CACHE") or user_cache_path("headwise"))
        return FileLock(cache / f"track-{digest(self.server.rstrip('/'))[:16]}.lock")

    def find(self, tag: str, value: str) -> list[Any]:
        return self.search(f"tags.`{tag}` = '{value}'")

    def search(self, condition: str = "", experiments: Sequence[str] = ()) -> list[Any]:
        """Give all runs that meet the condition, in this experiment unless others are named."""
        runs: list[Any] = []
        page = None
        while page is None or page.token:
            page = self.client.search_runs(
                [*experiments] or [self.experiment], condition, page_token=page and page.token
            )
            runs += page
        return runs

    def unfinished(self, runs: Sequence[Any]) -> list[Any]:
        """Pick the runs that were begun from this folder and are not whole."""
        own = self.owner.get(OWNER)
        return [run for run in runs if RESULT not in run.data.tags and run.data.tags.get(OWNER) == own]

    def end_stopped(self, run: Any) -> None:
        """MLflow would go on showing a run as running after its process was killed."""
        if run.info.status == "RUNNING":
            self.client.set_terminated(run.info.run_id, "KILLED")

    def discard(self, run: Any) -> None:
        self.end_stopped(run)
        self.client.delete_run(run.info.run_id)


def is_study() -> bool:
    """Say whether the working directory is a study. Other DVC projects have a params.yaml too."""
    return Path("params.yaml").is_file() and Path("pipeline/track.py").is_file()


def in_temporary_copy() -> bool:
    return FOLDER.parent.resolve() != Path.cwd().resolve()


def sqlite_uri(file: Path) -> str:
    return f"sqlite:///{quote(file.resolve().as_posix())}"


# MLflow's client cannot do the two things below. tests/test_library_insides.py notices if its insides change.


def create_database(file: Path, artifacts: Path) -> None:
    """Build the database under another name, since MLflow cannot open one whose building was stopped."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    for leftover in file.parent.glob(".new-*"):
        leftover.unlink()
    scratch = file.with_name(f".new-{uuid.uuid4().hex[:8]}.db")
    # MLflow pastes the artifacts' place into SQL. The client's default is a bare path, which may hold an apostrophe.
    SqlAlchemyStore(sqlite_uri(scratch), artifacts.resolve().as_uri()).engine.dispose()
    scratch.replace(file)
    # A notebook that used a database of this name, since deleted, is still connected to that one.
    SqlAlchemyStore(sqlite_uri(file), artifacts.resolve().as_uri()).engine.dispose()


def move_artifacts(file: Path, artifacts: Path) -> None:
    """Correct the absolute artifact paths that MLflow stores, so that a study keeps its artifacts when it is moved."""
    from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

    _artifact_repos_cache.clear()  # It holds where this process last saw each run's files.
    places = {"here": artifacts.resolve().as_uri(), "ours": "file:%/mlruns/artifacts"}
    with closing(sqlite3.connect(file)) as database, database:
        for change in (
            "UPDATE experiments SET artifact_location = :here "
            "WHERE artifact_location LIKE :ours AND artifact_location != :here",
            "UPDATE runs SET artifact_uri = :here || '/' || run_uuid || '/artifacts' "
            "WHERE artifact_uri LIKE :ours || '/%' AND instr(artifact_uri, :here || '/') != 1",
            "UPDATE logged_models SET artifact_location = :here || '/models/' || model_id || '/artifacts' "
            "WHERE artifact_location LIKE :ours || '/%'",
            "UPDATE model_versions SET storage_location = :here || '/models/' || substr(source, 9) || '/artifacts' "
            "WHERE storage_location LIKE :ours || '/%' AND source LIKE 'models:/m-%'",
        ):
            database.execute(change, places)
