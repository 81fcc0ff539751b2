"""A study past one process and one folder: torchrun, a tracking server, a DVC remote and DVC's experiments."""

import ipaddress
import os
import shutil
import signal
import subprocess
import sys
import urllib.request
from contextlib import suppress

import pandas as pd
import psutil
import pytest
import torch
from safetensors.torch import load_file
from studies import GIT, edit, free_port, listed, mlflow_runs, new_study, read, rigged, run, stages, start, wait_for

from headwise.files import write_json
from headwise.results.ownership import write_list

pytestmark = pytest.mark.system
WHOLE = [("comparison", "FINISHED"), ("copy-1", "FINISHED")]
# Each process's gradient at its first step, and a stop at the third.
GRADIENTS = """
import os, torch
from headwise.training.callbacks import ProgressCallback
def grab(self, args, state, control, model, **_):
    if state.global_step == 0:
        torch.save([weight.grad for weight in model.parameters()], f"gradient-{os.getenv('RANK', 'alone')}.pt")
    if state.global_step == 2 and os.getenv("RANK") == "1" and not os.path.exists("paused"):
        hooks.pause("paused")
ProgressCallback.on_pre_optimizer_step = grab
"""


@pytest.fixture
def study(request, tmp_path):
    return new_study(request, tmp_path / "my study", finished=True)


def current(runs):
    return [each for each in runs if each.data.tags.get("headwise.current") == "true"]


def test_two_processes_train_as_one_does_on_loopback_and_resume_after_a_kill(study, tmp_path):
    """Three batches a step do not divide by two, so batches are shared by row. The first step's have one row each."""
    training = {
        "accumulate": 3,
        "validation_articles": 13,
        "keep_every": 4,
        "curriculum": [{"steps": 1, "max_words": 30, "batch_tokens": 1}],
    }
    edit(study, models={"copy": {"architecture": {"dropout": 0.0}, "training": training}})
    rig, model = rigged(tmp_path / "rig", "pipeline/train.py", GRADIENTS), study / "out/demo/models/copy-1"
    run(study, "dvc", "repro", "train", **rig)
    alone = shutil.copytree(model, tmp_path / "alone")

    edit(study, machines={"processes": 2})
    repro = start(study, "dvc", "repro", "--force", "--single-item", "train", log=tmp_path / "log", **rig)
    try:
        wait_for(lambda: (study / "paused").exists() or repro.poll() is not None)
        assert repro.poll() is None, (tmp_path / "log").read_text()
        ours = [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(study)]
        ports = {each: [link.laddr for link in each.net_connections() if link.status == "LISTEN"] for each in ours}
        assert all(
            ipaddress.ip_address(address.ip).is_loopback for addresses in ports.values() for address in addresses
        )
        workers = {each for each in ours if ports[each]}
        (launcher,) = (each for each in workers if len(each.children()) == 2)
        assert len(workers) == 3
        launcher.kill()
        assert not psutil.wait_procs(workers - {launcher}, timeout=30)[1]
        assert repro.wait(60)
    finally:
        repro.kill()
    assert "Resuming at step 2" in run(study, "dvc", "repro", "--force", "--single-item", "train", **rig)

    one, *two = (
        torch.cat([part.flatten() for part in torch.load(study / f"gradient-{rank}.pt")]) for rank in ("alone", 0, 1)
    )
    assert one.norm() > 0.1
    assert max((one - each).norm() for each in two) < 1e-5 * one.norm()
    curves = [pd.read_csv(folder / "curves.csv").drop(columns="time") for folder in (alone, model)]
    pd.testing.assert_frame_equal(*curves, atol=2e-4)
    assert [read(folder / "training.json")["processes"] for folder in (alone, model)] == [1, 2]
    for part in (".", "checkpoint-0", "checkpoint-4"):
        weights = [load_file(folder / part / "model.safetensors") for folder in (alone, model)]
        # A key's bias has no true gradient, and Adam turns its rounding errors into steps.
        matrices = ({name: tensor for name, tensor in each.items() if tensor.ndim > 1} for each in weights)
        torch.testing.assert_close(*matrices, atol=1e-4, rtol=0)
    new = [each for each in mlflow_runs(study)[1] if "headwise.result" not in each.data.tags]
    assert listed(new) == [("copy-1", "FINISHED")]


