"""`headwise track` and a study's mirror in the real MLflow, on what the releases stored. See fixtures/make_study.py."""

import csv
import json
import re
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from mlflow.utils.validation import _validate_metric_name
from studies import edit, listed, mlflow_runs, read, unpack

import headwise.jobs
from headwise.errors import HeadwiseError
from headwise.results.result_folder import Output
from headwise.results.staging import staged_folder
from headwise.study.runs import Study
from headwise.study.tracking import mirror
from headwise.study.tracking.api import track
from headwise.study.tracking.folders import _kinds
from headwise.study.tracking.values import valid_name
from headwise.study.training import live_run

OUT = Path("out/demo")
AUDIT = OUT / "audits/copy-1"
NAMES = st.text("a1é /.:-%\n▁😀", min_size=1, max_size=6)
NEW_KIND = """
from headwise.results.result_folder import ResultFolder

class Planted(ResultFolder):
    WHAT, FORMAT = "planted", 1

    def headline(self):
        return {"risk": self.tables["words"]["risk"].mean(), "auroc": None} if "runs" not in self.run else {}

    def metrics(self):
        return {"cross.0.1/class_été (50%)": 2, "lost": float("nan")}

    def curves_by_run(self):
        return {name: [("loss", 3, 0), ("loss", run["seed"], 8)] for name, run in self.run.get("runs", {}).items()}
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Each release's study, with its MLflow store."""
    folder = tmp_path_factory.mktemp("released")
    for version in ("0.1.0", "0.2.0", "0.3.0", "0.4.0"):
        unpack(version, folder / version, mlflow=version >= "0.3.0")
    return folder


@pytest.fixture
def study(released, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(released / "0.3.0", tmp_path / "study"))
    return Path.cwd()


@pytest.fixture
def small_study(study):
    """With `copy-1` alone."""
    params = Study().params
    (study / "params.yaml").write_text(
        params.model_copy(update={"models": {"copy": params.models["copy"]}}).model_dump_json(
            exclude={"interventions"}, exclude_unset=True
        )
    )
    return study


@pytest.fixture
def elsewhere(released, tmp_path, monkeypatch):
    """No study, but another DVC project. Its store has no runs, and is quicker to copy than to build."""
    shutil.copytree(released / "0.3.0/mlruns", tmp_path / "work/mlruns")
    monkeypatch.chdir(tmp_path / "work")
    with closing(sqlite3.connect("mlruns/mlflow.db")) as database, database:
        database.execute("UPDATE runs SET lifecycle_stage = 'deleted'")
    Path("params.yaml").write_text("epochs: 3")
    return Path.cwd()


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """Writes folders of a kind that only this test's job defines."""
    (job := tmp_path / "jobs/planted").mkdir(parents=True)
    (job / "report.py").write_text(NEW_KIND, encoding="utf-8")
    monkeypatch.setattr(headwise.jobs, "__path__", [*headwise.jobs.__path__, str(job.parent)])
    _kinds.cache_clear()

    def write(out, risks=(0.25, 0.75), **facts):
        kind = _kinds()["planted"]
        words = pd.DataFrame({"risk": risks})
        if "runs" in facts:
            words = pd.concat(words.assign(run=name) for name in facts["runs"])
        with staged_folder(Path(out), kind.WHAT) as folder:
            kind.write(folder, Output({"words": words}, facts))
            (folder / "report.html").write_text("<p>Planted")
        return out

    yield write
    _kinds.cache_clear()


def by_name(where, experiment="demo"):
    client, runs = mlflow_runs(where, experiment)
    return client, {run.info.run_name: run for run in runs}


def history(client, run, name):
    """In the order that MLflow's UI gets it, which takes the last for "Latest"."""
    return [(point.step, point.value) for point in client.get_metric_history(run.info.run_id, name)]


def columns(client, run):
    view = json.loads(client.get_experiment(run.info.experiment_id).tags["mlflow.sharedViewState.headwise"])
    return re.findall(r"metrics.`(.*?)`", " ".join(json.loads(view["state"])["selectedColumns"]))


