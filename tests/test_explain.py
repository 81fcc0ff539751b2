"""`headwise explain`: its numbers against whole passes under attention edits, its inputs, and its page."""

import json
import math
import re

import numpy as np
import pandas as pd
import pytest
import tiny_language
import torch
import variants
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from test_long_families import CONFIGS, build

import headwise
from headwise import explain
from headwise.cli.app import app
from headwise.heads.edits import HeadEdit
from headwise.heads.head import Head
from headwise.jobs.explain.report import Explanation, chance
from headwise.jobs.explain.run_sources import Reading, WordPass, score_gradients, trace
from headwise.models.summarizer import Summary
from headwise.report.pages import write_report

pytestmark = pytest.mark.usefixtures("no_pages")

ARTICLE, SUMMARY = "A storm hit the port . Police held Ada", "Police held the storm"
WORDS = "a storm hit the port . police held".split()
LANGUAGE, OWN = ("llama", "gemma2", "bloom", "lfm2"), ("bahdanau-copy", "luong", "memory", "coattention", "pruned")
ROWS = [
    {"id": "first", "article": ARTICLE, "summary": "A storm hit"},
    {"id": "second", "article": "Police held Bo . Bo hit the port", "summary": "Police held Bo"},
    {"id": "third", "article": "The port held", "summary": "Port held"},
]


def load(name, checkpoints, tokenizer):
    if name == "lfm2":
        pytest.importorskip("transformers.models.lfm2")
    if name in CONFIGS:
        return build(checkpoints, name)[1]
    if name in LANGUAGE:
        return headwise.load(tiny_language.network(name, len(tokenizer)), tokenizer=tokenizer)
    return headwise.load(checkpoints[name]) if name in checkpoints else variants.make(name, WORDS)


def said(explanation):
    return " ".join(map(str, explanation.findings()))


@pytest.fixture(scope="module")
def copier():
    return variants.make(None, WORDS)


class Quieter(HeadEdit):
    """Takes away a share of a head's output, in an encoder or at the summary's steps."""

    reaches_copying = False

    def __init__(self, share):
        self.share = share

    def __call__(self, weights, site):
        return weights * (1 - self.share * (1 if site.steps is None else (site.steps >= 0)[:, None]))


class Lowering(HeadEdit):
    """Lowers one key's score at one step."""

    reaches_copying = False

    def __init__(self, step, key, amount):
        self.step, self.key, self.amount = step, key, amount

    def __call__(self, weights, site):
        scores = weights.log()
        scores[:, site.steps == self.step, self.key] -= self.amount
        return scores.softmax(-1)


@torch.no_grad()
def word_log_probs(model, edits):
    """A word's tokens are those that it adds to the words before it."""
    with model.edited(edits):
        result = model.log_probs([ARTICLE], [SUMMARY]).target_log_probs().double().cpu().numpy()
    ends = range(5)
    if splitter := getattr(model, "splitter", None):
        ends = [len(splitter.summary(" ".join(SUMMARY.split()[:count])).ids) - 1 for count in ends]
    return np.diff(np.concatenate([[0], result.cumsum()])[list(ends)])


@pytest.mark.parametrize("name", ["copy", "flan-t5", "bart", "led", *OWN, *LANGUAGE])
@pytest.mark.transformers_4
def test_effects_are_those_of_whole_passes(name, checkpoints, language_tokenizer, tmp_path):
    model = load(name, checkpoints, language_tokenizer)
    result = explain(model, [ARTICLE], tmp_path / "out", summary=SUMMARY, exact=100, encoder=True)
    intact = word_log_probs(model, {})
    assert result.words["word"].tolist() == SUMMARY.split()
    assert result.words["log_prob"].to_numpy() == pytest.approx(intact, abs=1e-4)
    assert [ARTICLE[row.source_start :].split()[0] for row in result.words.itertuples()] == list(
        result.words.source_word
    )
    assert len(result.heads) == 4 * len(model.heads()) and result.heads["effect"].abs().max() > 1e-3
    for head, rows in result.heads.groupby(["kind", "layer", "head"]):
        silent, quieter, louder = (word_log_probs(model, {Head(*head): Quieter(s)}) for s in (1, 0.002, -0.002))
        assert rows["exact"].to_numpy() == pytest.approx(intact - silent, abs=1e-3)
        assert rows["estimate"].to_numpy() == pytest.approx((louder - quieter) / 0.004, abs=0.02, rel=0.05)
    assert all(weight.requires_grad and weight.grad is None for weight in model.parts().network.parameters())


