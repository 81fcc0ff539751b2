"""MLflow's UI on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from headwise.config import load_params
from headwise.errors import HeadwiseError
from headwise.study.tracking.store import (
    DATABASE,
    DEFAULT_EXPERIMENT,
    database_uri,
    is_study,
    one_at_a_time,
    open_experiment,
    store_errors,
)
from headwise.study.tracking.upgrade import upgrade_runs
from headwise.study.tracking.view import runs_link, save_view

HOST = "127.0.0.1"
UI_LOG = DATABASE.with_name("ui.log")
SECONDS_TO_START = 120


@contextmanager
def serve(port: int) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Yield the link to the runs table, and the server, once it answers. It stops with the block."""
    params = load_params() if is_study() else None
    if params and (remote := params.machines.tracking_uri):
        raise HeadwiseError(f"This study logs to the server at {remote}, which has the UI. Open that address.")
    if not DATABASE.is_file():
        raise HeadwiseError(
            f"{DATABASE} not found. Run `dvc repro` in a study, or `headwise track DIR`, and start the UI from there."
        )
    with socket.socket() as probe:
        if probe.connect_ex((HOST, port)) == 0:
            raise HeadwiseError(f"Port {port} is in use. Choose another with --port.")
    client, experiment = open_experiment(params.profile if params else _newest_experiment())
    with store_errors(None), one_at_a_time(None):
        upgrade_runs(client, experiment)
        save_view(client, experiment)
    command = [sys.executable, "-m", "mlflow", "server", "--backend-store-uri", database_uri(), "--no-serve-artifacts"]
    command += ["--host", HOST, "--port", str(port), "--workers", "1"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}  # its job runners take 2 GB
    with UI_LOG.open("w") as log:
        server = subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)
    try:
        _wait_until_up(server, f"http://{HOST}:{port}/health")
        yield runs_link(f"http://{HOST}:{port}", experiment), server
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGTERM)  # MLflow's launcher and the server that it starts
        server.wait()


def _newest_experiment() -> str:
    """The name of the one that has the newest run."""
    from mlflow import MlflowClient

    with store_errors(None):
        client = MlflowClient(database_uri())
        names = {experiment.experiment_id: str(experiment.name) for experiment in client.search_experiments()}
        newest = client.search_runs(list(names), max_results=1)
    return names[newest[0].info.experiment_id] if newest else DEFAULT_EXPERIMENT


def _wait_until_up(server: subprocess.Popen[bytes], address: str) -> None:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + SECONDS_TO_START
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), opener.open(address, timeout=5):
            return
        time.sleep(0.3)
    raise HeadwiseError(f"MLflow's server did not start. Its messages are in {UI_LOG}.")
