"""The kit for a GPU host: its parts, and a rehearsal on the CPU in an environment like the host's."""

import itertools
import json
import os
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
import yaml
from gpu import operations_per_article
from gpu_kit import evaluation, launcher, packing, token_ids, training, wheels
from gpu_kit.plan import Plan, Recipe
from hypothesis import given, settings
from hypothesis import strategies as st
from pretend_gpu import PretendGpu
from rouge_score.rouge_scorer import RougeScorer
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from headwise.config import CopyWarmup
from headwise.config.params import Params
from headwise.errors import HeadwiseError
from headwise.models.summarizer import IGNORED
from headwise.models.word.vocabulary import END, PAD
from headwise.tagging.taggers import Taggers
from headwise.text.sentences import lead, one_sentence_per_line

ROOT = Path(__file__).parents[1]
HOST = ROOT / "benchmarks/gpu_kit/host.txt"
RECIPE = yaml.safe_load(HOST.with_name("recipe.yaml").read_text()) | {
    **{"train_seconds": 2, "trial_seconds": 0.5, "reserve_seconds": 0, "validations": 2, "warmup_steps": 5},
    **{"batch_articles": 8, "learning_rate": 0.01, "copy_warmup": {"steps": 3, "window": 12, "span": 4}},
    **{"searches": [{"min_length": 12}], "search_articles": 4, "trial_articles": 3, "tests": ["tests/test_device.py"]},
}
PROFILE = yaml.safe_load((ROOT / "profiles/paper.yaml").read_text())
PROFILE["corpus"] |= {"max_words": 60, "test_articles": 6}
PROFILE["models"]["copy"]["decoding"] |= {"beams": 2, "min_length": 4, "max_length": 16}
PROFILE["models"]["copy"]["architecture"] |= {
    **{"vocabulary": 200, "encoder_layers": 1, "decoder_layers": 1, "heads": 2, "width": 32, "feed_forward": 32}
}
TEXTS = st.lists(st.sampled_from(["a", "B", "Zed", "zed", "yak", ".", "</s>", "\n"]), max_size=12).map(" ".join)


def corpus_of(rows, summarizer, device="cpu", limits=(60, 31)):
    padded = token_ids.decode([token_ids.encode(rows, summarizer.vocabulary, *limits)], *limits)
    return training.DeviceCorpus(padded, torch.device(device))


@settings(max_examples=40)
@given(st.lists(st.fixed_dictionaries({"article": TEXTS.map("a {}".format), "summary": TEXTS}), min_size=1, max_size=4))
def test_packed_ids_give_the_batches_that_a_study_trains_on(rows):
    summarizer = tiny.copy_summarizer(["a", "b", "."])
    articles, summaries = [row["article"] for row in rows], [one_sentence_per_line(row["summary"]) for row in rows]
    expected, found = summarizer.training_batch(articles, summaries, 8, 5), corpus_of(rows, summarizer, limits=(8, 5))
    for name, ids, padding in (("input_ids", found.sources, PAD), ("labels", found.labels, IGNORED)):
        width = expected[name].shape[1]
        assert ids[:, :width].tolist() == expected[name].tolist()
        assert (ids[:, width:] == padding).all()


def test_the_warm_up_copies_spans_of_real_words_and_an_epoch_repeats_no_article():
    rows = [{"article": " ".join(f"w{word}" for word in range(length)), "summary": "w0"} for length in range(3, 14)]
    corpus = corpus_of(rows, tiny.copy_summarizer(f"w{word}" for word in range(13)))
    batch = next(corpus.copy_batches(CopyWarmup(batch_size=500, window=6, span=2)))
    windows, spans = batch["input_ids"], batch["labels"]
    assert (windows.diff() == 1).all() and set(windows[:, 0].tolist()) == set(range(5, 13))
    assert set((spans[:, 0] - windows[:, 0]).tolist()) == set(range(5))
    assert (spans[:, 1] == spans[:, 0] + 1).all() and (spans[:, 2] == END).all()
    epoch = list(itertools.islice(corpus.shuffled(3, 1), 3))
    assert len({row for rows, _ in epoch for row in rows}) == 9
    assert all(batch["attention_mask"].sum(1).tolist() == (rows + 3).tolist() for rows, batch in epoch)