@pytest.mark.parametrize("name", ["flan-t5", "bart", "luong", "llama"])
def test_a_source_scores_the_falls_as_each_head_attends_less_to_it(name, checkpoints, language_tokenizer):
    model = load(name, checkpoints, language_tokenizer)
    run = WordPass(model, article := model.readable(ARTICLE), Summary(SUMMARY))
    sources, links = trace(run, {2: run.gradients(2)}), model.source_links(article)
    place, expected = int(sources.scores[2].argmax()), dict.fromkeys(model.heads(), 0)
    readers = [head for kind in model.kinds if kind.region == ("summary", "article") for head in kind.all_heads()]
    for key in (links.piece[links.word == place] + model.article_start(article)).tolist():
        for head, step in ((head, step) for head in readers for step in run.steps_of(2).tolist()):
            less, more = (word_log_probs(model, {head: Lowering(step, key, by)})[2] for by in (0.01, -0.01))
            expected[head] += max(0, (more - less) / 0.02)
    assert sources.method == "score_gradient" and sum(expected.values()) > 0.005
    assert sources.scores[2, place] == pytest.approx(sum(expected.values()), rel=0.05)
    assert model.heads()[sources.read_by[2, place]] == max(expected, key=expected.get)


def test_a_head_with_all_its_weight_on_one_word_gives_it_its_whole_effect():
    weights, gains = torch.tensor([[[0.0, 1.0, 0.0]]]), torch.tensor([[[5.0, 2.0, 1.0]]])
    assert score_gradients(Reading(0, None, None, weights, torch.tensor([[[2.0]]]), gains)).tolist() == [[[0, 2, 0]]]


def test_a_copied_word_is_traced_to_where_the_copy_head_looked_and_not_where_the_others_did(tmp_path):
    class At(HeadEdit):
        def __init__(self, place):
            self.place = place

        def __call__(self, weights, site):
            return torch.zeros_like(weights).index_fill(-1, torch.tensor(self.place), 1)

    model = variants.make(None, WORDS, heads=4)
    with model.edited({"cross.0.0": At(4)} | {f"cross.0.{head}": At(0) for head in (1, 2, 3)}):
        model.model.decoder[0].cross_attention.output.weight.data *= 0.01
        result = explain(model, [ROWS[1]], tmp_path / "out", summary="Police held Bo", word=2)
    word = result.words.iloc[2]
    assert (word.source_word, word.source_start, word.copied) == ("Bo", 17, pytest.approx(1, abs=1e-4))
    assert result.rows_of("sources", 2)[0]["read_by"] == "cross.0.0"
    assert "Copying, by head cross.0.0, gives 100% of its probability." in said(result)


def test_the_largest_effects_are_exact_and_the_others_say_that_they_are_not(checkpoints, tmp_path):
    heads = explain(checkpoints["bart"], ROWS, tmp_path / "out", id="first", summary=SUMMARY, word=1, exact=1).heads
    assert heads.loc[heads.groupby("position")["effect"].idxmax(), "checked"].all()
    checked, others = heads[heads["checked"]], heads[~heads["checked"]]
    assert (checked["effect"] == checked["exact"]).all() and (checked["exact"] != checked["estimate"]).any()
    assert len(others) and (others["effect"] == others["estimate"]).all() and others["exact"].isna().all()
    assert set(heads.query("kind == 'encoder'")["position"]) == {1}


