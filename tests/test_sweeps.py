"""`headwise sweep` in a tiny study, with the embedded store and with PostgreSQL."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from statistics import fmean

import optuna
import pytest
from ruamel.yaml import YAML
from studies import edit, free_port, listed, mlflow_runs, new_study, read, rigged, run, start, wait_for

from headwise.tables import read_csv

pytestmark = pytest.mark.system
RATE = "models.copy.training.learning_rate"
SWEEP = ("headwise", "sweep", "tiny.yaml")
STEP = "headwise.training.callbacks:ProgressCallback.on_step_end"


def write_sweep(study, **sweep):
    YAML().dump({"objectives": {"validation_loss": "minimize"}} | sweep, study / "tiny.yaml")


def trials(study, name="tiny"):
    return read_csv(study / f"out/demo/sweeps/{name}/results/trials.csv")


@pytest.fixture(scope="module")
def searched(request, tmp_path_factory):
    """Straight after `headwise init`. The second rate diverges, the third is the best and the last learns nothing."""
    study = new_study(request, tmp_path_factory.mktemp("sweep") / "my study")
    objectives = {"validation_loss": "minimize", "max_pos_kl_excess": "maximize"}
    space = {RATE: [0.004, 1e30, 0.03, 1e-9]}
    write_sweep(study, objectives=objectives, seeds=[3, 4], sampler="grid", space=space, pruning={"after_trials": 2})
    return study, run(study, *SWEEP)


@pytest.fixture
def study(searched, tmp_path):
    """With splits and tags, and without trials."""
    study = shutil.copytree(searched[0], tmp_path / "study", symlinks=True, ignore=shutil.ignore_patterns("sweeps"))
    client, runs = mlflow_runs(study, "demo sweeps")
    for each in runs:  # quicker than making a new store
        client.delete_run(each.info.run_id)
    return study


def test_a_search_prunes_survives_a_divergence_and_averages_its_seeds_on_the_validation_split(searched):
    study, said = searched
    table = trials(study)
    assert list(table["state"]) == ["complete", "fail", "complete", "pruned"]
    assert "not finite" in table["reason"][1]
    assert "above the median at step 2" in table["reason"][3]
    assert "trial 2 is best" in said
    audits = [study / f"out/demo/sweeps/tiny/trials/2/copy-{seed}" for seed in (3, 4)]
    facts = [read(folder / "run.json") for folder in audits]
    assert [(each["corpus"]["split"], each["articles"]) for each in facts] == [("validation", 5)] * 2
    assert all(line.startswith('{"id": "validation-') for line in (audits[0] / "articles.jsonl").open())
    assert table["validation_loss"][2] == fmean(each["model"]["training"]["validation_loss"] for each in facts)
    largest = [read_csv(folder / "heads.csv")["pos_kl_excess"].max() for folder in audits]
    assert table["max_pos_kl_excess"][2] == fmean(largest)
    assert not (study / "out/demo/sweeps/tiny/tags").exists()  # it used the pipeline's


def test_each_trial_is_a_child_run_and_the_parent_has_the_plots(searched):
    client, (parent, *children) = mlflow_runs(searched[0], "demo sweeps")
    states = ["FINISHED", "FAILED", "FINISHED", "FINISHED"]
    assert listed([parent, *children]) == [("tiny", "FINISHED"), *((f"trial-{n}", states[n]) for n in range(4))]
    assert {child.data.tags["mlflow.parentRunId"] for child in children} == {parent.info.run_id}
    assert children[3].data.tags["headwise.state"] == "pruned"
    assert children[2].data.params == {RATE: "0.03"}
    assert children[2].data.metrics["rouge1"] == trials(searched[0])["rouge1"][2]
    curve = client.get_metric_history(children[2].info.run_id, "copy-3/validation_loss")
    assert [point.step for point in curve] == [2, 4, 6]
    files = {item.path for item in client.list_artifacts(parent.info.run_id)}
    assert {"params.yaml", "trials.csv", "pareto_front.png", "validation_loss.png"} <= files


def test_dvc_repro_reproduces_the_best_trial_and_the_sweep_still_resumes(searched, tmp_path):
    study = shutil.copytree(searched[0], tmp_path / "study", symlinks=True)
    sweep = study / "out/demo/sweeps/tiny"
    shutil.copyfile(sweep / "results/params.yaml", study / "params.yaml")
    run(study, "dvc", "repro", "train")
    for name in ("copy-3", "copy-4"):
        model = study / read(sweep / f"trials/2/{name}/run.json")["model"]["name"]
        again = study / "out/demo/models" / name
        assert (again / "model.safetensors").read_bytes() == (model / "model.safetensors").read_bytes()
    assert not re.search(r"Trial \d", run(study, *SWEEP))
    assert len(mlflow_runs(study, "demo sweeps")[1]) == 5

    space = {"models.copy.training.weight_decay": [0.0, 0.5]}  # The first is the study's own, and is not trained again.
    more = {"objectives": {"validation_loss": "minimize"}, "seeds": [3], "sampler": "grid", "space": space}
    YAML().dump(more, study / "more.yaml")
    run(study, "headwise", "sweep", "more.yaml")
    (trained,) = study.glob("out/demo/sweeps/more/models/*/copy-3/training.json")
    losses = [read(file)["validation_loss"] for file in (trained, study / "out/demo/models/copy-3/training.json")]
    assert read(trained)["settings"]["training"]["weight_decay"] == 0.5
    assert sorted(trials(study, "more")["validation_loss"]) == pytest.approx(sorted(losses))

    edit(study, models={"copy": {"training": {"steps": 7}}})
    assert "has changed since it began, in its settings" in run(study, *SWEEP, fails=True)


def test_a_killed_seed_sweep_resumes_its_trial_from_the_checkpoint_and_names_no_best_seed(searched, study, tmp_path):
    write_sweep(study, seeds=[3, 4], fixed={RATE: 0.03})
    run(
        study,
        *SWEEP,
        fails=True,
        **rigged(tmp_path / "rig", "headwise", f"hooks.before({STEP!r}, hooks.kill_self, 11)"),
    )
    said = run(study, *SWEEP)
    assert re.findall(r"Trial (\d):|Resuming at (step \d)", said) == [("1", ""), ("", "step 4")]
    whole = trials(searched[0]).loc[2]
    assert list(trials(study)["validation_loss"]) == [whole[f"copy-{seed}/best_validation_loss"] for seed in (3, 4)]
    assert f"over the seeds: validation_loss {whole['validation_loss']:.4g}" in said
    assert YAML().load(study / "out/demo/sweeps/tiny/results/params.yaml")["seeds"] == [3, 4]
    assert [status for _, status in listed(mlflow_runs(study, "demo sweeps")[1])] == ["FINISHED"] * 3


def test_a_trial_that_always_kills_its_worker_is_given_up(study, tmp_path):
    write_sweep(study, seeds=[1])
    code = (
        "from headwise.study.sweep import worker\nworker.ATTEMPTS, worker.run_trial = 2, lambda *_: hooks.kill_self()"
    )
    said = [run(study, *SWEEP, fails=True, **rigged(tmp_path / "rig", "headwise", code)) for _ in range(3)]
    assert ["killed on purpose" in each for each in said] == [True, True, False]
    assert "stopped its worker 2 times" in said[2]
    assert "No trial was completed (1 failed)" in said[2]


def test_a_trial_that_the_model_refuses_fails_with_the_reason_and_the_sweep_goes_on(study):
    fixed = {"models.copy.training.supervision": [{"heads": ["encoder.0.1"], "tag": "NOUN", "articles": 20}]}
    write_sweep(study, sampler="grid", fixed=fixed, space={"models.copy.architecture.heads": [1, 2]})
    run(study, *SWEEP)
    assert list(trials(study)["state"]) == ["fail", "complete"]
    assert "encoder.0.1" in trials(study)["reason"][0]


def test_trials_share_a_model_when_they_can_and_get_their_own_tags_when_they_must(study):
    space = {"corpus.max_words": [40, 20], "models.copy.decoding.max_length": [4, 6]}
    write_sweep(study, objectives={"rouge1": "maximize"}, sampler="grid", space=space)
    run(study, *SWEEP, "--trials", "3")
    sweep = study / "out/demo/sweeps/tiny"
    assert len(list(sweep.glob("models/*/copy-1"))) == 2
    assert len(list(sweep.glob("tags/*/validation.jsonl"))) == 1
    settings = [read(sweep / f"trials/{number}/copy-1/run.json")["settings"] for number in range(3)]
    lengths = [(each["max_words"], each["decoding"]["max_length"]) for each in settings]
    assert lengths == [(40, 4), (40, 6), (20, 4)]


@pytest.fixture
def postgres():
    """A throwaway cluster on loopback. PostgreSQL does not run as root."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    if programs is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not in /usr/lib/postgresql")
    user, port = {"user": "postgres"} if os.getuid() == 0 else {}, free_port()
    with tempfile.TemporaryDirectory() as folder:

        def call(program, *arguments):
            subprocess.run([programs / program, "-D", "data", *arguments], cwd=folder, check=True, **user)

        Path(folder, "password").write_text("s3cret-word")
        if user:
            shutil.chown(folder, "postgres")
        call(
            "initdb", "--no-sync", "--username=sweeper", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8"
        )
        options = f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c fsync=off"
        call("pg_ctl", "--wait", "--log=log", "-o", options, "start")
        try:
            yield f"postgresql://sweeper@127.0.0.1:{port}/postgres"
        finally:
            call("pg_ctl", "--mode=immediate", "stop")


