"""Unsupported words: features against whole attention, planted errors, probes, labels and the page."""

import json
import random
import re
import shlex

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from pages import text_of
from scipy import optimize
from sklearn.metrics import roc_auc_score
from studies import unpack

import headwise
from headwise.cli.app import app
from headwise.corpus.markup import offsets_as_given, plain_summary
from headwise.corpus.selection import load_corpus
from headwise.errors import HeadwiseError
from headwise.heads.edits import Uniform
from headwise.jobs.faithfulness import run
from headwise.jobs.faithfulness.run_cases import Cases, in_the_articles_case, with_labels
from headwise.jobs.faithfulness.run_features import OVERLAP_FEATURES, ArticleIndex, feature_names, word_features
from headwise.jobs.faithfulness.run_regression import (
    Judged,
    Layout,
    Probe,
    best_threshold,
    fit_probe,
    fit_regression,
    folds_of,
)
from headwise.models.summarizer import Summary
from headwise.report.pages import write_report
from headwise.statistics.auroc import ResampledAuroc, auroc
from headwise.text.sentences import split_sentences
from headwise.text.words import split_words

pytestmark = pytest.mark.usefixtures("no_pages")
ARTICLE = "Rain fell in Oslo on Monday. The mayor, Anna Berg, closed 12 schools. Buses ran late in Oslo."


def planted(demo, first, count):
    """Each article's first sentence, as it is and with a word that no article has."""
    draw, rows = random.Random(first), []
    for number, row in enumerate(tiny.rows(demo, "train")[first : first + count], first):
        article = " ".join(split_sentences(row["article"])[:3])
        sentence = split_words(split_sentences(article)[0])
        start, end = draw.choice([result.span() for result in re.finditer(r"(?<= )[a-z]+(?= )", sentence.text)])
        wrong = f"{sentence.text[:start]}zebra{sentence.text[end:]}"
        rows.append({"id": f"{number}a", "article": article, "summary": sentence.text, "unsupported": []})
        rows.append({"id": f"{number}b", "article": article, "summary": wrong, "unsupported": [[start, start + 5]]})
    return rows


def said(check, place):
    return " ".join(map(str, check.findings_at(place)))


@pytest.fixture(scope="module")
def model(checkpoints):
    return headwise.load(checkpoints["t5"])


@pytest.fixture(scope="module")
def fitted(model, demo, tmp_path_factory):
    return headwise.faithfulness(model, planted(demo, 0, 14), tmp_path_factory.mktemp("fit") / "out", fit=True)


@pytest.mark.parametrize("family", ["copy", "t5", "bart", "llama"])
@pytest.mark.transformers_4
def test_features_are_those_of_the_whole_attention_and_the_plain_probabilities(checkpoints, language_model, family):
    summarizer = headwise.load(checkpoints.get(family, language_model))
    article, summaries = split_words(ARTICLE), ["Anna Berg closed 14 schools in oslo.", "Rain fell."]
    names = feature_names(summarizer)
    for summary, result in zip(
        summaries, word_features(summarizer, ArticleIndex(article), article, list(map(Summary, summaries))), strict=True
    ):
        table, words = pd.DataFrame(result, columns=names), split_words(summary).words
        attention = next(summarizer.attend([article], [summary])).attention
        for kind in (kind for kind in summarizer.kinds if kind.queries == "summary"):
            rows = attention[kind.name].row_words
            for head, weights in zip(kind.all_heads(), attention[kind.name].weights, strict=True):
                shares = weights / weights.sum(1, keepdims=True)
                expected = {"mass": weights.sum(1), "peak": shares.max(1)}
                expected["entropy"] = [-sum(each * np.log(each) for each in row if each > 0) for row in shares]
                if kind.keys == "article":
                    same = [[each.lower() == words[row].lower() for each in article.words] for row in rows]
                    expected["same_word"] = (shares * same).sum(1)
                for name, values in expected.items():
                    assert table[f"{head}/{name}"][rows].tolist() == pytest.approx(list(values), abs=1e-4)
        with torch.no_grad():
            steps = summarizer.log_probs([article], [summary]).target_log_probs()
        if family == "llama":
            (prompt, _), target = summarizer._forced(article, summary)
            with torch.no_grad():  # The last of the hidden states is after the final norm, which this undoes.
                ids = torch.tensor([prompt + target[:-1]], device=summarizer.model.device)
                states = summarizer.model.model(ids).last_hidden_state[0]
            states = (states / summarizer.model.model.norm.weight.detach())[len(prompt) - 1 : -1]
            expected = torch.nn.functional.normalize(states).sum(0)
            assert table.filter(like="state_").sum().tolist() == pytest.approx(expected.tolist(), abs=1e-3)
        of_words = steps[family == "bart" : -1]  # without <s> and the end
        assert np.expm1(table["log_surprisal"]).sum() == pytest.approx(-float(of_words.sum()), rel=1e-3)