def test_the_count_of_operations_is_torchs_own():
    model = tiny.copy_summarizer(map(str, range(500)), width=64, heads=8, feed_forward=128).model
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        model(torch.full((2, 40), 7), torch.full((2, 9), 7))["loss"].backward()
    assert 0.99 < 2 * operations_per_article(model.config, 40, 9) / counter.get_total_flops() <= 1


def test_a_step_is_one_graph_and_never_reads_a_value_on_the_host(demo):
    """The meta device takes a GPU's path, and has no values to read."""
    summarizer, graphs = tiny.copy_summarizer(["the"], dropout=0.2, encoder_layers=1, decoder_layers=1), []
    corpus = corpus_of(tiny.rows(demo, "train")[:20], summarizer, "meta")
    compiled = torch.compile(
        summarizer.model.to("meta"),
        backend=lambda graph, _: graphs.append(graph) or graph,
        fullgraph=True,
        dynamic=False,
    )
    for _, batch in itertools.islice(corpus.shuffled(8, 1), 5):
        compiled(**batch)["loss"].backward()
    summarizer.model(**next(corpus.copy_batches(CopyWarmup(window=12, span=4))))["loss"].backward()
    assert len(graphs) == 1


def test_training_keeps_its_best_weights_and_heeds_the_deadline(demo, monkeypatch):
    """Eight articles are soon learned by heart. The clock advances whenever it is read."""
    monkeypatch.setattr(training, "time", type("Clock", (), {"time": itertools.count().__next__}))
    monkeypatch.setattr(training, "matrix_rate", lambda _: 1e9)
    rows, held_out = tiny.rows(demo, "train")[:8], tiny.rows(demo, "validation")
    summarizer = tiny.copy_summarizer(sorted({word for row in rows + held_out for word in row["summary"].split()}))
    corpora = [corpus_of(each, summarizer) for each in (rows, held_out)]
    recipe = Recipe(**RECIPE | {"validations": 6, "learning_rate": 0.05})
    trained = training.train(summarizer.model, *corpora, recipe, seed=1, seconds=900, deadline=160, compiled=False)
    losses = [point["validation_loss"] for point in trained.curve]
    assert trained.curve[-1]["seconds"] == pytest.approx(160, abs=5)
    assert trained.curve[-1]["train_loss"] < trained.curve[0]["train_loss"] / 2
    batch = summarizer.training_batch(*([row[key] for row in held_out] for key in ("article", "summary")), 60, 31)
    assert summarizer.model.eval()(**batch)["loss"].item() == pytest.approx(min(losses), abs=1e-4)
    assert min(losses) < losses[-1]


def test_rouge_and_the_leads_are_rouge_scores_own(demo):
    rows, scorer = tiny.rows(demo, "test")[:5], RougeScorer(evaluation.FIGURES, use_stemmer=True)
    table = evaluation.rouge_table({"references": [row["summary"] for row in rows]}, rows, 100)
    scores = [scorer.score(one_sentence_per_line(row["summary"]), lead(row["article"])) for row in rows]
    leads = np.array([np.mean([100 * each[name].fmeasure for each in scores]) for name in table["figure"]])
    np.testing.assert_allclose(table[["model", "lead", "over_lead"]].T, [[100] * 3, leads, 100 - leads])
    assert ((table["over_lead_low"] < table["over_lead"]) & (table["over_lead"] < table["over_lead_high"])).all()


