"""A study that release 0.3.0 made, under this release and the real DVC."""

import json
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from studies import ALWAYS, run, stages

from headwise.files import digest_path
from headwise.study.digests.source import PACKAGE

pytestmark = pytest.mark.system
RUNS = ("copy-1", "luong-1", "mixed-1", "tuned-1")


@pytest.fixture
def study(tmp_path, warm_start):
    study = tmp_path / "study"
    with tarfile.open(Path(__file__).parent / "fixtures/study-0.3.0.tar.xz") as archive:
        archive.extractall(study, filter="data")
    (study / "mlruns").mkdir()
    with closing(sqlite3.connect(study / "mlruns/mlflow.db")) as database:
        database.executescript((study / "mlflow.sql").read_text())
    run(study, "dvc", "init", "--no-scm")
    lock = (study / "dvc.lock").read_text()
    run(study, "dvc", "commit", "data.dvc", "prepare", "train-tagger", "train")  # the archive holds no DVC cache
    assert (study / "dvc.lock").read_text() == lock
    return study


def kept(study):
    return [digest_path(study / "out/demo" / name) for name in ("splits", "taggers", "models")]


def test_its_own_pipeline_runs_and_trains_nothing_and_its_sweep_goes_on(study):
    params, before = YAML().load(study / "params.yaml"), kept(study)
    params["models"], params["interventions"]["per_model"] = {"copy": params["models"]["copy"]}, {}  # to save time
    YAML().dump(params, study / "params.yaml")
    assert stages(run(study, "dvc", "repro")) == {"tag", "audit@copy-1", "intervene@copy-1", "compare", "report"}
    assert kept(study) == before
    assert "MLflow is up to date" in run(study, "python", "pipeline/track.py")

    with closing(sqlite3.connect(study / "out/demo/sweeps/sweep/optuna.db")) as database, database:
        database.execute("UPDATE trials SET state = 'RUNNING'")  # as if its worker had been killed
        database.execute("DELETE FROM trial_values")
    said = run(study, "headwise", "sweep", "sweep.yaml")
    assert "Trial 0 was stopped, and goes on here" in said
    assert "Trial 0 is complete" in said


def test_updated_stages_train_nothing_until_the_code_of_training_changes(study, tmp_path):
    before = kept(study)
    assert "pipeline/train.py" in run(study, "headwise", "init", "--update", ".")
    assert stages(run(study, "dvc", "repro", "train")) == set()
    assert kept(study) == before
    assert "began under Headwise 0.3.0" in run(study, "headwise", "sweep", "sweep.yaml")

    schedule = shutil.copytree(PACKAGE, tmp_path / "edited/headwise") / "training/schedule.py"
    schedule.write_text(schedule.read_text().replace("step / warmup", "step / warmup / 2"))
    edited = {"PYTHONPATH": str(tmp_path / "edited")}
    assert "has changed since it began, in its code" in run(
        study, "headwise", "sweep", "sweep.yaml", fails=True, **edited
    )
    stale = set(json.loads(run(study, "dvc", "status", "--json", "train"))) - ALWAYS
    assert stale == {f"train@{name}" for name in RUNS}