def test_four_workers_share_postgresql_and_take_over_a_killed_workers_trial(study, postgres, tmp_path, monkeypatch):
    """Eight trials in a space of eight points, where a sampler left to itself repeats some."""
    write_sweep(study, trials=8, space={RATE: [0.001, 0.002, 0.004, 0.008], "models.copy.architecture.heads": [1, 2]})
    edit(study, machines={"sweep_storage": postgres})
    assert "password authentication failed" in run(study, *SWEEP, fails=True, PGPASSWORD="wrong")
    monkeypatch.setenv("PGPASSWORD", "s3cret-word")
    markers, logs = ([tmp_path / f"{kind}{number}" for number in range(4)] for kind in ("paused", "log"))
    workers = []
    try:
        for marker, log in zip(markers, logs, strict=True):
            rig = rigged(
                marker.with_suffix(".rig"), "headwise", f"hooks.before({STEP!r}, lambda: hooks.pause('{marker}'), 3)"
            )
            workers.append(start(study, *SWEEP, log=log, **rig))
        wait_for(lambda: all(map(Path.exists, markers)) or any(each.poll() is not None for each in workers))
        os.kill(int(markers[0].read_text()), signal.SIGKILL)
        for marker in markers:
            marker.unlink()
        assert [bool(each.wait(240)) for each in workers] == [True, False, False, False]
    finally:
        for worker in workers:
            worker.kill()
        print(*(log.read_text() for log in logs if log.exists()))
    stored = optuna.load_study(study_name="demo/tiny", storage=postgres.replace("ql:", "ql+psycopg:")).trials
    assert [trial.state.name for trial in stored] == ["COMPLETE"] * 8
    assert len({tuple(sorted(trial.params.items())) for trial in stored}) == 8
    (lost,), others = re.findall(r"Trial (\d):", logs[0].read_text()), "".join(log.read_text() for log in logs[1:])
    assert re.findall(r"Trial (\d) was stopped", others) == [lost]
    assert sorted(re.findall(r"Trial (\d):", others)) == list("01234567")
    names = ["tiny", *(f"trial-{number}" for number in range(8))]
    assert listed(mlflow_runs(study, "demo sweeps")[1]) == [(name, "FINISHED") for name in names]
    written = [*logs, *(file for name in ("out", "mlruns") for file in (study / name).rglob("*") if file.is_file())]
    assert not any(b"s3cret-word" in file.read_bytes() for file in written)


def test_an_unreachable_storage_is_named(study):
    write_sweep(study)
    edit(study, machines={"sweep_storage": (address := f"postgresql://127.0.0.1:{free_port()}/sweeps")})
    assert re.fullmatch(
        f"error: The sweep's storage, {address}, cannot be used: .*refused.*\n", run(study, *SWEEP, fails=True)
    )
