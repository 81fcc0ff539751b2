"""Heads through training, on checkpoints in which a role is planted at a known step."""

import gc
import json
import re
import shutil
import weakref

import huggingface_hub
import numpy as np
import pandas as pd
import pytest
import tiny
import torch
import transformers as hf
from click.testing import CliRunner
from huggingface_hub.hf_api import GitRefInfo, GitRefs
from pages import text_of
from scipy import stats
from scipy.spatial.distance import jensenshannon
from test_fine_tuning import PROMPT
from test_fine_tuning import train as fine_tune

import headwise
from headwise.cli.app import app
from headwise.config import Loading
from headwise.errors import HeadwiseError
from headwise.heads.edits import Uniform
from headwise.jobs.recording import sampled_words
from headwise.jobs.runner import run_job
from headwise.jobs.timeline.report import Timeline, with_inherited
from headwise.jobs.timeline.run import role_order, role_table
from headwise.jobs.timeline.run_checkpoints import Checkpoint, open_series, revisions_by_step
from headwise.jobs.timeline.settings import TimelineSettings
from headwise.models.loading import load_model
from headwise.report.pages import write_report
from headwise.statistics.across_seeds import concordance
from headwise.tagging.taggers import Taggers

pytestmark = pytest.mark.usefixtures("no_pages")
QUICK = {"taggers": "none", "max_words": 25, "analysis": {"resamples": 100, "partners": 2}}
PLANTED = "encoder.0.1"


def plant(base, folder, strengths):
    """As Trainer leaves them, with the tokenizer beside the checkpoints. The head comes to look at the word before."""
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(base)
    bias = model.encoder.block[0].layer[0].SelfAttention.relative_attention_bias.weight
    for step, strength in strengths.items():
        bias.data[1, 1] = strength
        model.save_pretrained(folder / f"checkpoint-{step}")
    hf.AutoTokenizer.from_pretrained(base).save_pretrained(folder)
    log = [{"step": step, "loss": 1 / step, "eval_loss": 2 / step} for step in strengths] + [
        {"train_loss": 9, "step": 1}
    ]
    (folder / f"checkpoint-{max(strengths)}/trainer_state.json").write_text(json.dumps({"log_history": log}))
    return folder


@pytest.fixture(scope="module")
def rows(demo):
    return tiny.rows(demo, "test")[:5]


