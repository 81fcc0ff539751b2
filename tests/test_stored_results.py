"""What release 0.2.0 added to a study still opens: variants, interventions, comparisons and sweeps."""

import json
import tarfile
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest

import headwise
from headwise.corpus.splits import load_records
from headwise.errors import HeadwiseError
from headwise.jobs.attack.replay import saved_attack
from headwise.jobs.attack.run_adversary import Listen
from headwise.jobs.audit.report import Audit
from headwise.jobs.compare.report import Comparison
from headwise.jobs.compare.run_audits import Run
from headwise.jobs.compare.run_matching import match_tables
from headwise.jobs.intervene.report import InterventionResults
from headwise.metrics.families.spread import jensen_shannon
from headwise.report.pages import write_report
from headwise.study.params import load_params
from headwise.study.sweep.settings import load_sweep

OUT = Path("out/demo")
INTERVENED = OUT / "interventions/copy-1"


@pytest.fixture(autouse=True)
def released_study(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parent / "fixtures/study-0.2.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("run", ["mixed-1", "luong-1"])
def test_a_variants_checkpoint_attends_as_it_did(run):
    audit, model = Audit(OUT / "audits" / run), headwise.load(OUT / "models" / run)
    article = audit.articles.iloc[0]
    reading = next(model.attend([article["text"]], [article["reference"]]))
    with np.load(audit.folder / "rows.npz") as rows:
        for kind, attention in reading.attention.items():
            assert attention.weights[:, rows[f"0.{kind}.words"]] == pytest.approx(rows[f"0.{kind}.weights"], abs=1e-3)


def test_an_attack_replays_and_the_verdicts_read():
    (row,), model = InterventionResults(INTERVENED).table("attack"), headwise.load(OUT / "models/copy-1")
    ((head, edit),) = saved_attack(INTERVENED, row["id"], row["name"]).items()
    with model.edited({head: (listen := Listen())}):
        model.log_probs([load_records(OUT / "splits", "validation", 1)[0].article], [row["summary_before"]])
    assert jensen_shannon(edit.weights, listen.weights.cpu()).mean().item() == pytest.approx(row["jsd"], abs=1e-4)
    result = InterventionResults(INTERVENED)
    assert len(result.findings_at("detail")[0].table) == 6 and set(result.published()) >= {"verdicts", "attacks"}
    write_report(result)
    assert "Adversarial attention" in result.report.read_text()


def test_its_audits_match_as_they_did():
    stored = Comparison(OUT / "comparison")
    said = " ".join(map(str, stored.findings()))
    assert all(f" of {name} (" in said for name in load_params().models) and "tests found too much" in said
    entries = [Run(run, name, Audit(OUT / "audits" / run)) for run, name in stored.run["runs"].items()]
    pd.testing.assert_series_equal(
        match_tables(entries)[0]["matching"]["distance"], stored.tables["matching"]["distance"]
    )


def test_its_sweep_opens():
    (trial,) = optuna.load_study(
        study_name="demo/sweep", storage=f"sqlite:///{(OUT / 'sweeps/sweep/optuna.db').resolve()}"
    ).trials
    assert list(load_sweep(Path("sweep.yaml")).objectives) == ["validation_loss"]
    assert trial.value == pytest.approx(
        json.loads((OUT / "models/copy-1/training.json").read_text())["validation_loss"]
    )


@pytest.mark.parametrize(("kind", "folder"), [(InterventionResults, INTERVENED), (Comparison, OUT / "comparison")])
def test_a_newer_format_is_refused(kind, folder):
    (folder / "run.json").write_text(json.dumps(kind(folder).run | {"format": 99}))
    with pytest.raises(HeadwiseError, match="has format 99.*Upgrade Headwise"):
        kind(folder)