def test_overlap_by_hand():
    result = ArticleIndex(split_words(ARTICLE)).overlap(split_words("anna berg closed 14 schools on Monday."))
    table = pd.DataFrame(result, columns=OVERLAP_FEATURES)
    assert table["new_1_gram"].tolist() == [0, 0, 0, 1, 0, 0, 0, 0]
    assert table["new_2_gram"].tolist() == [0, 0, 1, 1, 1, 0, 0, 0]
    assert table["new_3_gram"].tolist() == [1, 1, 1, 1, 1, 0, 0, 0]
    assert table["not_in_best_sentence"].tolist() == [0, 0, 0, 1, 0, 1, 1, 0]
    assert table["not_in_passage"].tolist() == table["new_number"].tolist() == [0, 0, 0, 1, 0, 0, 0, 0]
    assert table["is_content"].tolist() == [1, 1, 1, 1, 1, 0, 1, 0] and table["is_name"].tolist() == [0] * 6 + [1, 0]
    assert set(table["sentence_new_2_gram"]) == {3 / 8} and not table["new_name"].any()


def test_passages_are_sentences_also_in_scraped_and_unpunctuated_text():
    index = ArticleIndex(split_words('It rained.The U.S.Army came in 2015."We left," he said.I read node.js daily.'))
    assert [index.words[first] for first, _ in index.sentences] == ["it", "the", "we", "i"]
    assert ArticleIndex(split_words("so " * 240)).sentences == [(0, 80), (80, 160), (160, 240)]


def test_a_lower_cased_summary_gets_the_articles_capitals_and_no_other_does():
    assert in_the_articles_case("snow hit oslo . anna met ola", ARTICLE) == "Snow hit Oslo . Anna met ola"
    assert in_the_articles_case("Snow hit oslo.", ARTICLE) == "Snow hit oslo."
    assert in_the_articles_case("snow hit oslo.", ARTICLE.lower()) == "snow hit oslo."


_PARTS = {"t": "t", "s": "s", "LRB": "LRB", "word": "word", ",": ",", "-LRB-": "(", "-rrb-": ")", "``": '"', "`": "'"}


@given(st.lists(st.lists(st.sampled_from(list(_PARTS)), min_size=1, max_size=5), min_size=1, max_size=3), st.booleans())
def test_offsets_point_into_the_summary_as_given(sentences, marked):
    joined = (" ".join([*words, "."]) for words in sentences)
    summary = " ".join(f"<t> {each} </t>" if marked else each for each in joined)
    offsets = offsets_as_given(split_words(plain_summary(summary)), summary)
    expected = [result.span() for result in re.finditer(r"\S+", summary) if result[0] not in ("<t>", "</t>")]
    assert offsets == expected


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), min_size=2).filter(lambda x: len({y for _, y in x}) == 2))
def test_auroc_is_scikit_learns(cases):
    scores, positive = map(np.array, zip(*cases, strict=True))
    assert auroc(scores, positive) == pytest.approx(roc_auc_score(positive, scores))


def test_an_interval_counts_groups_and_not_their_copies():
    draw = np.random.default_rng(0)
    positive, groups = np.arange(60) % 2 == 0, np.arange(60)
    scores = positive + draw.normal(size=60)
    once = ResampledAuroc(positive, groups).add("", scores)
    assert ResampledAuroc(positive.repeat(5), groups.repeat(5)).add("", scores.repeat(5)) == pytest.approx(once)
    # Hanley and McNeil's standard error for 30 and 30 cases at an AUROC near 0.76 is 0.06.
    assert 0.19 < once[2] - once[1] < 0.31
    assert np.isnan(ResampledAuroc(positive[:18], groups[:18]).add("", scores[:18])[1])