def test_two_processes_write_the_audit_tables_of_one_and_make_no_second_run(study, tmp_path):
    audit = study / "out/demo/audits/copy-1"
    tables = {name: (audit / name).read_bytes() for name in ("scores.parquet", "heads.csv", "articles.jsonl")}
    edit(study, machines={"processes": 2})
    rig = rigged(tmp_path / "rig", "pipeline/audit.py", "")
    said = run(study, "dvc", "repro", "--force", "--single-item", "audit", "track", **rig)
    assert "scoring heads: 12/12" in said and "scoring heads: 8/8" in said
    assert {name: (audit / name).read_bytes() for name in tables} == tables
    assert listed(mlflow_runs(study)[1]) == WHOLE


def test_a_new_clone_pulls_everything_retrains_nothing_and_fills_its_own_mlflow(study, tmp_path):
    run(study, "dvc", "remote", "add", "--default", "store", str(tmp_path / "a remote"))
    run(study, "dvc", "push")
    run(study, *GIT, "commit", "-qam", "Add a remote")
    run(tmp_path, "git", "clone", "-q", str(study), "clone")
    run(clone := tmp_path / "clone", "dvc", "pull")
    assert stages(run(clone, "dvc", "repro")) == set()
    (client, theirs), (_, ours) = mlflow_runs(clone), mlflow_runs(study)
    assert listed(theirs) == WHOLE
    assert [each.data.metrics for each in theirs] == [each.data.metrics for each in ours]
    assert len(client.get_metric_history(theirs[1].info.run_id, "train_loss")) == 6
    assert (clone / "mlruns/artifacts" / theirs[1].info.run_id / "artifacts/report.html").is_file()


def test_changed_interventions_and_comparisons_reach_mlflow_and_an_earlier_run_gains_them(study, tmp_path):
    def track():
        run(study, "python", "pipeline/track.py")
        return mlflow_runs(study)

    def measure(folder, metrics):
        write_json(folder / "metrics.json", metrics)
        write_list(folder, read(folder / "run.json")["holds"])

    def is_current():
        code = "sys.modules.update(dict.fromkeys(name for name in [*sys.modules, 'mlflow'] if 'mlflow' in name))"
        return "up to date" in run(
            study, "python", "pipeline/track.py", **rigged(tmp_path / "rig", "pipeline/track.py", code)
        )

    # A study may have neither folder, and a run that has never had them.
    interventions, comparison = study / "out/demo/interventions/copy-1", study / "out/demo/comparison"
    for folder in (interventions, comparison):
        folder.rename(tmp_path / folder.name)
    client, runs = mlflow_runs(study)
    for each in runs:
        client.delete_run(each.info.run_id)
    (first,) = track()[1]
    assert is_current()

    for folder in (interventions, comparison):
        (tmp_path / folder.name).rename(folder)
    measure(interventions, {"ablation/largest": 0.5})
    (compared, same) = track()[1]
    assert (same.info.run_id, same.data.metrics["ablation/largest"]) == (first.info.run_id, 0.5)
    assert compared.data.metrics == read(comparison / "metrics.json")
    assert is_current()

    (interventions / "report.html").write_text("changed")
    assert len(track()[1]) == 2
    assert (study / f"mlruns/artifacts/{same.info.run_id}/artifacts/interventions/report.html").read_text() == "changed"
    for folder in (interventions, comparison):
        measure(folder, {"other": 1})
    runs = track()[1]
    assert (len(runs), listed(current(runs))) == (4, WHOLE)
    metrics = current(runs)[1].data.metrics
    assert metrics["other"] == 1 and "ablation/largest" not in metrics
    assert is_current()