@pytest.fixture(scope="module")
def trained(checkpoints, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained") / "<i>run"
    return plant(checkpoints["t5"], folder, {9: 0.1, 10: 60.0, 100: 61.0})


@pytest.fixture(scope="module")
def result(trained, checkpoints, rows):
    return headwise.timeline(
        trained, rows, trained.with_name("out"), base=checkpoints["t5"], exact_articles=2, exact_heads=3, **QUICK
    )


def test_a_planted_role_appears_at_its_step_and_its_head_moves_furthest(result, trained):
    (run,) = result.runs
    role = result.of(run, "roles").query("family == 'positional' and name == @PLANTED").iloc[0]
    assert (role["after_step"], role["from_step"]) == (9, 10)
    heads = result.of(run)
    moved = heads.query("step == 100").set_index("name")["distance"].nlargest(2)
    assert set(moved.index) == {PLANTED, "encoder.1.1"}  # T5's layers share their position bias
    assert heads.query("step == 0")["distance"].eq(0).all()
    assert (
        PLANTED in result.run["runs"][run]["followed"]
        and heads.groupby("step")["delta_nll"].count().tolist() == [3] * 4
    )
    curves = result.curves_by_run()[run]
    assert [step for name, value, step in curves if name == f"{PLANTED}/neighbor_ratio" and value > 0.6] == [10, 100]
    assert result.of(run, "curves").query("step == 10")["value"].tolist() == [0.1, 0.2]
    assert not trained.with_name(".out.unfinished").exists()


def test_a_steps_rows_are_those_of_an_audit_of_its_checkpoint(result, trained, rows, tmp_path):
    audit = headwise.audit(trained / "checkpoint-10", rows, tmp_path / "audit", summaries="references", **QUICK)
    ours, theirs = (pd.read_csv(file) for file in (result.folder / "timeline.csv", audit.folder / "heads.csv"))
    pd.testing.assert_frame_equal(
        ours.query("step == 10")[theirs.columns].reset_index(drop=True), theirs, check_dtype=False
    )


def test_loss_reliance_and_distance_are_those_worked_out_by_hand(result, trained, checkpoints, rows):
    start, model = headwise.load(checkpoints["t5"]), headwise.load(trained / "checkpoint-10")
    start.max_words = model.max_words = 25

    @torch.no_grad()
    def losses(row):
        return -model.free_steps(model.log_probs([row["article"]], [row["summary"]])).target_log_probs().cpu()

    def sampled(summarizer, row):
        (attention,) = summarizer.attend([row["article"]], [row["summary"]])
        words = attention.attention["encoder"]
        weights = words.weights[1, np.isin(words.row_words, sampled_words(row["id"], words.row_words))]
        return np.c_[weights, np.maximum(0, 1 - weights.sum(1))]

    intact = list(map(losses, rows))
    with model.edited({PLANTED: Uniform()}):
        drawn = np.random.default_rng(0).permutation(len(rows))[:2]
        rise = np.mean([losses(rows[place]).mean() - intact[place].mean() for place in drawn])
    distance = np.mean([jensenshannon(sampled(start, row), sampled(model, row), axis=1).mean() for row in rows])
    head = result.of(result.runs[0]).query("step == 10 and name == @PLANTED").iloc[0]
    assert result.tables["steps"].set_index("step")["loss"][10] == pytest.approx(
        torch.cat(intact).mean().item(), abs=1e-5
    )
    assert abs(rise) > 1e-4 and head["delta_nll"] == pytest.approx(rise, abs=1e-5)
    assert head["distance"] == pytest.approx(distance, abs=2e-3)


def test_a_timeline_holds_one_model_at_a_time_and_resumes_to_the_same_tables(
    result, trained, checkpoints, rows, tmp_path, monkeypatch, capsys
):
    budget = {"base": checkpoints["t5"], "exact_articles": 2, "exact_heads": 3}
    settings = TimelineSettings(model=trained, corpus=rows, out=tmp_path / "timelines/out", **budget, **QUICK)
    loaded = []

    def again(**changes):
        run_job(settings.model_copy(update=changes), unfinished=tmp_path / "unfinished")

    def stop_at_step_10(checkpoint, real=Checkpoint.load):
        if checkpoint.step == 10:
            raise KeyboardInterrupt
        gc.collect()
        assert not any(model() for model in loaded), "An earlier model is still in memory."
        return remembered(real(checkpoint))

    def remembered(model):
        loaded.append(weakref.ref(model))
        return model

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "load", stop_at_step_10)
        patch.setattr("headwise.jobs.runner.load_model", lambda *given: remembered(load_model(*given)))
        again(also=[shutil.copytree(trained, tmp_path / "seed")])  # Other seeds do not make it start over.
    assert capsys.readouterr().err.count("scoring heads: 5/5") == 3
    shutil.rmtree(tmp_path / "timelines", ignore_errors=True)  # DVC does this before a study's stage.
    again()
    assert capsys.readouterr().err.count("scoring heads: 5/5") == 1
    for name in ("timeline.csv", "steps.csv"):
        resumed, whole = settings.out / name, result.folder / name
        if torch.cuda.is_available():  # A GPU does not repeat its sums exactly.
            pd.testing.assert_frame_equal(pd.read_csv(resumed), pd.read_csv(whole))
        else:
            assert resumed.read_text() == whole.read_text()


def test_the_page_shows_any_head_and_keeps_a_folders_name_as_text(result, browser):
    write_report(result)
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(result.report.as_uri())
    assert f"between steps 9 and 10 ({PLANTED})" in page.inner_text("#answer")
    assert re.search(r"furthest from the base model in encoder\.[01]\.1 ", page.inner_text("#answer"))
    assert "<i>run" in page.inner_text("main") and page.locator("main i").count() == 0
    page.select_option("#head", "cross.0.0")
    page.select_option("#metric", "entropy")
    expected = result.of(result.runs[0]).query("name == 'cross.0.0'")["entropy"]
    shown = page.locator("#values td:nth-child(2)").all_inner_texts()
    assert list(map(float, shown)) == pytest.approx(expected.tolist(), abs=6e-4)
    page.click("nav [href='#glossary']")
    page.reload()
    assert (page.input_value("#head"), page.input_value("#metric")) == ("cross.0.0", "entropy")
    assert page.locator(f"#moved a[data-head='{PLANTED}']").count() == 1
    page.locator(f"#answer a[data-head='{PLANTED}']").first.click()
    assert page.inner_text("#reliance-plot h4").endswith(PLANTED) and not errors


