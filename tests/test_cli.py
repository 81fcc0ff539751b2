import json
import subprocess
import sys

import pytest
import tiny
from typer.testing import CliRunner

import headwise
from headwise.cli.app import app
from headwise.jobs.audit.folder import Audit


def call(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False).stdout


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "headwise", "--help"], capture_output=True, text=True
    )
    assert "audit" in done.stdout
    assert {line.split()[-1] for line in done.stderr.splitlines()}.isdisjoint({"torch", "numpy", "pandas", "pydantic"})


def test_help_puts_a_commands_own_options_first_and_the_reading_options_last():
    own, _, shared = call("audit", "--help").partition("\nDecoding:")
    assert "--rank" in own and "--encoding" not in own
    assert "--encoding" in shared.partition("Reading the corpus")[2]
    assert "Other commands" not in call("--help")


def test_bad_input_is_a_message_not_a_traceback(tmp_path):
    done = subprocess.run(["headwise", "import", "absent.jsonl"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert done.stderr.startswith("error: absent.jsonl not found")


def test_summaries_go_from_summarize_to_rouge_and_audit(demo, checkpoints, flair_taggers, tmp_path):
    (tmp_path / "out.jsonl").write_text(
        call("summarize", checkpoints["t5"], demo, "--split", "validation", "--beams", 1)
    )
    assert [row["id"] for row in tiny.rows(tmp_path, "out")] == [row["id"] for row in tiny.rows(demo, "validation")]
    scores = json.loads(call("rouge", tmp_path / "out.jsonl", demo / "validation.jsonl"))
    command = ["audit", checkpoints["t5"], demo / "validation.jsonl", "--pos-tagger", "lexicon"]
    command += ["--ner-tagger", flair_taggers["ner_tagger"]]
    assert "Parts of speech: lexicon" in call(*command, "--out", tmp_path / "decoded", "--beams", 1)
    assert "were given" in call(*command, "--out", tmp_path / "given", "--summaries", tmp_path / "out.jsonl")
    given, decoded = (Audit(tmp_path / name) for name in ("given", "decoded"))
    assert given.articles.equals(decoded.articles)
    # A random model writes tokens that its text does not split back into, and only the encoder never sees them.
    assert given.scores.query("kind == 'encoder'").equals(decoded.scores.query("kind == 'encoder'"))
    assert json.loads((tmp_path / "given/run.json").read_text())["rouge"] == scores


def test_an_unsupported_model_is_refused_before_any_work(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "prophetnet", "is_encoder_decoder": true}')
    with pytest.raises(headwise.HeadwiseError, match="'prophetnet'"):
        call("audit", tmp_path, "a corpus that is never opened", "--out", tmp_path / "audit")


def test_init_and_use_lose_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "profiles").mkdir()
    for name in ("dvc.yaml", "profiles/a.yaml", "profiles/b.yaml"):
        (tmp_path / name).write_text(name)
    with pytest.raises(headwise.HeadwiseError, match="not an empty folder"):
        call("init", tmp_path)
    for edits in ("first", "second"):
        (tmp_path / "params.yaml").write_text(edits)
        call("use", "a")
    call("use", "b")
    assert [file.read_text() for file in sorted(tmp_path.glob("params.*"))] == ["first", "second", "profiles/b.yaml"]
    with pytest.raises(headwise.HeadwiseError, match="Choose from: a, b"):
        call("use", "c")