@pytest.mark.parametrize("name", ["t5", "llama"])
def test_the_models_own_summary_is_scored_by_the_tokens_it_wrote(name, checkpoints, language_tokenizer, tmp_path):
    model = load(name, checkpoints, language_tokenizer)
    result, summary = explain(model, [ARTICLE], tmp_path / "out"), model.search([ARTICLE])[0]
    assert result.run["summary"] == summary.text and not result.run["summary_given"]
    log_probs = model.log_probs([ARTICLE], [summary]).log_probs[0].detach().cpu()
    written = log_probs[range(len(summary.ids)), summary.ids].numpy()
    for _, rows in result.tables["rivals"].groupby("position"):
        step = int(np.abs(written - rows.query("written")["log_prob"].item()).argmin())
        assert rows["log_prob"].to_numpy()[:6] == pytest.approx(log_probs[step].topk(6).values.numpy(), abs=1e-4)
        shown = rows.query("written")["token"].item().encode()
        spelled = re.sub(rb"<0x(..)>", lambda byte: bytes([int(byte[1], 16)]), shown).decode(errors="replace")
        assert spelled.strip() == model.splitter.tokenizer.decode(summary.ids[step]).strip()


def test_a_summary_that_was_cut_off_is_noted(language_model):
    result = explain(language_model, [ARTICLE], exact=0, min_length=3, max_length=3)
    assert "cut off at 3 tokens" in result.run["model"]["notes"][0]


def test_deleting_the_chosen_words_sources_is_measured(copier, tmp_path):
    result = explain(copier, [ARTICLE], tmp_path / "out", summary=SUMMARY, word=np.int64(3))
    gone = {len(ARTICLE[:start].split()) for start in result.run["deletion"]["source_starts"]}
    shorter = " ".join(word for place, word in enumerate(ARTICLE.split()) if place not in gone)
    assert 1 in gone  # "storm", which the copy head can copy
    expected = copier.log_probs([shorter], [SUMMARY]).target_log_probs()[3].item()
    assert result.run["deletion"]["log_prob"] == pytest.approx(expected, abs=1e-5)


def test_a_model_without_heads_has_probabilities_and_sources(tmp_path):
    model = variants.make("recurrent", WORDS)
    result = explain(model, [ARTICLE], tmp_path / "out", summary=SUMMARY)
    assert result.words["log_prob"].to_numpy() == pytest.approx(word_log_probs(model, {}), abs=1e-5)
    assert result.heads.empty and result.words["source_word"].isin(ARTICLE.split()).all()
    write_report(result)
    assert "no attention heads" in result.report.read_text()


def test_words_that_are_absent_cut_off_or_unknown_are_named(copier, tmp_path):
    result = explain(copier, [ARTICLE], tmp_path / "out", summary="STORM held\nzebra =1", max_words=5, word=1)
    flags = result.words.set_index("word")[["in_article", "only_in_cut_part", "unknown"]].astype(int)
    assert flags.loc[["STORM", "held", "zebra"]].to_numpy().tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 1]]
    assert "only in the part that was cut" in said(result) and "the first 5 of the article's 9 words" in said(result)
    assert pd.read_csv(tmp_path / "out/words.csv")["word"][3] == "'="