def test_a_large_corpus_is_sampled_and_untested_roles_have_no_count(trained, demo, tmp_path, monkeypatch):
    seen = []

    def stop(job, inputs):
        seen.append(inputs.records)
        raise HeadwiseError("seen")

    monkeypatch.setattr("headwise.jobs.timeline.run.JOB.measure", stop)
    corpus = [{"id": str(n), "article": f"Report {n} came in.", "summary": "It came."} for n in range(400)]
    for limit in (None, None, 3):
        with pytest.raises(HeadwiseError, match="seen"):
            headwise.timeline(trained, corpus, tmp_path / "out", taggers="none", limit=limit)
    drawn, again, first = ([int(record.id) for record in records] for records in seen)
    assert len(drawn) == 100 and 160 < np.mean(drawn) < 240 and drawn == again and first == [0, 1, 2]

    monkeypatch.undo()
    few = headwise.timeline(trained, corpus, tmp_path / "out", taggers="none", limit=3, exact_articles=0)
    assert list(pd.read_csv(few.folder / "steps.csv").filter(like="_heads")) == ["positional_heads", "sink_heads"]
    write_report(few)
    assert few.run["settings"]["max_words"] is None and "None" not in few.report.read_text(encoding="utf-8").split()


def test_a_cut_table_is_refused(result, tmp_path):
    folder = shutil.copytree(result.folder, tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    (folder / "timeline.csv").write_text("".join((folder / "timeline.csv").read_text().splitlines(True)[:-1]))
    with pytest.raises(HeadwiseError, match="timeline.csv is not as Headwise wrote it"):
        Timeline(folder).curves_by_run()


def test_the_command_takes_seeds_of_adapters_with_their_base_and_prompt_and_tags_once(
    language_model, flair_taggers, tmp_path, monkeypatch
):
    for seed in (1, 2):
        fine_tune(language_model, tmp_path / f"s{seed}", seed, {"keep_every": 4}, prompt=PROMPT, lora={"rank": 2})
        shutil.rmtree(tmp_path / f"s{seed}/checkpoint-0")
    shutil.copytree(tmp_path / "s1", tmp_path / "copy")
    articles = pd.DataFrame({"title": ["Rain", "Sun"], "article": ["The river rose all night.", "No rain fell on us."]})
    articles.to_csv(tmp_path / "news.csv", index=False)
    tagged, tag = [], Taggers.tag
    monkeypatch.setattr(Taggers, "tag", lambda self, texts: tagged.extend(texts) or tag(self, texts))
    monkeypatch.chdir(tmp_path)
    command = (
        "timeline s1 news.csv --also s2 --also copy --out out --exact-articles 0 --pos-tagger lexicon --ner-tagger"
    )
    said = CliRunner().invoke(app, [*command.split(), flair_taggers["ner_tagger"]], catch_exceptions=False).stdout
    assert (
        "do not count as further seeds: copy." in text_of(tmp_path / "out")
        and "last checkpoint's own summaries" in said
    )
    assert len(tagged) == 2
    result = Timeline(tmp_path / "out")
    assert result.of("s2", "steps")["checkpoint"].tolist() == [str(language_model), "s2/checkpoint-4"]
    assert result.of("s2").query("step == 4")["distance"].min() > 0
    assert result.tables["timeline"]["delta_nll"].isna().all()


def test_revisions_come_from_the_hubs_cache(result, trained, rows, tmp_path, monkeypatch):
    repository = tmp_path / "hub/models--lab--model"
    (repository / "refs").mkdir(parents=True)
    for name, step in (("step9", 9), ("main", 100)):
        shutil.copytree(trained / f"checkpoint-{step}", repository / "snapshots" / (commit := f"{step:040}"))
        (repository / "refs" / name).write_text(commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    options = {"tokenizer": trained, "exact_articles": 0, **QUICK}
    ours = headwise.timeline("lab/model", rows, tmp_path / "out", revisions=["main=100", "step9"], **options).tables[
        "steps"
    ]
    assert ours["checkpoint"].tolist() == ["lab/model@step9", "lab/model@main"]
    assert ours["loss"].tolist() == result.tables["steps"].set_index("step")["loss"][[9, 100]].tolist()
    with pytest.raises(HeadwiseError, match="did not deliver lab/model at the revision step200"):
        headwise.timeline("lab/model", rows, tmp_path / "out", revisions=["step200", "step9"], **options)


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("step0", 0),
        ("stage1-step1000-tokens5B", 1000),
        ("checkpoint-50", 50),
        ("step-50K-105b", None),
        ("step1.5k", None),
        ("v2", None),
    ],
)
def test_a_revisions_step_is_read_or_asked_for(name, step):
    if step is None:
        with pytest.raises(HeadwiseError, match="=STEP"):
            revisions_by_step("lab/model", [name])
    else:
        assert revisions_by_step("lab/model", [name]) == [(step, name)]