def test_dvcs_experiments_reach_the_studys_mlflow_also_from_a_temporary_copy(study):
    for key, value in (("user.name", "Test"), ("user.email", "test@example.org")):
        run(study, "git", "config", key, value)
    before = [each.info.run_id for each in mlflow_runs(study)[1]]
    said = run(study, "dvc", "exp", "run", "--temp", "--name", "longer", "-S", "models.copy.training.steps=7")
    assert "train@copy-1" in stages(said) and "tag" not in stages(said)
    client, runs = mlflow_runs(study)
    tried = [each for each in runs if each.data.tags.get("dvc.experiment") == "longer"]
    assert (listed(tried), tried[1].data.params["training.steps"]) == (WHOLE, "7")
    assert "report.html" in [item.path for item in client.list_artifacts(tried[1].info.run_id)]
    assert [each.info.run_id for each in current(runs)] == before

    # DVC's run cache restores every stage but the report, whose metrics and plots git holds.
    assert stages(run(study, "dvc", "exp", "run", "-S", "models.copy.training.steps=7")) == {"report"}
    runs = mlflow_runs(study)[1]
    assert len(runs) == 4
    assert [each.info.run_id for each in current(runs)] == [each.info.run_id for each in tried]


@pytest.fixture
def server(study, tmp_path):
    """A real `mlflow server` on loopback, and a function that stops it."""
    port, folder = free_port(), tmp_path / "server"
    folder.mkdir()
    shutil.copyfile(study / "mlruns/mlflow.db", folder / "server.db")  # quicker than building one
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", "sqlite:///server.db", "--artifacts-destination", str(folder / "files")]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    process = subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True)

    def answers():
        assert process.poll() is None
        with suppress(OSError):
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5)

    def stop():
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    try:
        wait_for(answers)
        yield f"http://127.0.0.1:{port}", stop
    finally:
        stop()


def test_a_tracking_server_gets_each_run_once_and_its_loss_does_not_stop_a_training(study, server, tmp_path):
    address, stop = server
    shutil.rmtree(study / "mlruns")
    (study / "out/demo").rename(study / "out/shared")
    edit(study, profile="shared", machines={"tracking_uri": address})
    run(study, "python", "pipeline/train.py", "copy-1")
    (live,) = mlflow_runs(address, "shared")[1]
    for _ in range(2):
        said = run(study, "python", "pipeline/track.py", MLFLOW_TRACKING_URI=address.replace("//", "//ann:s3cret@"))
    assert "MLFLOW_TRACKING_URI is not used" in said and "s3cret" not in said
    client, runs = mlflow_runs(address, "shared")
    assert (listed(runs), runs[1].info.run_id) == (WHOLE, live.info.run_id)
    assert len(client.get_metric_history(live.info.run_id, "train_loss")) == 6
    copy = tmp_path / "server/files" / live.info.experiment_id / live.info.run_id / "artifacts/heads.csv"
    assert copy.read_bytes() == (study / "out/shared/audits/copy-1/heads.csv").read_bytes()
    assert not (study / "mlruns").exists()

    shutil.rmtree(model := study / "out/shared/models/copy-1")
    pause = "hooks.before('headwise.training.callbacks:ProgressCallback.on_step_end', lambda: hooks.pause('paused'), 2)"
    quick = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0"}
    rig = rigged(tmp_path / "rig", "pipeline/train.py", pause) | quick
    training = start(study, "python", "pipeline/train.py", "copy-1", log=tmp_path / "log", **rig)
    wait_for(lambda: (study / "paused").exists() or training.poll() is not None)
    stop()
    (study / "paused").unlink()
    assert training.wait(120) == 0
    assert (tmp_path / "log").read_text().count("Training goes on without live curves") == 1
    shutil.rmtree(model)
    for script in (["pipeline/train.py", "copy-1"], ["pipeline/track.py"]):
        said = run(study, "python", *script, fails=True, **quick)
        assert said.startswith(f"error: The MLflow server at {address} cannot be used") and "refused" in said
    assert not model.exists()