@pytest.mark.parametrize("level", ["words", "summaries"])
def test_the_regressions_gradient_is_its_losss(monkeypatch, level):
    draw, layout, minimize = np.random.default_rng(0), Layout([3, 1, 20, 6]), optimize.minimize

    def checked(loss, start, **options):
        at = draw.normal(size=len(start))
        assert loss(at)[1] == pytest.approx(optimize.approx_fprime(at, lambda each: loss(each)[0], 1e-3), abs=0.02)
        return minimize(loss, start, **options)

    monkeypatch.setattr(optimize, "minimize", checked)
    features, positive = (
        draw.normal(2, 3, (30, 3)).astype(np.float32),
        np.arange(30 if level == "words" else 4) % 2 == 0,
    )
    result = fit_regression(features, layout, positive, level, draw.normal(size=(3, 2)) / 5, np.ones(3))
    logits = result.logits(features, layout)
    fitted = layout.at_level(level, logits)
    assert (1 / (1 + np.exp(-fitted))).mean() == pytest.approx(0.5, abs=0.02)  # the intercept is not penalised


def test_a_fit_reports_the_auroc_of_its_own_table_and_finds_the_planted_word(fitted, demo):
    words, rows = fitted.tables["words"], {row["id"]: row for row in planted(demo, 0, 14)}
    assert [rows[row.id]["summary"][row.start : row.end] for row in words.itertuples()] == words["word"].tolist()
    measured = fitted.tables["evaluation"].set_index(["level", "score"])["auroc"]
    for score, column in {"all": "risk", "heads": "risk_heads", "probability": "risk_probability"}.items():
        assert measured["words", score] == pytest.approx(roc_auc_score(words["word"] == "zebra", words[column]))
    assert measured["words", "all"] > 0.99
    summaries = fitted.tables["summaries"]
    assert summaries["risk"].is_monotonic_decreasing
    assert set(summaries["id"][:14].str[-1]) == {"b"} and set(summaries["riskiest_word"][:14]) == {"zebra"}
    assert set(words.query("marked")["word"]) == {"zebra"} and "100% of the 14 marked words were" in said(
        fitted, "answer"
    )
    assert "The heads add nothing that these labels can show" in said(fitted, "answer")


def test_heads_are_named_only_where_the_labels_show_that_they_help(fitted):
    assert not any(each.heads for each in fitted.findings())
    helped = type(fitted)(fitted.folder)
    evaluation, heads = helped.tables["evaluation"], helped.tables["heads"]
    evaluation.loc[evaluation["score"] == "gain_from_heads", ["auroc", "low", "high"]] = 0.08, 0.06, 0.1
    assert "The heads help: +0.080 (+0.060 to +0.100)." in said(helped, "answer")
    leader = "{kind}.{layer}.{head}".format_map(heads.loc[heads["share"].idxmax()])
    assert helped.findings_at("answer")[-1].heads[0] == leader


def test_a_probe_applies_to_other_articles_and_counts_none_of_its_own(fitted, checkpoints, demo, tmp_path):
    corpus = tmp_path / "labelled.csv"
    rows = pd.DataFrame([*planted(demo, 12, 5), {"id": "new", "article": ARTICLE, "summary": "Rain fell."}])
    rows.assign(article=rows["article"] + " Read more.").to_csv(corpus, index=False, sep=";", encoding="utf-8-sig")
    arguments = [str(checkpoints["t5"]), str(corpus), "--summaries", "references", "--out", str(tmp_path / "out")]
    ran = CliRunner().invoke(app, ["faithfulness", *arguments, "--probe", str(fitted.folder / "probe.json")])
    assert "4 summaries are of articles that the probe was fitted on" in text_of(tmp_path / "out"), ran
    assert "1 summaries have no labels" in text_of(tmp_path / "out")
    evaluation = pd.read_csv(tmp_path / "out/evaluation.csv").set_index(["level", "score"])
    assert evaluation.loc[("summaries", "all"), ["auroc", "cases", "groups"]].tolist() == [1, 6, 3]


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
def test_the_labels_in_a_file_of_summaries_are_those_of_its_summaries(fitted, model, demo, tmp_path, suffix):
    rows, file = pd.DataFrame(planted(demo, 0, 14)), tmp_path / f"mine.{suffix}"
    mine = rows.drop(columns="article")[::-1]
    mine.to_csv(file, index=False) if suffix == "csv" else mine.to_json(file, orient="records", lines=True)
    corpus = rows[["id", "article"]].assign(summary="Something else.", faithful=False)
    result = headwise.faithfulness(model, corpus, summaries=file, fit=True)
    for name in ("evaluation", "words"):
        pd.testing.assert_frame_equal(result.tables[name], fitted.tables[name])