def test_each_releases_folders_are_logged_once_wherever_they_go(released, elsewhere):
    folders = [released / "0.1.0" / AUDIT, released / "0.2.0" / OUT / "interventions/copy-1"]
    folders += [released / "0.2.0" / OUT / "comparison", released / "0.3.0/tables", released / "0.3.0" / AUDIT]
    first = track(*folders)
    assert [(run.new, run.experiment) for run in first] == [(True, "headwise")] * 5

    copy = shutil.copytree(folders[-1], 'it\'s a "copy"', ignore=shutil.ignore_patterns("report.html"))
    Path(copy, "notes.txt").write_text("Mine.")
    shutil.rmtree(f"mlruns/artifacts/{first[0].run_id}")
    moved = elsewhere.rename(elsewhere.with_name("moved"))
    again = track(*folders[:-1], copy)
    assert [(run.run_id, run.new) for run in again] == [(run.run_id, False) for run in first]

    client, runs = mlflow_runs(moved, "headwise")
    assert [(run.info.status, run.info.end_time) for run in runs] == [("FINISHED", None)] * 5
    audit, interventions, comparison = (client.get_run(run.run_id) for run in first[:3])
    assert "report.html" in [item.path for item in client.list_artifacts(audit.info.run_id)]
    assert audit.data.metrics["rouge1"] == read(folders[0] / "run.json")["rouge"]["rouge1"]
    assert (audit.data.params["model"], audit.data.tags["headwise.version"]) == ("out/demo/models/copy-1", "0.1.0")
    for run, folder in ((interventions, folders[1]), (comparison, folders[2])):
        stored = read(folder / "metrics.json")
        assert {
            item for item in stored.items() if not re.search("relied_on|_(low|high)$", item[0])
        } <= run.data.metrics.items()
        assert "relied_on_heads" not in run.data.metrics  # too few articles for that test
    assert columns(client, audit)[:4] == ["rouge1", "rouge2", "rougeLsum", "positional_heads"]
    assert {"copy/rouge1", "max_delta_nll"} <= set(columns(client, audit))


def test_an_audits_heads_are_metrics_and_tables_and_given_summaries_are_not_the_models(released, elsewhere):
    audit = Path(shutil.copytree(released / "0.3.0" / AUDIT, "audit"))
    heads, facts = pd.read_csv(audit / "heads.csv", float_precision="round_trip"), read(audit / "run.json")
    facts["settings"]["decoding"] = None
    (audit / "run.json").write_text(json.dumps(facts))
    track(audit)
    client, (run,) = mlflow_runs(elsewhere, "headwise")
    assert run.data.metrics["encoder.0.1/nep_excess"] == heads["nep_excess"][1]
    assert {name for name in run.data.metrics if "rouge1" in name} == {"given_rouge1", "lead_rouge1"}

    assert "positional_heads" in run.data.metrics and "entity_heads" not in run.data.metrics  # of 4 articles

    table = client.load_table(run.info.experiment_id, "heads.json").set_index("head")
    assert len(table) == len(heads) and table.loc["encoder.0.1", "nep"] == pytest.approx(heads["nep"][1], abs=1e-4)
    roles = client.load_table(run.info.experiment_id, "roles.json").set_index("role")["heads"]
    strongest = heads.loc[heads["neighbor_ratio"].idxmax()]
    assert roles["positional"].startswith("{kind}.{layer}.{head}, ".format_map(strongest))
    assert (roles["sink"], roles["entity"]) == ("none", "not tested")


@pytest.mark.system
def test_a_users_class_joins_the_headline_and_the_tables(checkpoints, demo, elsewhere):
    Path("classes.yaml").write_text('"50%": {words: [the, a]}')
    options = {"summaries": "references", "taggers": "none", "classes": "classes.yaml", "max_words": 30, "limit": 30}
    audit = headwise.audit(checkpoints["copy"], demo, out="audit", **options)
    track("audit")
    client, (run,) = mlflow_runs(elsewhere, "headwise")
    holders = int(audit.heads["role"].str.contains("class:").sum())
    assert run.data.metrics["2 roles/class_50-25-_heads"] == holders and "class_50-25-_heads" in columns(client, run)
    assert run.data.metrics["encoder.0.1/class_50-25-_excess"] == audit.heads["class_50%_excess"][1]
    assert "class_50%_excess" in client.load_table(run.info.experiment_id, "heads.json")
    assert client.load_table(run.info.experiment_id, "roles.json")["role"].iloc[-1].startswith("class:50")


