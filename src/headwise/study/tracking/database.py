"""The things that MLflow's client cannot do to its database. tests/test_library_insides.py notices a change."""

import sqlite3
import uuid
from contextlib import closing
from pathlib import Path
from urllib.parse import quote


def sqlite_uri(file: Path) -> str:
    return f"sqlite:///{quote(file.resolve().as_posix())}"


def create_database(file: Path, artifacts: Path) -> None:
    """MLflow builds it in many steps, and cannot open one whose building was stopped."""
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
    """MLflow stores absolute artifact paths and has no call to change them, so a moved study would lose its own."""
    from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

    _artifact_repos_cache.clear()  # where this process last saw each run's files
    places = {"here": artifacts.resolve().as_uri(), "ours": "file:%/mlruns/artifacts"}
    with closing(sqlite3.connect(file)) as database, database:
        for change in (
            "UPDATE experiments SET artifact_location = :here "
            "WHERE artifact_location LIKE :ours AND artifact_location != :here",
            "UPDATE runs SET artifact_uri = :here || '/' || run_uuid || '/artifacts' "
            "WHERE artifact_uri LIKE :ours || '/%' AND instr(artifact_uri, :here || '/') != 1",
        ):
            database.execute(change, places)