def test_groups_come_from_the_corpus_and_from_the_file_of_summaries():
    articles = ["Rain fell.", "Snow came.", "Fog rose.", "Wind blew."]
    rows = [{"article": article, "group": group} for article, group in zip(articles, "aabc", strict=True)]
    records = load_corpus(rows, None, None, None)[0]
    labels = [{}, {"group": "x", "faithful": "no"}, {"group": "x"}, {}]
    cases = Cases(list(map(with_labels, records, articles, labels)), articles)
    assert cases.groups.tolist() == [0, 0, 0, 1]
    assert [case.unfaithful for case in cases.each] == [None, True, None, None]


def test_a_probe_of_format_1_opens_for_its_own_model(tmp_path):
    study = unpack("0.4.0", tmp_path)
    model, probe = headwise.load(study / "base"), study / "results/probe"
    result = headwise.faithfulness(model, [ARTICLE], summaries=["Rain fell."], probe=probe)
    assert result.run["method"] == "probe" and "by the weight matrices alone" in said(result, "caveat")
    next(weight for weight in model.model.parameters() if weight.dim() > 1).data *= 1.1
    with pytest.raises(HeadwiseError, match="has other weights or heads"):
        headwise.faithfulness(model, [ARTICLE], summaries=["Rain fell."], probe=probe)


def test_a_probe_is_for_one_model_and_prompt(fitted, checkpoints, tmp_path):
    def apply(model, probe=fitted.folder, **options):
        return headwise.faithfulness(model, [ARTICLE], summaries=["Rain fell."], probe=probe, **options)

    other = headwise.load(checkpoints["t5"])
    other.save(tmp_path / "copied")
    assert apply(tmp_path / "copied", dtype="bfloat16").run["method"] == "probe"
    with other.edited({"cross.0.0": Uniform()}), pytest.raises(HeadwiseError, match="edited heads"):
        apply(other)
    other.model.get_decoder().block[0].layer[0].layer_norm.weight.data *= 1.1
    for model, options, message in [
        (other, {}, "has other weights or heads"),
        (checkpoints["bart"], {}, "has other weights or heads"),
        (checkpoints["t5"], {"prompt": "Shorten: {article}"}, "with the prompt 'summarize: "),
    ]:
        with pytest.raises(HeadwiseError, match=message):
            apply(model, **options)
    stored = json.loads((fitted.folder / "probe.json").read_text())
    for change, message in [
        ({"format": 3}, "Upgrade Headwise"),
        ({"holds": "audits"}, "is no probe"),
        ({"features": stored["features"][1:]}, "is damaged"),
        ({"scores": {"all": {"intercept": float("nan"), "weights": {}}}}, "intercept"),
    ]:
        (tmp_path / "probe.json").write_text(json.dumps(stored | change))
        with pytest.raises(HeadwiseError, match=message):
            apply(checkpoints["t5"], tmp_path / "probe.json")


def test_flags_alone_fit_a_probe_that_marks_the_word(model, demo):
    rows = [row | {"faithful": "No" if row.pop("unsupported") else "TRUE"} for row in planted(demo, 0, 10)]
    rows = [row | {"unsupported": {"0b": [[0, 3]], "1b": []}.get(row["id"])} for row in rows]
    result = headwise.faithfulness(model, rows, fit=True)
    assert result.run["probe"]["labels"] == "summaries" and "(20 summaries of 10 articles)" in said(result, "answer")
    assert "19 summaries have a flag but no span" in said(result, "caveat")
    assert set(result.tables["summaries"]["riskiest_word"][:10]) == {"zebra"}


def test_a_heads_own_auroc_does_not_depend_on_its_features_mean():
    draw, layout, groups = np.random.default_rng(0), Layout([10] * 60), np.arange(60)
    wrong = draw.random(600) < 0.3
    mass = 0.97 - 0.003 * (wrong + draw.normal(size=600))
    features = np.stack([draw.random(600), draw.random(600), mass, draw.random(600)], 1).astype(np.float32)
    names = ["new_1_gram", "probability", "cross.0.0/mass", "cross.0.1/same_word"]
    parts = fit_probe(features, names, layout, Judged(wrong | True, wrong, layout.summary), groups, "words")[2]
    assert auroc(parts[:, 0], wrong) == pytest.approx(roc_auc_score(wrong, -mass), abs=0.02)