def test_the_whole_audit_keeps_a_gpus_rules(demo, tmp_path):
    params, summarizer = Params(**PROFILE), tiny.copy_summarizer(["the", "."])
    shared = {"architecture": params.models["copy"].architecture, "decoding": params.models["copy"].decoding}
    shared |= {"analysis": params.analysis, "recipe": Recipe(**RECIPE), "seeds": [1], "generated": True}
    taggers = dict.fromkeys(("pos", "ner", "pos_revision", "ner_revision"), "by turns")
    plan = Plan(python="3.12", max_words=20, taggers=taggers, **shared)
    rows = [row | {"pos": ["NOUN", "VERB"] * 10, "ner": ["PER", "O"] * 10} for row in tiny.rows(demo, "test")[:3]]
    with PretendGpu(summarizer.model):
        summaries = evaluation.summarize(summarizer, rows, plan, plan.decoding)
        audit = evaluation.audit(summarizer, rows, summaries, plan, tmp_path / "audit")
    read = audit.heads.query("kind != 'decoder'")
    np.testing.assert_allclose(read["nep"], read["pos_NOUN"])  # the same words
    with pytest.raises(HeadwiseError, match="does not sum to 1"):
        evaluation.check_scores(audit.scores.assign(total_mass=np.nan), ["a", "b", "c"], summarizer.heads())


def test_the_kit_carries_what_the_host_lacks_and_what_that_needs(tmp_path):
    carried = {name.split("==")[0] for name in wheels.missing_from(wheels.host_packages(HOST))}
    assert carried >= {"pydantic", "pydantic-core", "rouge-score"} and not carried & {"torch", "numpy", "absl-py"}
    for text, message in (("numpy==2\n", "does not list torch"), ("Package  Version\n", "not a list")):
        (tmp_path / "host.txt").write_text(text)
        with pytest.raises(HeadwiseError, match=message):
            wheels.host_packages(tmp_path / "host.txt")


def test_a_kit_is_filled_to_its_limit_and_replaces_only_a_kit(demo, flair_taggers, tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "SOURCE", ["profiles"])
    monkeypatch.setattr(wheels, "NEEDED", ["torch"])
    taggers, out = Taggers.named("lexicon", flair_taggers["ner_tagger"]), tmp_path / "kit.zip"

    def fitted(limit):
        plan = Params(**PROFILE), Recipe(**RECIPE)
        said = packing.pack(str(demo), out, *plan, taggers, host=HOST, python="3.12", limit=limit)
        with zipfile.ZipFile(out) as kit:
            parts = [kit.read(name) for name in kit.namelist() if name.startswith("train/")]
        count = len(token_ids.decode(parts, 60, 79).sources)
        assert f" {count} of 150 training articles" in said and out.stat().st_size <= limit
        return count

    assert fitted(10**6) == 150
    assert 30 < fitted(out.stat().st_size - 1000) < 150
    with pytest.raises(HeadwiseError, match="Raise --megabytes"):
        fitted(5000)
    out.write_text("mine")
    with pytest.raises(HeadwiseError, match="is no kit"):
        fitted(10**6)
    assert out.read_text() == "mine"


FAILING_WORKER = """
import json, sys
from pathlib import Path
from launcher import note_phase
step = json.loads(sys.argv[1])
for phase in sys.argv[2:]:
    if phase != "decoding" and phase not in step["cautious"]:
        sys.exit(1)
    note_phase(Path("steps", step["name"]), phase, "done", 0, "")
"""


