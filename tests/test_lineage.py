"""A study as a team uses it: its clone, its pull requests, its pinned models and MLflow's registry."""

import hashlib
import json
import re
import shutil
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML
from studies import GIT, edit, mlflow_runs, new_study, read, run, stages

from headwise.models import checkpoint_files
from headwise.study import fingerprint, revisions
from headwise.study.runs import Study
from headwise.study.tracking.registry import CHECKPOINT

ROOT = Path(__file__).parents[1]


@pytest.fixture
def study(request, tmp_path):
    return new_study(request, tmp_path / "study", finished=True)


@pytest.mark.system
def test_a_clone_repeats_nothing_and_a_change_shows_in_dvcs_diffs(study, tmp_path):
    run(study, "dvc", "remote", "add", "--default", "storage", str(tmp_path / "remote"))
    run(study, *GIT, "commit", "-qam", "Name a remote")
    run(study, "dvc", "push")
    run(tmp_path, "git", "clone", "-q", "study", "clone")
    run(clone := tmp_path / "clone", "dvc", "pull")
    said = run(clone, "dvc", "repro")
    assert stages(said) == set() and "check-summaries':" not in said
    assert run(clone, "git", "status", "--porcelain") == ""
    assert {"requirements.txt", "README.md", ".github/workflows/study.yml"} <= set(
        run(clone, "git", "ls-files").split()
    )

    before = read(clone / "out/demo/metrics/copy-1.json")["validation_loss"]
    assert before == round(read(clone / "out/demo/models/copy-1/training.json")["validation_loss"], 4)
    edit(clone, models={"copy": {"training": {"steps": 8}}})
    run(clone, "dvc", "repro", "report")
    assert re.search(rf"copy-1.json +validation_loss +{before} ", run(clone, "dvc", "metrics", "diff"))
    assert re.search(r"models.copy.training.steps +6 +8", run(clone, "dvc", "params", "diff"))
    run(clone, "dvc", "plots", "diff")
    assert '"rev": "HEAD"' in (clone / "dvc_plots/index.html").read_text()


@pytest.mark.system
def test_a_registered_model_is_tied_to_its_data_and_outlives_another_training(study):
    run(study, "dvc", "repro")  # The copy has another place.
    client, (_, seed) = mlflow_runs(study)
    assert seed.data.tags["headwise.uncommitted_changes"] == "false"
    data = YAML().load(study / "data.dvc")["outs"][0]["md5"]
    assert {(each.dataset.name, each.dataset.digest) for each in seed.inputs.dataset_inputs} == {
        (split, data) for split in ("train", "validation", "test")
    }
    model = client.get_logged_model(client.get_run(seed.info.run_id).outputs.model_outputs[0].model_id)
    tied = {each.key: (each.value, each.dataset_name, each.dataset_digest) for each in model.metrics}
    assert tied["rouge1"] == (read(study / "out/demo/audits/copy-1/run.json")["rouge"]["rouge1"], "test", data)
    assert tied["best_validation_loss"][1] == "validation"
    assert len(client.get_metric_history(seed.info.run_id, "rouge1")) == 1
    assert not list((study / "mlruns").rglob("*.safetensors"))
    assert "validation/splits.html" in {each.path for each in client.list_artifacts(seed.info.run_id, "validation")}

    def written(name):
        said = run(study, "headwise", "summarize", name, "data", "--limit", "2", "--max-words", "40")
        return [json.loads(line)["summary"] for line in said.splitlines() if line.startswith("{")]

    first, weights = written("out/demo/models/copy-1"), study / "out/demo/models/copy-1/model.safetensors"
    trained = weights.read_bytes()
    (study / "register.py").write_text(
        "import mlflow\nmlflow.set_tracking_uri('sqlite:///mlflow.db')\n"
        f"mlflow.register_model('models:/{model.model_id}', 'news')\n"
        "print(mlflow.pyfunc.load_model('models:/news/1').predict(['Rain fell in Oslo.']))"
    )
    assert re.search(r"^\[['\"].+\]$", run(study, sys.executable, "register.py"), re.MULTILINE)
    edit(study, models={"copy": {"training": {"learning_rate": 0.05}}})
    run(study, "dvc", "repro", "train")
    assert len(first) == 2 and written("models:/news/1") == first
    assert (study / "out/.registry" / model.model_id / weights.name).read_bytes() == trained != weights.read_bytes()
    assert "MLflow has no model" in run(study, "headwise", "summarize", "models:/news@best", "data", fails=True)
    shutil.rmtree(study / ".dvc/cache")
    assert written("models:/news/latest") == first  # The study that logged the model still has its weights.
    original = Path(json.loads(model.tags[CHECKPOINT])["study"], ".dvc/cache")
    away = original.rename(study / "away")
    try:
        assert "not in DVC's cache" in run(study, "headwise", "summarize", "models:/news/1", "data", fails=True)
    finally:
        away.rename(original)


@pytest.mark.hub
def test_a_hub_model_is_pinned_once_and_a_new_pin_repeats_what_reads_it(tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    request.addfinalizer(checkpoint_files.pinned.clear)
    shutil.copyfile(ROOT / "profiles/small.yaml", "params.yaml")
    name, tuned = "google-t5/t5-small", {"training": {}, "decoding": {}}
    edit(tmp_path, seeds=[1], models={"tuned": tuned | {"checkpoint": name}})

    def fingerprints():
        fingerprint.write_fingerprints(Study(), ROOT / "pipeline")
        folder = Path("out/small/fingerprints")
        return {file.relative_to(folder).as_posix(): file.read_text() for file in folder.rglob("*.txt")}

    def repinned(commit):
        stored = read(revisions.REVISIONS)
        revisions.REVISIONS.write_text(json.dumps(stored | {"revisions": stored["revisions"] | {name: commit}}))
        return fingerprints()

    before, commit = fingerprints(), checkpoint_files.from_hub(name, "config.json", "main").parent.name
    assert read(revisions.REVISIONS)["revisions"].keys() == {name, "dslim/bert-base-NER"}
    assert read(revisions.REVISIONS)["revisions"][name] == commit
    after = repinned("0" * 40)
    assert {each for each in before if before[each] != after[each]} == {"models/tuned.txt", "pretrained/t5-small.txt"}
    with pytest.raises(Exception, match="did not deliver"):
        checkpoint_files.from_hub(name, "config.json")

    # A seed that an earlier release trained has no revision in its fingerprint, and is kept until the pin changes.
    unpinned = re.sub(r".*revision of.*\n", "", before["models/tuned.txt"])
    Path("dvc.lock").write_text(hashlib.md5(unpinned.encode()).hexdigest())
    Path("out/small/models/tuned-1").mkdir()
    Path("out/small/models/tuned-1/training.json").write_text(json.dumps({"base_revision": commit}))
    assert repinned("0" * 40)["models/tuned.txt"] != unpinned == repinned(commit)["models/tuned.txt"]