def test_groups_and_copies_of_an_article_share_a_fold(demo):
    rows = [row | {"group": None} for row in planted(demo, 0, 30)]
    rows[0]["group"] = rows[9]["group"] = 7
    rows[21] |= {"article": rows[40]["article"] + " Read more.", "summary": "Rain.", "unsupported": []}
    records = load_corpus(rows)[0]
    cases = Cases(records, [row["summary"] for row in rows])
    folds = folds_of(cases.judged["words"], cases.groups)
    assert len(set(cases.groups[[0, 1, 8, 9]])) == len(set(cases.groups[[21, 40, 41]])) == 1
    assert pd.Series(folds).groupby(cases.groups).nunique().max() == 1 and set(folds) == set(range(5))


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"unsupported": [[3, 900]]}, {}, r"Row '0a': `unsupported` has the span \[3, 900\]"),
        ({"unsupported": ["zebra"]}, {}, r"is a list of \[start, end\] characters"),
        ({"unsupported": "3-9"}, {}, r"is a list of \[start, end\] characters"),
        ({"faithful": 0.67}, {}, "`faithful` is true or false"),
        ({}, {"limit": 8}, "at least 10 articles .* there are 4"),
        ({}, {"summaries": ["Rain."] * 20}, "--fit needs labels of the corpus's own summaries"),
        ({}, {"probe": "probe.json"}, "Give one of the two"),
    ],
)
def test_bad_labels_are_refused_before_the_model_loads(checkpoints, demo, monkeypatch, change, options, message):
    monkeypatch.setattr("headwise.jobs.runner.load_model", None)
    rows = planted(demo, 0, 10)
    with pytest.raises(HeadwiseError, match=message):
        headwise.faithfulness(checkpoints["t5"], [rows[0] | change, *rows[1:]], fit=True, **options)


def test_it_reads_to_the_models_limit_and_says_when_the_support_was_cut(checkpoints, model):
    article = "Rain is a risk. " * 150 + "Zebras crossed the fjord."
    summaries = ["Zebras crossed the fjord.", "Rain is a risk.", ""]
    result = headwise.faithfulness(checkpoints["bart"], [article] * 3, summaries=summaries)
    table = result.tables["summaries"].set_index("id")
    assert table["support_may_be_cut"].to_dict() == {"1": True, "2": False}
    assert 100 < table["read_words"].max() < tiny.POSITIONS
    write_report(result)
    assert 'Sentence 151 <span class="cut">cut</span>' in result.report.read_text()
    assert result.tables["words"].query("only_in_cut_part")["word"].tolist() == ["Zebras", "crossed", "the", "fjord"]
    assert re.search("1 summaries are empty.* For 1 of them the support may lie", said(result, "caveat"))
    assert headwise.faithfulness(model, [article], summaries=summaries[:1]).tables["summaries"]["read_words"][0] == 755


def test_what_the_model_never_read_does_not_support_its_own_summary(model, monkeypatch):
    monkeypatch.setattr(run, "search_all", lambda *_: [Summary("Zebras crossed the fjord.")])
    read = "Rain is a risk."
    cut, alone = (
        headwise.faithfulness(model, [article], max_words=5) for article in (f"{read} Zebras crossed the fjord.", read)
    )
    pd.testing.assert_frame_equal(cut.tables["words"], alone.tables["words"])
    (row,) = cut.table("summaries")
    assert (row["read_words"], row["article_words"], row["support_may_be_cut"]) == (5, 10, False)
    assert "only that part counts as support" in said(cut, "caveat")


def test_a_plain_run_does_not_delete_a_fitted_probe(fitted, model):
    before = (fitted.folder / "probe.json").read_bytes()
    with pytest.raises(HeadwiseError, match="holds probe.json"):
        headwise.faithfulness(model, [ARTICLE], fitted.folder, summaries=["Rain fell."])
    assert (fitted.folder / "probe.json").read_bytes() == before


@pytest.mark.parametrize("family", ["copy", "llama"])
def test_a_model_checks_its_own_summaries_and_a_stopped_check_resumes(
    checkpoints, language_model, demo, tmp_path, monkeypatch, family
):
    summarizer = headwise.load(checkpoints.get(family, language_model))
    articles, calls = [row["article"] for row in planted(demo, 0, 3)[::2]], []

    def stopping(*arguments):
        calls.append(arguments[1].text.text)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return word_features(*arguments)

    monkeypatch.setattr(run, "word_features", stopping)
    with pytest.raises(KeyboardInterrupt):
        headwise.faithfulness(summarizer, articles, tmp_path / "out")
    result = headwise.faithfulness(summarizer, articles, tmp_path / "out")
    assert calls == [articles[number] for number in (0, 1, 1, 2)]
    assert result.tables["summaries"].sort_values("id")["summary"].tolist() == summarizer.summarize(articles)


