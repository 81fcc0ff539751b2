import json
import subprocess
import sys
from collections import ChainMap
from functools import partial
from pathlib import Path

import pytest
import tiny
from click.testing import CliRunner
from pages import text_of

import headwise
from headwise.cli.app import app
from headwise.jobs.audit.report import Audit
from headwise.jobs.audit.settings import AuditSettings

RELEASED_OPTIONS = Path(__file__).parent / "fixtures/released_options.txt"  # A line has a command and its options.


def call(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False).stdout


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "headwise", "--help"], capture_output=True, text=True
    )
    assert "audit" in done.stdout
    assert {line.split()[-1] for line in done.stderr.splitlines()}.isdisjoint({"torch", "numpy", "pandas"})


def test_help_puts_a_commands_own_options_first_and_the_reading_options_last():
    own, _, shared = call("audit", "--help").partition("\nDecoding")
    assert "--rank" in own and "--norm-weighted" in own and "--encoding" not in own
    assert "--encoding" in shared.partition("Reading the corpus")[2]
    assert "Other commands" not in call("--help")


def test_bad_input_is_a_message_not_a_traceback(tmp_path):
    done = subprocess.run(["headwise", "import", "absent.jsonl"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert done.stderr.startswith("error: absent.jsonl not found")


def test_summaries_go_from_summarize_to_rouge_and_audit(demo, checkpoints, flair_taggers, tmp_path, no_page):
    (tmp_path / "out.jsonl").write_text(
        call("summarize", checkpoints["t5"], demo, "--split", "validation", "--beams", 1)
    )
    assert [row["id"] for row in tiny.rows(tmp_path, "out")] == [row["id"] for row in tiny.rows(demo, "validation")]
    scores = json.loads(call("rouge", tmp_path / "out.jsonl", demo / "validation.jsonl"))
    command = ["audit", checkpoints["t5"], demo / "validation.jsonl", "--pos-tagger", "lexicon"]
    command += ["--ner-tagger", flair_taggers["ner_tagger"]]
    *answer, caveats, report = call(*command, "--out", tmp_path / "decoded", "--beams", 1).splitlines()
    assert len(answer) <= 5 and "caveats" in caveats and report == f"Report: {tmp_path / 'decoded/report.html'}"
    assert "Parts of speech: lexicon" in text_of(tmp_path / "decoded")
    call(*command, "--out", tmp_path / "given", "--summaries", tmp_path / "out.jsonl")
    assert "were given" in text_of(tmp_path / "given")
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


def test_every_released_option_is_still_offered():
    for command, *released in map(str.split, RELEASED_OPTIONS.read_text().splitlines()):
        offered = {name for each in app.commands[command].params for name in (*each.opts, *each.secondary_opts)}
        assert set(released) - offered == set(), command


LOADING = dict.fromkeys(["tokenizer", "prompt", "system", "chat_template", "device", "dtype"])
SHARED = LOADING | dict.fromkeys(["split", "max_words", "reading"])
SUMMARIES = dict.fromkeys(["summaries", "summaries_column", "summaries_id_column"])
TAGGERS = {"taggers": "auto", "pos_tagger": None, "ner_tagger": None}
CHANGING = {"limit": None, "decoding": None, "audit": None, "seed": 0, "reference_format": "model"}
RANKING = {"exact": None, "minutes": None}
RELEASED_KEYWORDS = {
    "audit": [
        SUMMARIES | TAGGERS | RANKING,
        dict.fromkeys(["limit", "beams", "decoding", "analysis", "classes", "modes"]),
        {"batch_size": 16, "norm_weighted": False, "rank": False, "show": ()},
    ],
    "rank": [CHANGING, RANKING, {"modes": None, "min_delta_nll": 0.01}],
    "prune": [CHANGING, {"rounds": 6, "points": 3, "decoded_articles": None, "controls": 3, "batch_size": 16}],
    "ablate": [
        CHANGING,
        {"heads": (), "roles": (), "modes": ("zero", "uniform"), "layers": [], "sets": {}, "controls": None},
        {"decode": False, "batch_size": 16, "min_delta_nll": 0.01},
    ],
    "explain": [SUMMARIES, dict.fromkeys(["id", "summary", "word", "encoder", "decoding"]), {"exact": 3}],
    "faithfulness": [SUMMARIES, dict.fromkeys(["probe", "limit", "decoding"]), {"fit": False, "batch_size": 16}],
    "timeline": [
        SUMMARIES | TAGGERS | dict.fromkeys(["limit", "base", "analysis"]),
        {"steps": (), "revisions": (), "exact_articles": 10, "exact_heads": 24},
    ],
}


@pytest.mark.parametrize("name", RELEASED_KEYWORDS)
def test_every_released_keyword_is_still_taken_and_its_default_changes_nothing(name, monkeypatch):
    monkeypatch.setattr("headwise.api.run", lambda settings: settings)
    function = partial(getattr(headwise, name), "model", "corpus", "out", **({"keep": 0.5} if name == "prune" else {}))
    assert function(**ChainMap(SHARED, *RELEASED_KEYWORDS[name])).model_dump() == function().model_dump()
    with pytest.raises(headwise.HeadwiseError, match="Did you mean 'max_words'"):
        function(max_word=None)


def test_an_examples_name_is_no_input_though_a_folder_is_called_so(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("numbers").mkdir()
    settings = AuditSettings(model="model", corpus="corpus", out="numbers", classes=("numbers", "own.yaml"))
    assert settings.inputs()["classes"] == ["own.yaml"]


def test_a_job_replaces_neither_its_audit_nor_a_part_that_it_would_not_make_again(demo, tmp_path, no_page):
    model, rows = tiny.copy_summarizer(["the"], 0), tiny.rows(demo, "test")[:2]
    options = {"taggers": "none", "summaries": "references", "max_words": 20}
    audit = headwise.audit(model, rows, tmp_path / "audit", norm_weighted=True, **options)
    with pytest.raises(headwise.HeadwiseError, match="holds norm, which this command would delete"):
        headwise.audit(model, rows, audit.folder, **options)
    for given in (audit, audit.folder):
        with pytest.raises(headwise.HeadwiseError, match="is read by this command"):
            headwise.ablate(model, rows, tmp_path, audit=given)