def test_a_failed_phase_is_tried_more_plainly_and_a_late_one_resumes(tmp_path):
    (tmp_path / "gpu_kit").mkdir()
    (tmp_path / "gpu_kit/worker.py").write_text(FAILING_WORKER)
    shutil.copy(launcher.__file__, tmp_path)
    (folder := tmp_path / "steps/seed-1").joinpath("tables").mkdir(parents=True)
    for seconds, status in ((0, "out of time"), (600, "done")):
        options = {"step": "seed-1", "no_compile": False, "audit_on_cpu": False, "train_seconds": None}
        launcher._run_phases(tmp_path, folder, type("Options", (), options), time.time() + seconds)
        assert pd.read_csv(folder / "tables/phases.csv")["status"].iloc[-1] == status
    assert pd.read_csv(folder / "tables/phases.csv")[["phase", "status"]].to_numpy().tolist() == [
        *(["training", "out of time"], ["training", "failed"], ["training", "done"]),
        *(["decoding", "done"], ["audit", "failed"], ["audit", "done"]),
    ]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def host_python(tmp_path):
    """The host's Python and packages. conda-forge's nearest CPU build of torch stands in for the host's 2.11."""
    if made := os.environ.get("HEADWISE_TEST_HOST_PYTHON"):
        return made
    if not shutil.which("micromamba"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("micromamba is not on the path")
    python, uv = tmp_path / "host/bin/python", (sys.executable, "-m", "uv", "pip")
    create = ("micromamba", "create", "--yes", "--quiet", "--no-pyc", "--override-channels", "--channel", "conda-forge")
    run(*create, "--prefix", tmp_path / "host", "python=3.12.3", "pytorch=2.10.0=cpu_generic*")
    (tmp_path / "host.txt").write_text(HOST.read_text().replace("torch==2.11.0", "torch==2.10.0"))
    run(*uv, "install", "--no-config", "--python", python, "--requirement", tmp_path / "host.txt")
    run(*uv, "uninstall", "--no-config", "--python", python, "optree", "gmpy2", "tzdata")  # the host lacks these
    return python


@pytest.mark.wheel
def test_the_rehearsal(demo, flair_taggers, host_python, tmp_path):
    for name, values in (("profile", PROFILE), ("recipe", RECIPE)):
        (tmp_path / f"{name}.yaml").write_text(json.dumps(values))
    options = ("--profile", "profile.yaml", "--recipe", "recipe.yaml", "--out", "kit.zip", "--taggers", "light")
    script = ROOT / "benchmarks/pack_gpu_kit.py"
    run(sys.executable, script, demo, *options, "--ner-tagger", flair_taggers["ner_tagger"], cwd=tmp_path)
    assert "No module" in subprocess.run([host_python, "-Ic", "import pydantic"], capture_output=True, text=True).stderr

    def step(name, work):
        bare = {"PATH": os.defpath, "HOME": str(tmp_path), "OMP_NUM_THREADS": "1"}
        return run(host_python, "kit.zip", name, "--out", "results", "--work", work, cwd=tmp_path, env=bare)

    assert "checks, benchmark: done" in step("checks", "first")
    assert "ROUGE-1 / -2 / -Lsum on 6 articles: the lead" in step("seed-2", "second")  # on a host that came back bare
    before = {file.name: file.read_text() for file in (tmp_path / "results").iterdir()}
    step("seed-2", "second")
    assert before == {file.name: file.read_text() for file in (tmp_path / "results").iterdir()}

    tables = {name.removesuffix(".csv"): pd.read_csv(tmp_path / "results" / name) for name in before}
    assert set(tables) == {"phases", "speed", "curves", "searches", "rouge", "heads", "positions"}
    assert tables["phases"]["status"].tolist() == ["done"] * 8
    speed = tables["speed"]
    assert speed["loop"].tolist() == ["kit", "Trainer", "kit"] and speed["share_of_matrix_rate"].between(0, 1).all()
    assert set(zip(speed["python"], speed["transformers"], strict=True)) == {("3.12.3", "5.17.0")}
    heads = tables["heads"].query("step == 'seed-2'")
    assert len(heads) == 6 and heads.query("kind != 'decoder'")[["pos_kl", "nep"]].notna().all(axis=None)
    said, rows = " ".join(before.values()).lower(), tiny.rows(demo, "test")[:6]
    for words in (row[key].lower().split() for row in rows for key in ("article", "summary")):
        assert not any(" ".join(words[start : start + 4]) in said for start in range(len(words) - 3))