def test_a_bad_folder_is_named_and_nothing_is_logged(released, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    good = released / "0.3.0" / AUDIT
    cut = Path(shutil.copytree(released / "0.3.0" / OUT / "comparison", "cut"))
    (cut / "runs.csv").write_text((cut / "runs.csv").read_text()[:-5])
    for name, facts in (("later", {"format": 1, "holds": "dreams"}), ("newer", {"format": 99}), ("other", [1])):
        Path(name).mkdir()
        Path(name, "run.json").write_text(json.dumps(facts))
    for folder, message in (
        ("absent", "absent not found"),
        (good / "heads.csv", "is a file"),
        (good.parent, "such as .*audits/copy-1"),
        (cut, "runs.csv is not as Headwise wrote it"),
        ("later", "holds dreams.*Upgrade"),
        ("newer", "has format 99"),
        ("other", "Headwise did not write"),
    ):
        with pytest.raises(HeadwiseError, match=message):
            track(good, folder)
    with pytest.raises(HeadwiseError, match="holds a password") as error:
        track(good, tracking_uri="http://ann:s3cret@127.0.0.1:1")
    assert "s3cret" not in str(error.value) and not Path("mlruns").exists()
    monkeypatch.chdir(good)
    with pytest.raises(HeadwiseError, match="Track it from outside"):
        track(".")


def test_a_new_kind_needs_no_code_and_a_stopped_call_leaves_no_second_run(elsewhere, plant, monkeypatch):
    plant("one", seconds=90, settings={"a (b)": 1})
    Path("one/model.safetensors").write_text("large")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("mlflow.MlflowClient.log_artifact", lambda *_: 1 / 0)
        track("one")
    track("one", plant("slower", seconds=95, settings={"a (b)": 1}), plant("other", risks=(1, 1)))
    track(plant("seeds", runs={"a-1": {"seed": 1}, "a-2": {"seed": 2}}))
    client, runs = by_name(elsewhere, "headwise")
    assert listed(mlflow_runs(elsewhere, "headwise")[1]) == [
        (name, "FINISHED") for name in ("one", "other", "seeds/a-1", "seeds/a-2")
    ]
    one = runs["one"]
    assert one.data.metrics == {
        "planted/risk": 0.5,
        "6 planted/risk": 0.5,
        "planted/cross.0.1/class_été u002850u0025u0029": 2,
    }
    assert one.info.end_time - one.info.start_time == 90_000
    assert {item.path for item in client.list_artifacts(one.info.run_id)} == {"report.html", "run.json", "words.csv"}
    assert history(client, runs["seeds/a-2"], "planted/loss") == [(0, 3), (8, 2)]
    assert columns(client, one) == ["planted/risk", "planted/loss", "articles"]


def test_runs_of_format_1_keep_their_ids_and_gain_the_headline(study):
    client, before = by_name(study)
    ends = client.get_metric_history(before["copy-1"].info.run_id, "train_loss")
    with closing(sqlite3.connect("mlruns/mlflow.db")) as database, database:  # as after a resume at step 2
        database.execute("UPDATE metrics SET timestamp = timestamp + 999999 WHERE key = 'train_loss' AND step <= 2")
    assert history(client, before["copy-1"], "train_loss")[-1][0] == 2

    mirror.track(Study())
    ours = track(shutil.copytree(AUDIT, "kept"), OUT / "interventions/copy-1", OUT / "comparison")
    assert [(run.name, run.new) for run in ours] == [("copy-1", False), ("copy-1", False), ("comparison", False)]
    assert [run.info.run_id for run in mlflow_runs(study)[1]] == [run.info.run_id for run in before.values()]
    for name, run in by_name(study)[1].items():
        assert before[name].data.metrics.items() <= run.data.metrics.items()
        assert (run.data.params, run.data.tags["headwise.current"]) == (before[name].data.params, "true")
    run = by_name(study)[1]["copy-1"]
    assert [run.data.metrics[name] for name in sorted(run.data.metrics)[:3]] == [
        2.9412,
        0,
        2.9412,
    ]  # ROUGE-1, -2, -Lsum
    assert history(client, run, "train_loss")[-1] == (4, ends[-1].value)
    assert run.info.end_time - run.info.start_time == 700
    assert len(client.load_table(run.info.experiment_id, "heads.json", [run.info.run_id])) == 6


def test_runs_of_format_2_are_found_again_with_all_their_folders(released, tmp_path, monkeypatch):
    monkeypatch.chdir(study := shutil.copytree(released / "0.4.0", tmp_path / "study"))
    before = by_name(study)[1]
    mirror.track(Study())
    names = ("audits/copy-1", "interventions/copy-1", "faithfulness/copy-1", "timelines/copy", "comparison")
    assert not [run for run in track(*(OUT / name for name in names)) if run.new]
    assert [run.info.run_id for run in mlflow_runs(study)[1]] == [run.info.run_id for run in before.values()]
    for name, run in by_name(study)[1].items():
        assert before[name].data.metrics.items() <= run.data.metrics.items()
        assert (run.data.params, run.data.tags["headwise.current"]) == (before[name].data.params, "true")


def test_runs_of_format_1_are_known_without_their_study(study):
    Path("params.yaml").unlink()
    found = track(AUDIT, OUT / "interventions/copy-1", OUT / "comparison", AUDIT / "norm")
    assert [(run.name, run.experiment, run.new) for run in found] == [
        *[("copy-1", "demo", False)] * 2,
        ("comparison", "demo", False),
        ("out/demo/audits/copy-1/norm", "headwise", True),
    ]


@pytest.mark.system
def test_a_studys_further_folders_join_their_run_unless_they_are_of_another_model(small_study, plant, capsys):
    def current():
        mirror.track(Study())
        client, runs = mlflow_runs(small_study)
        return client, {run.info.run_name: run for run in runs if run.data.tags["headwise.current"] == "true"}

    model = read(AUDIT / "run.json")["model"]
    first = by_name(small_study)[1]["copy-1"].info.run_id
    plant(OUT / "checks/copy-1", model=model)
    plant(OUT / "examples/copy-1/2", risks=(1, 1))
    plant(OUT / "courses/copy", runs={"copy-1": {"seed": 1, "model": model}, "copy-2": {"seed": 2}})
    plant(OUT / "stale/copy-1", risks=(0, 0), model=model | {"training": {"key": "another"}})
    track(plant("mine", risks=(0.1, 0.1)))
    (OUT / "report.html").write_text(
        '<a href="#copy-1">Up</a> <a class="head" href="audits/copy-1/report.html#head=cross.0.1">cross.0.1</a>'
        '<a href="checks/copy-1/report.html">Open it</a>'
    )
    client, runs = current()
    run = runs["copy-1"]
    assert (run.info.run_id, sorted(runs)) == (first, ["comparison", "copy-1", "mine"])
    assert {name: value for name, value in run.data.metrics.items() if name.endswith("risk")} == {
        "planted/risk": 0.5,
        "6 planted/risk": 0.5,
        "planted/2/risk": 1,
    }
    assert history(client, run, "planted/loss") == [(0, 3), (8, 1)]
    assert "stale/copy-1 is not logged with copy-1: its model.training.key" in capsys.readouterr().err
    assert Path(f"mlruns/artifacts/{first}/artifacts/examples/2/words.csv").is_file()
    page = Path(f"mlruns/artifacts/{runs['comparison'].info.run_id}/artifacts/study-report.html").read_text()
    assert re.findall('href="(.*?)"', page) == ["#copy-1"] and "the run copy-1, Artifacts, checks/report.html" in page
    current()
    assert "up to date" in capsys.readouterr().err
    plant(OUT / "courses/copy", runs={"copy-1": {"seed": 1, "model": model}, "copy-3": {"seed": 3}})
    assert current()[1]["copy-1"].info.run_id == first

    (changed,) = track(plant(OUT / "checks/copy-1", risks=(0.75, 0.75), model=model))
    run = current()[1]["copy-1"]
    assert (changed.new, run.info.run_id, run.data.metrics["planted/risk"]) == (True, changed.run_id, 0.75)
    assert client.get_run(first).data.metrics["planted/risk"] == 0.5


def test_a_resumed_training_ends_on_its_last_step_and_lasts_as_long_as_it_trained(small_study):
    edit(small_study, profile="resumed")
    out = OUT.rename("out/resumed")
    with (out / "models/copy-1/curves.csv").open() as file:
        losses = [(int(row["step"]), float(row["value"])) for row in csv.DictReader(file) if "train" in row["curve"]]
    with live_run("resumed", "copy-1", read(out / "models/copy-1/training.json")["key"]) as curves:
        state = SimpleNamespace(log_history=[{"step": 2, "loss": losses[1][1]}], global_step=3)
        curves.on_train_begin(None, state, None)
        curves.on_log(None, state, None, {"loss": losses[2][1]})
    client, (live,) = mlflow_runs(small_study, "resumed")
    assert history(client, live, "train_loss") == losses[1:3]
    mirror.track(Study())
    run = by_name(small_study, "resumed")[1]["copy-1"]
    assert (run.info.run_id, history(client, run, "train_loss")) == (live.info.run_id, losses)
    assert run.info.end_time - run.info.start_time == 1000 * run.data.metrics["training_seconds"] == 700


@given(NAMES, NAMES)
@example("a//b", "a/b")
@example("../a", ".")
@example("x" * 300 + "a", "x" * 300 + "b")
def test_mlflow_takes_any_name_and_keeps_two_apart(one, other):
    _validate_metric_name(valid_name(one))
    assert valid_name(valid_name(one)) == valid_name(one)
    assert (valid_name(one) == valid_name(other)) == (one == other)


@pytest.mark.system
def test_calls_at_once_make_one_store_and_one_run_as_does_a_deleted_store(released, warm_start, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = released / "0.2.0" / AUDIT
    command = ["headwise", "track", folder]
    started = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    said = [process.communicate()[0] for process in started]
    assert [process.returncode for process in started] == [0, 0, 0]
    assert sorted("logged as" in lines for lines in said) == [False, False, True]
    assert listed(mlflow_runs(tmp_path, "headwise", deleted=True)[1]) == [("audits/copy-1", "FINISHED")]

    shutil.rmtree("mlruns")
    assert track(folder)[0].new
    with closing(sqlite3.connect("mlruns/mlflow.db")) as database:
        assert database.execute("SELECT name FROM runs").fetchall() == [("audits/copy-1",)]
