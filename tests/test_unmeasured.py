"""A value that was not measured is null, in new results and in those that earlier releases stored."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import tiny
from studies import unpack
from tiny import compare

import headwise
from headwise.config import Decoding
from headwise.heads.head import transformer_kinds
from headwise.jobs.audit.report import Audit
from headwise.jobs.compare.report import Comparison
from headwise.metrics.rouge import ROUGE
from headwise.study.report import _reliance, report
from headwise.study.report_tables import result_row
from headwise.study.runs import Run, Study
from headwise.study.tracking.folders import open_folder

TAGGED = {"pos_heads", "entity_heads"}


@pytest.fixture(scope="module")
def audits(no_pages, demo, flair_taggers, tmp_path_factory):
    """Of six articles, which are too few for a tag role."""
    folder, rows = tmp_path_factory.mktemp("unmeasured"), tiny.rows(demo, "test")[:6]
    words = sorted({word for row in rows for word in row["article"].lower().split()})
    options = {"pos_tagger": "lexicon", "ner_tagger": flair_taggers["ner_tagger"], "max_words": 40}
    sources = {
        "own": {"decoding": {"beams": 1, "min_length": 4, "max_length": 6}},
        "references": {"summaries": "references"},
        "shouted": {"summaries": [row["summary"].upper() for row in rows]},
        "given": {"summaries": [rows[0]["summary"]] * len(rows)},
    }
    for seed, (name, source) in enumerate(sources.items()):
        headwise.audit(tiny.copy_summarizer(words, seed), rows, folder / name, **options, **source)
    return folder


@pytest.fixture(params=["0.3.0", "0.4.0"])
def released(request, tmp_path, monkeypatch):
    unpack(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)
    return Path("out/demo")


@pytest.mark.parametrize("name", ["references", "shouted"])
def test_the_references_have_no_rouge_against_themselves(audits, name):
    facts = json.loads((audits / name / "run.json").read_text())
    assert facts["rouge"] is None and 0 < facts["lead_rouge"]["rouge1"] < 100
    assert all(json.loads(line)["rouge"] is None for line in (audits / name / "articles.jsonl").open())
    assert not {"rouge1", "given_rouge1"} & Audit(audits / name).headline().keys()


def test_a_stored_rouge_of_100_is_read_as_null_and_only_a_models_own_is_compared(audits, tmp_path):
    old = shutil.copytree(audits / "references", tmp_path / "old")
    facts, perfect = json.loads((old / "run.json").read_text()), dict.fromkeys(ROUGE, 100.0)
    facts["rouge"] = perfect | {"intervals": dict.fromkeys(ROUGE, [100.0, 100.0])}
    (old / "run.json").write_text(json.dumps(facts | {"format": 1}))
    rows = [json.loads(line) | {"rouge": perfect} for line in (old / "articles.jsonl").open()]
    (old / "articles.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert Audit(old).run["rouge"] is None and Audit(old).articles["rouge"].isna().all()
    assert 0 < Audit(audits / "given").headline()["given_rouge1"] < 100

    names = ["own", "old", "given"]
    found = compare([audits / "own", old, audits / "given"], tmp_path / "out", names)
    assert found.tables["runs"]["rouge1"].notna().tolist() == [True, False, False]
    assert set(found.tables["configurations"].query("metric == 'rouge1'")["configuration"]) == {"own"}
    assert not found.tables["differences"]["metric"].str.startswith("rouge").any()


def test_an_untested_role_has_no_count(audits, tmp_path):
    audit = Audit(audits / "own")
    logged = audit.headline()
    assert not TAGGED & logged.keys() and {"positional_heads", "copying_heads"} <= logged.keys()
    row = result_row(Run("own", "own", None, "own", Decoding(), 6), audit)
    assert [row[name] for name in TAGGED] == [None, None]
    found = compare([audits / "own", audits / "given"], tmp_path / "out")
    for table in ("runs", "kinds"):
        assert pd.read_csv(found.folder / f"{table}.csv").reindex(columns=[*TAGGED]).isna().all(axis=None)


def test_a_studys_answer_says_what_was_not_tested():
    def said(*heads):
        rows = [{"kind": kind, "role": role, "relies": relies} for kind, role, relies in heads]
        audit = SimpleNamespace(kinds={kind.name: kind for kind in transformer_kinds(1, 2, 1, 2)})
        return _reliance({"run": audit}, {"run": SimpleNamespace(needs=dict(enumerate(rows)))})

    assert "was not tested" in said() and "more articles" in said(("cross", "", "undecided"))
    assert said(("encoder", "", "yes"), ("decoder", "positional", "yes")).endswith("1 of those 2 has no role.")
    found = said(("encoder", "", "yes"), ("decoder", "", "yes"), ("decoder", "", "no"))
    assert "2 of those 2 have no role. That counts 1 in the decoder's self-attention" in found


def test_a_stored_study_shows_no_untested_count_and_no_interval_over_seeds(released, monkeypatch):
    monkeypatch.setattr("headwise.study.report._write_page", lambda *_: None)  # The archive has no figures.
    report(Study())
    metrics = json.loads((released / "metrics/copy-1.json").read_text())
    assert metrics["articles"] < 30 and [metrics[name] for name in TAGGED] == [None, None]
    assert metrics["positional_heads"] is not None

    stored, found = pd.read_csv(released / "comparison/runs.csv"), Comparison(released / "comparison")
    assert found.tables["runs"]["rouge1"].tolist() == stored["rouge1"].tolist()
    assert found.tables["runs"].reindex(columns=[*TAGGED]).isna().all(axis=None)
    assert found.tables["configurations"].query("configuration == 'copy'")["low"].isna().all()
    assert "copy/rouge1" in found.metrics() and "copy/rouge1_low" not in found.metrics()

    intervened = open_folder(released / "interventions/copy-1")
    assert intervened.run["units"] < 10 and "max_delta_nll" in (logged := intervened.metrics())
    assert not {"relied_on_heads", "not_relied_on_heads"} & logged.keys()