def test_a_hub_models_revisions_are_listed_by_step_and_too_many_are_refused(monkeypatch):
    refs = [GitRefInfo(name, name, "0") for name in ("main", *(f"step{10 * n}" for n in range(51)))]
    monkeypatch.setattr(huggingface_hub, "list_repo_refs", lambda _: GitRefs(refs[:9], [], refs[9:]))
    chosen = open_series("lab/model", Loading(), steps=[100, 0, 20]).checkpoints
    assert list(map(str, chosen)) == ["lab/model@step0", "lab/model@step20", "lab/model@step100"]
    with pytest.raises(HeadwiseError, match="has 51 revisions, from step 0 to 500"):
        open_series("lab/model", Loading())


def test_what_is_no_timeline_is_refused_with_its_cause(trained, checkpoints, rows, tmp_path):
    mixed, twice = (shutil.copytree(trained, tmp_path / name) for name in ("mixed", "twice"))
    shutil.copytree(checkpoints["copy"], mixed / "checkpoint-1")
    shutil.copytree(twice / "checkpoint-9", twice / "checkpoint-09")
    for source, options, message in (
        (trained / "checkpoint-9", {}, "Name the folder above it"),
        (trained, {"steps": [10]}, "needs two checkpoints"),
        (trained, {"steps": [10, 11]}, "no checkpoint of step 11. Its steps: 9, 10, 100"),
        (trained, {"revisions": ["step1"]}, "is a folder"),
        (trained, {"exact_heads": 0}, "exact_heads"),
        (trained, {"analysis": {"norm_weighted": True}}, "of plain attention"),
        ([], {}, "at least one folder"),
        ([trained, trained], {}, "named twice"),
        (twice, {}, "are both step 9"),
        (mixed, {}, "not checkpoints of one model"),
    ):
        with pytest.raises(HeadwiseError, match=message):
            headwise.timeline(source, rows, tmp_path / "out", **QUICK | options)
    assert not (tmp_path / "out").exists()


def history(run, head, *roles):
    keys = {"run": run, "kind": "cross", "layer": 0, "head": head, "pruned": False}
    return [keys | {"step": 10 * place, "role": role} for place, role in enumerate(roles)]


def test_a_role_counts_from_the_stretch_that_lasts_and_seeds_are_counted_by_pair():
    first = history("a", 0, "", "copying", "", "copying pos:ANY", "copying pos:NOUN") + history("a", 1, *["sink"] * 5)
    second = history("b", 0, "", "copying", "copying", "copying", "copying") + history("b", 1, *["sink"] * 5)
    second += history("b", 2, "entity:PER", "", "", "", "pos:DET")
    roles = role_table(pd.DataFrame(first + second))
    steps = roles.set_index(["run", "family"])[["first_step", "last_step", "from_step", "after_step"]].fillna(-1)
    assert steps.loc["a", "copying"].tolist() == [10, 40, 30, 20]
    assert steps.loc["a", "sink"].tolist() == [0, 40, 0, -1]
    assert steps.loc["b", "entity"].tolist() == [0, 0, -1, -1]
    pairs, order = role_order(roles, ["a", "b"])
    assert pairs.to_numpy().tolist() == [["copying", "pos", 2, 1, 1, 0]] and order["smallest_p"] == 1


def test_a_role_that_the_start_has_does_not_arise_after_a_gap():
    roles = role_table(pd.DataFrame(history("a", 0, "sink", "", "sink copying")))
    onsets = with_inherited(roles, {"a": 0}).set_index("family")[["from_step", "after_step"]].fillna(-1)
    assert onsets.loc[["sink", "copying"]].to_numpy().tolist() == [[0, -1], [20, 10]]
    assert with_inherited(roles.iloc[:0], {"a": 0}).empty


def test_concordance_is_friedmans_statistic_and_its_p_is_that_of_counting():
    times = np.random.default_rng(0).integers(4, size=(5, 4))
    assert concordance(times).w == pytest.approx(stats.friedmanchisquare(*times.T).statistic / (5 * 3))
    assert concordance(np.array([[1, 2, 3]] * 3)).p == pytest.approx(1 / 36, abs=0.005)
    assert concordance(np.array([[1, 2], [1, 2], [2, 1]])).smallest_p == pytest.approx(1 / 4, abs=0.015)


def test_seeds_with_no_common_order_are_seldom_said_to_agree():
    draws = np.random.default_rng(0).integers(5, size=(400, 3, 5))
    assert 0.01 < np.mean([concordance(times, 199).p <= 0.05 for times in draws]) < 0.075