@pytest.mark.parametrize(
    "content",
    [
        "A port\nBo hit Bo\nThe storm\n",
        '{"id": "third", "summary": "The storm"}\n{"id": "second", "summary": "Bo hit Bo"}\n',
        "Bo hit Bo\n\n",
    ],
)
def test_a_file_of_summaries_may_hold_all_or_some_or_this_one(content, copier, tmp_path):
    (file := tmp_path / ("given.jsonl" if "{" in content else "given.txt")).write_text(content)
    assert explain(copier, ROWS, tmp_path / "out", id="second", summaries=file).run["summary"] == "Bo hit Bo"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"id": "secnod"}, "no article with the id 'secnod'. Did you mean 'second'\\? Its ids are 'first'"),
        ({}, "more than one article. Choose one with --id"),
        ({"id": "first", "summaries": "references", "word": 3}, r"no word 3.*from 0.*A\[0\] storm\[1\] hit\[2\]"),
        ({"id": "first", "word": 900, "decoding": {"min_length": 1, "max_length": 3}}, "no word 900"),
        ({"id": "first", "summary": "A", "summaries": "references"}, "--summary or --summaries, and not both"),
        ({"id": "first", "limit": 2}, "limit"),
        ({"id": "first", "summary": " "}, "has no words"),
        ({"id": "first", "summaries": ["A", "B"]}, "2 summaries where 3 are needed"),
        ({"id": "first", "summary": "A", "decoding": {"beams": 2}}, "nothing is decoded"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(options, message, copier, tmp_path):
    with pytest.raises(headwise.HeadwiseError, match=message):
        explain(copier, ROWS, tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_a_stopped_run_resumes(copier, tmp_path, monkeypatch):
    def run(name):
        return explain(copier, [ARTICLE], tmp_path / name, summary=ARTICLE)

    def stop(*_):
        raise KeyboardInterrupt

    whole = run("whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(WordPass, "falls_without", stop)
        run("stopped")
    monkeypatch.setattr(WordPass, "gradients", None)
    assert run("stopped").heads.equals(whole.heads)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["stopped", "whole"]


def test_the_command_prints_its_answer_and_versions_its_folder(language_model, tmp_path):
    (corpus := tmp_path / "rows.jsonl").write_text("\n".join(json.dumps(row | {"topic": "ports"}) for row in ROWS))
    options = ["--id", "second", "--summaries", "references", "--word", "1", "--prompt", "On {topic}: {article}"]
    ran = CliRunner().invoke(app, ["explain", str(language_model), str(corpus), "--out", str(tmp_path / "x"), *options])
    assert ran.exit_code == 0 and "Summary: Police [held] Bo\nWord 1, counted from 0." in ran.stdout
    write_report(result := Explanation(tmp_path / "x"))
    assert "On {topic}" in result.report.read_text()
    (tmp_path / "x/run.json").write_text(json.dumps(result.run | {"format": 3}))
    with pytest.raises(headwise.HeadwiseError, match="format"):
        Explanation(tmp_path / "x")


@given(st.floats(-20, 0))
def test_a_probability_is_shown_near_its_value_and_never_as_certain(log_prob):
    last = chance(log_prob).split()[-1].replace(",", "")
    shown = float(last[:-1]) / 100 if last.endswith("%") else 1 / float(last)
    assert 0 < shown < 1 and shown == pytest.approx(math.exp(log_prob), rel=0.34, abs=0)
    assert shown == pytest.approx(math.exp(log_prob), abs=0.0051)


def test_the_page_follows_taps_keys_and_links_on_a_phone(browser, checkpoints, tmp_path):
    hostile = "</script><img src=x onerror=alert(1)> 😀 " + "w" * 80
    texts = {"corpus": [{"id": "<b>", "article": f"{hostile} {ARTICLE}"}], "summary": f"{SUMMARY} {hostile}"}
    result = explain(checkpoints["bart"], out=tmp_path / "out", word=3, exact=1, **texts)
    write_report(result)
    page, problems = browser.new_page(viewport={"width": 390, "height": 800}, has_touch=True), []
    page.on("pageerror", lambda error: problems.append(error))

    def check(position):
        word, heads = result.words.iloc[position], result.rows_of("heads", position)
        page.wait_for_selector(f"#answer h2:text-is('Word {position}: {word.word}')")
        assert page.locator("#summary [aria-pressed=true]").all_inner_texts() == [word.word]
        before = "top => { const r = new Range(); r.setStart(top.parentNode, 0); r.setEndBefore(top); return `${r}`; }"
        assert page.eval_on_selector("#article .top", before) == result.run["article"][: word.source_start]
        rows = [row.split("\t") for row in page.locator("#heads tbody tr").all_inner_texts()]
        assert rows[0][0] == max(heads, key=lambda head: head["effect"])["name"]
        checked = {head["name"]: head["checked"] for head in heads}
        assert all(row[1].endswith("exact" if checked[row[0]] else "estimate") for row in rows)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390

    page.goto(result.report.as_uri())
    check(3)
    page.locator("#summary button").nth(1).tap()
    page.mouse.move(5, 5)
    check(1)
    page.keyboard.press("ArrowRight")
    check(2)
    assert page.url.endswith("#word=2")
    page.goto(f"{result.report.as_uri()}#word=0")
    check(0)
    assert page.text_content("#summary") == texts["summary"] and not page.locator("img").count()
    page.close()
    assert problems == []