def test_the_page_marks_the_word_beside_its_passage_and_keeps_text_as_text(model, browser):
    hostile = "<img src=x onerror=alert(1)>"
    rows = [
        {"id": "sound", "article": ARTICLE, "summary": "<t> Rain fell in Oslo on Monday . </t>"},
        {"id": f"={hostile}", "article": f"{ARTICLE} {hostile}", "summary": "The mayor, Anna Berg, closed 14 schools."},
    ]
    rows[1]["unsupported"] = [[29, 31]]
    result = headwise.faithfulness(model, rows, summaries="references")
    assert result.tables["words"]["start"][0] == 4
    write_report(result)
    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.goto(result.report.as_uri())
    first, second = page.locator("section.checked").all()
    assert first.get_attribute("data-id") == f"={hostile}" and page.locator("img").count() == 0
    assert first.locator(".sentence .marked").all_inner_texts() == ["14"]
    assert first.locator(".passage").inner_text() == "Sentence 2: The mayor, Anna Berg, closed 12 schools."
    assert page.locator(".sentence .labelled").all_inner_texts() == ["14"]
    assert "labelled as unfaithful" in first.inner_text() and "labelled" not in second.inner_text()
    assert second.locator(".sentence .marked").count() == 0
    assert f"--id=={hostile}" in shlex.split(first.locator("code").text_content())
    page.click("#quality summary")
    assert "Word overlap alone" in page.inner_text("#quality")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.close()


def test_many_summaries_of_an_article_cut_it_once(model, monkeypatch):
    cut, readable_before = [], model.readable_before
    monkeypatch.setattr(
        model, "readable_before", lambda text, forced: cut.append(text) or readable_before(text, forced)
    )
    check = headwise.faithfulness(model, [ARTICLE] * 3, summaries=["Rain fell.", "Snow fell.", "Buses ran."])
    assert len(cut) == check.run["articles"] == 1 and check.run["summaries"] == 3


def test_a_summary_that_is_too_long_is_refused_and_leaves_nothing(checkpoints, tmp_path):
    with pytest.raises(HeadwiseError, match="The summary that begins 'Rain"):
        headwise.faithfulness(checkpoints["bart"], [ARTICLE], tmp_path / "out", summaries=["Rain " * 3000])
    assert not list(tmp_path.iterdir())


def test_marks_are_few_runs_of_content_words_and_never_none():
    layout, content = Layout([6, 4]), np.array([0, 1, 0, 1, 0, 1, 1, 0, 0, 1], bool)
    logits = np.array([1, 2, 1, 3, 1, -1, -2, 9, -1, 1.5])

    def marked(*settings):
        return np.flatnonzero(Probe([], {}, *settings).marks(logits, content, layout)).tolist()

    assert (marked(0), marked(0, 0.3), marked(20)) == ([1, 2, 3, 9], [1, 3], [3])
    assert best_threshold(np.arange(6.0), np.array([0, 1, 0, 0, 1, 1], bool)) == 3.5


def test_the_pages_commands_run_as_printed(checkpoints, tmp_path, browser, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [
        {"body": ARTICLE, "gist": "The mayor closed 14 schools in Rome.", "topic": "it's rain", "split": "validation"}
    ]
    pd.DataFrame([*rows, rows[0] | {"split": "test", "body": "Snow fell."}]).to_csv("my news.csv", index=False)
    options = {"split": "validation", "reading": {"article_column": "body", "summary_column": "gist"}}
    options |= {"summaries": "references", "prompt": "On {topic}:\n{article}"}
    check = headwise.faithfulness(checkpoints["t5"], "my news.csv", "my check", **options)
    write_report(check)
    page = browser.new_page()
    page.goto(check.report.resolve().as_uri())
    for command in page.locator(".checked code").all_text_contents():
        ran = CliRunner().invoke(app, [*shlex.split(command)[1:], *["--exact", "1"]])
        assert ran.exit_code == 0, ran.exception
    explained, ranked = (json.loads((tmp_path / name / "run.json").read_text()) for name in ("explained", "ranking"))
    assert explained["model"]["prompt"] == ranked["model"]["prompt"] == check.run["model"]["prompt"]
    (row,) = map(json.loads, (check.folder / "marked.jsonl").read_text().splitlines())
    marked = check.tables["words"].query("marked")[["start", "end"]].to_numpy().tolist()
    assert row["unsupported"] == marked and row["article"] == ARTICLE and len(marked) == 1
