"""`headwise forecast`. No test depends on a real time: where one is needed, a clock counts the model's tokens."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import tiny
from ruamel.yaml import YAML
from studies import edit, new_study, run, stages

from headwise.config import Architecture, Decoding, TrainedModel, load_params
from headwise.errors import HeadwiseError
from headwise.files import digest_path
from headwise.models.loading import load_model
from headwise.study.forecast import cost, process
from headwise.study.forecast.api import forecast
from headwise.study.forecast.cost import Cost, Estimate, size_of
from headwise.study.forecast.page import write_forecast
from headwise.study.forecast.probes import steps
from headwise.study.forecast.probes.searches import time_searches
from headwise.study.forecast.probes.weights import weights_of_architecture, weights_of_checkpoint
from headwise.study.forecast.rehearsal import Rehearsal
from headwise.study.forecast.stages import CURRENT, MAY_RUN, WILL_RUN, Stage, read_stages
from headwise.study.runs import Study
from headwise.training.setup import set_up

ROOT = Path(__file__).parents[1]
TINY = {"vocabulary": 150, "encoder_layers": 1, "decoder_layers": 1, "heads": 2, "width": 16, "feed_forward": 16}


@pytest.fixture
def clock(monkeypatch):
    """It stands still unless a test moves it."""
    ticks = [0.0]
    for module in (cost, steps):
        monkeypatch.setattr(module, "now", lambda: Cost(ticks[0], ticks[0]))
    return ticks


@pytest.mark.parametrize(("seconds", "free", "most_rows"), [(1e9, 1e15, None), (0, 1e15, 2), (1e9, 35_000, 2)])
def test_a_steps_time_and_memory_are_scaled_up_from_the_rows_that_fit(
    demo, clock, monkeypatch, tmp_path, seconds, free, most_rows
):
    settings = TrainedModel(architecture=TINY, training={"batch_tokens": 400}, decoding={})
    rows = tiny.rows(demo, "train")
    setup = set_up(settings, rows, rows[:4], seed=1, data_seed=1, max_words=40)
    source, seen = setup.course.parts[-1][1], []

    def count(_, __, batch):
        clock[0] += (batch["input_ids"].numel() + batch["labels"].numel()) / 1000
        seen.append(len(batch["labels"]))

    setup.trainee.model.register_forward_pre_hook(count, with_kwargs=True)
    monkeypatch.setattr(steps, "peak_memory", lambda: 10_000 + 10_000 * max(seen))
    found = steps.time_steps(setup.trainee, source, settings.training, tmp_path, seconds, free)
    batches = [source[index] for index in range(len(source))]
    tokens = sum(batch["input_ids"].numel() + batch["labels"].numel() for batch in batches)
    assert found.batch.seconds * len(batches) == pytest.approx(tokens / 1000, rel=0.1)
    assert found.validation.seconds * len(rows) == pytest.approx(tokens / 1000, rel=0.1)
    assert (max(seen), found.memory) == (most_rows or 10, 110_000)


@pytest.mark.parametrize("family", ["copy", "t5", "llama"])
@pytest.mark.parametrize(("longest", "words"), [(60, 12), (8, 30)])
def test_an_untrained_model_is_timed_on_summaries_as_long_as_the_references(
    checkpoints, language_model, demo, clock, family, longest, words
):
    summarizer = load_model(language_model if family == "llama" else checkpoints[family])
    texts = [summarizer.readable(row["article"]).first(30) for row in tiny.rows(demo, "test")[:5]]
    reference = " ".join(["the"] * words)
    wanted = min(longest, words if family == "copy" else len(summarizer.splitter.summary(reference).ids))
    search, written = summarizer.search, []

    def counted(articles, decoding):
        found = search(articles, decoding)
        written.extend(len(each.ids or each.text.split()) for each in found)
        clock[0] += 1 + 0.25 * (len(articles) - 1)
        return found

    summarizer.search = counted
    decoding = Decoding(beams=1, min_length=1, max_length=longest, block_ngrams=0)
    costs = time_searches(summarizer, texts, [reference], decoding, trained=False, batch_size=16, forced_pass=Cost())
    assert costs.tokens == wanted
    if family != "copy":  # whose punctuation and sentence markers are no words
        assert {wanted - length for length in written} <= {0, 1}  # an encoder-decoder counts its start token
    assert costs.of(20, 16).seconds == pytest.approx((1 + 15 * 0.25) + (1 + 3 * 0.25))


def test_weights_are_counted_without_being_made(checkpoints, language_model):
    for folder in (checkpoints["t5"], checkpoints["bart"], language_model):
        assert weights_of_checkpoint(str(folder)) == load_model(folder).model.num_parameters()
    # Each of 12 + 12 layers has 4 or 8 matrices of attention and two of the feed-forward network.
    large = Architecture(encoder_layers=12, decoder_layers=12, width=2048, feed_forward=8192)
    assert weights_of_architecture(large) == pytest.approx(12 * 12 * 2048**2 + 24 * 2 * 2048 * 8192, rel=0.01)


def written(tmp_path, states, estimates, memory=8e9):
    listed = [Stage(name, "", "", "", (), frozenset(), state) for name, state in states.items()]
    study = Study(load_params(ROOT / "profiles/demo.yaml"))
    return write_forecast(tmp_path / "forecast", study, listed, estimates, memory)


def test_the_answer_adds_up_time_and_disk_and_takes_the_largest_memory(tmp_path):
    train = Estimate({"steps": Cost(5400, 5400)}, memory=3e9, disk=200e6, temporary=50e6)
    estimates = {"train@a-1": train, "train@a-2": train, "<b>": Estimate({"start-up": Cost(9, 9)}, 1e9, 10e6)}
    states = dict.fromkeys(estimates, WILL_RUN)
    found = written(tmp_path, states, estimates)
    assert found.sentence == "This study will need about 3 hours, 3.0 GB of memory and 460 MB of disk here."
    assert "&lt;b&gt;" in found.report.read_text() and found.sentence in found.report.read_text()

    unknown = written(
        tmp_path, states | {"prepare": CURRENT, "mine": WILL_RUN}, estimates | {"mine": Estimate(memory=0)}
    )
    assert unknown.sentence == (
        "The rest of this study will need at least 3 hours, 3.0 GB of memory and 460 MB of disk here, without mine, "
        "for which there is no forecast."
    )
    assert written(tmp_path, states, estimates, memory=2e9).sentence == (
        "This study will not fit in memory: train@a-1 needs about 3.0 GB, and 2.0 GB are free."
    )
    train.disk = 1e18
    assert "will not fit on the disk" in written(tmp_path, states, estimates).sentence
    current = written(tmp_path, {"prepare": CURRENT, "track": WILL_RUN}, {"track": estimates["<b>"]})
    assert current.sentence == "This study is up to date, so `dvc repro` has no stage to repeat."


def test_a_probe_is_ended_when_it_passes_the_memory(tmp_path, monkeypatch):
    greedy = tmp_path / "python"
    greedy.write_text(f"#!{sys.executable}\nimport time\nheld = b'x' * 100_000_000\ntime.sleep(600)\n")
    greedy.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(greedy))
    (found,) = process.run_probe("train", Rehearsal(str(tmp_path), ["train"], "", "", "", 50e6, 0)).values()
    assert not found.parts and found.memory > 50e6 and "would not fit in memory" in found.notes[0]


def test_bad_input_is_named(tmp_path):
    for arguments, message in (({}, "params.yaml not found"), ({"memory": -1}, "gigabytes above 0")):
        with pytest.raises(HeadwiseError, match=message):
            forecast(tmp_path, **arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.system
def test_the_stages_that_are_said_to_run_are_those_that_dvc_runs(tmp_path, monkeypatch, warm_start):
    def stage(name, dep):
        return {"cmd": f"cat {dep} > {name}.txt", "deps": [dep], "outs": [f"{name}.txt"]}

    first = {"cmd": "cp -r fresh prints", "always_changed": True, "outs": [{"prints": {"cache": False}}]}
    pipeline = {
        "fingerprint": first,
        "a": stage("a", "prints/a"),
        "b": stage("b", "prints/b"),
        "c": stage("c", "b.txt"),
    }
    pipeline |= {"d": stage("d", "a.txt"), "lost": stage("lost", "a.txt")}
    monkeypatch.chdir(tmp_path)
    YAML().dump({"stages": pipeline}, Path("dvc.yaml"))
    Path("fresh").mkdir()
    for name in "ab":
        Path("fresh", name).write_text("1")
    run(tmp_path, "dvc", "init", "--no-scm")
    run(tmp_path, "dvc", "repro")
    Path("fresh/b").write_text("2")
    Path("lost.txt").unlink()
    said = {each.name: each.state for each in read_stages(Path("prints"), Path("fresh"))}
    assert said == {"fingerprint": WILL_RUN, "a": CURRENT, "b": WILL_RUN, "c": MAY_RUN, "d": CURRENT, "lost": WILL_RUN}
    assert Path("prints/b").read_text() == "1"
    assert stages(run(tmp_path, "dvc", "repro", "--no-run-cache")) == {"b", "c"}  # `lost` is checked out


@pytest.mark.system
def test_a_new_study_is_forecast_whole_and_left_as_it_was(request, tmp_path, monkeypatch, language_model):
    study = new_study(request, tmp_path / "study")
    training = {"steps": 100, "batch_tokens": 200, "validate_every": 50, "keep_every": 50}
    tuned = {"checkpoint": str(language_model), "lora": {}, "training": training, "decoding": {"max_length": 6}}
    edit(study, seeds=[1, 2, 3], models={"tuned": tuned}, publish="results.csv", interventions={"articles": 5})
    edit(study, faithfulness={"articles": 9}, explain={"riskiest": 2})
    pipeline = YAML().load(study / "dvc.yaml")
    pipeline["stages"]["mine"] = {"cmd": "python mine.py"}
    YAML().dump(pipeline, study / "dvc.yaml")
    before = digest_path(study), run(study, "git", "status", "--porcelain"), size_of(study / ".dvc/cache")
    monkeypatch.setattr(sys, "executable", shutil.which("python"))  # it has imported the libraries

    found = forecast(study, out=tmp_path / "forecast")
    assert (digest_path(study), run(study, "git", "status", "--porcelain"), size_of(study / ".dvc/cache")) == before
    table = found.stages.set_index("stage")
    assert set(table.index) - {"DVC itself"} == set(run(study, "dvc", "stage", "list", "--name-only").split())
    assert found.not_forecast == ["mine"], found.notes()
    assert found.sentence.startswith("This study will need at least") and "without mine" in found.sentence
    parts = found.tables["parts"].groupby("stage")["part"].agg(set)
    assert {"ablating on 5 articles", "attacking", "steering", "importance"} <= parts["intervene@tuned-3"]
    assert "loading 9 checkpoints of tuned" in parts["timeline"]
    assert {"checking 9 summaries of copy", "explaining 2 summaries of tuned"} <= parts["check-summaries"]
    # Rank 8 on seven matrices a layer, in 4 bytes, with the tokenizer: the best weights and three kept ones.
    config = json.loads((language_model / "config.json").read_text())
    width, inner, keys = (
        config["hidden_size"],
        config["intermediate_size"],
        config["num_key_value_heads"] * config["head_dim"],
    )
    queries = config["num_attention_heads"] * config["head_dim"]
    adapter = 4 * 8 * config["num_hidden_layers"] * (7 * width + 2 * queries + 2 * keys + 3 * inner)
    stored = adapter + size_of(language_model / "tokenizer.json")
    assert table["disk_bytes"]["train@tuned-2"] == pytest.approx(4 * stored, rel=0.25)
    assert json.loads((tmp_path / "forecast/run.json").read_text())["format"] == 1

    layers = {"encoder_layers": 12, "decoder_layers": 12, "width": 2048, "feed_forward": 8192}
    edit(study, seeds=[1], models={"copy": {"architecture": layers}, "tuned": {"lora": {"modules": ["absent"]}}})
    found = forecast(study, memory=6)
    assert found.sentence.startswith("This study will not fit in memory: train@copy-1 needs at least 2")
    assert any("train@tuned-1" in note and "no linear layer" in note for note in found.notes())
