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
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import headwise
from headwise.cli.app import app
from headwise.corpus.markup import offsets_as_given, plain_summary
from headwise.corpus.selection import load_corpus
from headwise.errors import HeadwiseError
from headwise.jobs.faithfulness import regression, run
from headwise.jobs.faithfulness.cases import Cases, Judged
from headwise.jobs.faithfulness.fitting import fit_probe, folds_of
from headwise.jobs.faithfulness.letter_case import in_the_articles_case
from headwise.jobs.faithfulness.overlap import OVERLAP_FEATURES, ArticleIndex
from headwise.jobs.faithfulness.regression import Layout
from headwise.jobs.faithfulness.sentences import caveats, findings
from headwise.jobs.faithfulness.signals import feature_names, word_features
from headwise.statistics.auroc import ResampledAuroc, auroc
from headwise.text.sentences import split_sentences
from headwise.text.words import split_words

ARTICLE = "Rain fell in Oslo on Monday. The mayor, Anna Berg, closed 12 schools. Buses ran late in Oslo."


def planted(demo, first, count):
    """Each article's first sentence, as it is and with a word that no article has."""
    draw, rows = random.Random(first), []
    for number, row in enumerate(tiny.rows(demo, "train")[first : first + count], first):
        article = " ".join(split_sentences(row["article"])[:3])
        sentence = split_words(split_sentences(article)[0])
        start, end = draw.choice([found.span() for found in re.finditer(r"(?<= )[a-z]+(?= )", sentence.text)])
        wrong = f"{sentence.text[:start]}zebra{sentence.text[end:]}"
        rows.append({"id": f"{number}a", "article": article, "summary": sentence.text, "unsupported": []})
        rows.append({"id": f"{number}b", "article": article, "summary": wrong, "unsupported": [[start, start + 5]]})
    return rows


@pytest.fixture(scope="module")
def model(checkpoints):
    return headwise.load(checkpoints["t5"])


@pytest.fixture(scope="module")
def fitted(model, demo, tmp_path_factory):
    return headwise.faithfulness(model, planted(demo, 0, 14), tmp_path_factory.mktemp("fit") / "out", fit=True)


@pytest.mark.parametrize("family", ["copy", "t5", "bart", "llama"])
def test_features_are_those_of_the_whole_attention_and_the_plain_probabilities(checkpoints, language_model, family):
    summarizer = headwise.load(checkpoints.get(family, language_model))
    article, summaries = split_words(ARTICLE), ["Anna Berg closed 14 schools in oslo.", "Rain fell."]
    names = feature_names(summarizer)
    for summary, found in zip(
        summaries, word_features(summarizer, ArticleIndex(article), article, summaries), strict=True
    ):
        table, words = pd.DataFrame(found, columns=names), split_words(summary).words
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
        of_words = steps[family == "bart" : -1]  # without <s> and the end
        assert np.expm1(table["log_surprisal"]).sum() == pytest.approx(-float(of_words.sum()), rel=1e-3)


def test_overlap_by_hand():
    found = ArticleIndex(split_words(ARTICLE)).overlap(split_words("anna berg closed 14 schools on Monday."))
    table = pd.DataFrame(found, columns=OVERLAP_FEATURES)
    assert table["new_1_gram"].tolist() == [0, 0, 0, 1, 0, 0, 0, 0]
    assert table["new_2_gram"].tolist() == [0, 0, 1, 1, 1, 0, 0, 0]
    assert table["new_3_gram"].tolist() == [1, 1, 1, 1, 1, 0, 0, 0]
    assert table["not_in_best_sentence"].tolist() == [0, 0, 0, 1, 0, 1, 1, 0]
    assert table["not_in_passage"].tolist() == table["is_number"].tolist() == [0, 0, 0, 1, 0, 0, 0, 0]


def test_passages_are_sentences_also_in_scraped_and_unpunctuated_text():
    index = ArticleIndex(split_words('It rained.The U.S.Army came in 2015."We left," he said.I read node.js daily.'))
    assert [index.words[first] for first, _ in index.sentences] == ["it", "the", "we", "i"]
    assert ArticleIndex(split_words("so " * 240)).sentences == [(0, 80), (80, 160), (160, 240)]


def test_a_lower_cased_summary_gets_the_articles_capitals_and_no_other_does():
    article = split_words(ARTICLE)
    assert in_the_articles_case("snow hit oslo . anna met ola", article) == "Snow hit Oslo . Anna met ola"
    assert in_the_articles_case("Snow hit oslo.", article) == "Snow hit oslo."
    assert in_the_articles_case("snow hit oslo.", split_words(ARTICLE.lower())) == "snow hit oslo."


_PARTS = {"t": "t", "s": "s", "LRB": "LRB", "word": "word", ",": ",", "-LRB-": "(", "-rrb-": ")", "``": '"', "`": "'"}


@given(st.lists(st.lists(st.sampled_from(list(_PARTS)), min_size=1, max_size=5), min_size=1, max_size=3), st.booleans())
def test_offsets_point_into_the_summary_as_given(sentences, marked):
    joined = (" ".join([*words, "."]) for words in sentences)
    summary = " ".join(f"<t> {each} </t>" if marked else each for each in joined)
    offsets = offsets_as_given(split_words(plain_summary(summary)), summary)
    expected = [found.span() for found in re.finditer(r"\S+", summary) if found[0] not in ("<t>", "</t>")]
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


@pytest.mark.parametrize("by_word", [True, False])
def test_the_regressions_gradient_is_its_losss(monkeypatch, by_word):
    draw, layout, minimize = np.random.default_rng(0), Layout([3, 1, 20, 6]), optimize.minimize

    def checked(loss, start, **options):
        at = draw.normal(size=len(start))
        assert loss(at)[1] == pytest.approx(optimize.approx_fprime(at, lambda each: loss(each)[0], 1e-3), abs=0.02)
        return minimize(loss, start, **options)

    monkeypatch.setattr(regression.optimize, "minimize", checked)
    features, positive = draw.normal(2, 3, (30, 3)).astype(np.float32), np.arange(30 if by_word else 4) % 2 == 0
    found = regression.fit_regression(features, layout, positive, by_word, draw.normal(size=(3, 2)) / 5, np.ones(3))
    logits = found.logits(features, layout)
    fitted = logits if by_word else layout.of_summaries(logits)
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
    assert "The heads add nothing that these labels can show" in " ".join(findings(fitted))


def test_a_probe_applies_to_other_articles_and_counts_none_of_its_own(fitted, checkpoints, demo, tmp_path):
    corpus = tmp_path / "labelled.csv"
    rows = pd.DataFrame([*planted(demo, 12, 5), {"id": "new", "article": ARTICLE, "summary": "Rain fell."}])
    rows.assign(article=rows["article"] + " Read more.").to_csv(corpus, index=False, sep=";", encoding="utf-8-sig")
    arguments = [str(checkpoints["t5"]), str(corpus), "--summaries", "references", "--out", str(tmp_path / "out")]
    said = CliRunner().invoke(app, ["faithfulness", *arguments, "--probe", str(fitted.folder / "probe.json")])
    assert "4 summaries are of articles that the probe was fitted on" in said.output, said
    assert "1 summaries have no labels" in said.output
    evaluation = pd.read_csv(tmp_path / "out/evaluation.csv").set_index(["level", "score"])
    assert evaluation.loc[("summaries", "all"), ["auroc", "cases", "groups"]].tolist() == [1, 6, 3]


def test_a_probe_is_for_one_model_and_prompt(fitted, checkpoints, tmp_path):
    def apply(model, probe=fitted.folder, **options):
        return headwise.faithfulness(model, [ARTICLE], summaries=["Rain fell."], probe=probe, **options)

    other = headwise.load(checkpoints["t5"])
    other.save(tmp_path / "copied")
    assert apply(tmp_path / "copied", dtype="bfloat16").run["method"] == "probe"
    other.model.get_decoder().block[0].layer[0].SelfAttention.q.weight.data *= 1.1
    for model, options, message in [
        (other, {}, "has other weights or heads"),
        (checkpoints["bart"], {}, "has other weights or heads"),
        (checkpoints["t5"], {"prompt": "Shorten: {article}"}, "with the prompt 'summarize: "),
    ]:
        with pytest.raises(HeadwiseError, match=message):
            apply(model, **options)
    stored = json.loads((fitted.folder / "probe.json").read_text())
    for change, message in [
        ({"format": 2}, "Upgrade Headwise"),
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
    found = headwise.faithfulness(model, rows, fit=True)
    assert found.run["probe"]["labels"] == "summaries" and "(20 summaries of 10 articles)" in findings(found)[1]
    assert "19 summaries have a flag but no span" in caveats(found)[0]
    assert set(found.tables["summaries"]["riskiest_word"][:10]) == {"zebra"}


def test_a_heads_own_auroc_does_not_depend_on_its_features_mean():
    draw, layout, groups = np.random.default_rng(0), Layout([10] * 60), np.arange(60)
    wrong = draw.random(600) < 0.3
    mass = 0.97 - 0.003 * (wrong + draw.normal(size=600))
    features = np.stack([draw.random(600), draw.random(600), mass, draw.random(600)], 1).astype(np.float32)
    names = ["new_1_gram", "probability", "cross.0.0/mass", "cross.0.1/same_word"]
    parts = fit_probe(features, names, layout, Judged(wrong | True, wrong, layout.summary), groups, True).head_parts
    assert auroc(parts[:, 0], wrong) == pytest.approx(roc_auc_score(wrong, -mass), abs=0.02)


def test_groups_and_copies_of_an_article_share_a_fold(demo):
    rows = [row | {"group": None} for row in planted(demo, 0, 30)]
    rows[0]["group"] = rows[9]["group"] = 7
    rows[21] |= {"article": rows[40]["article"] + " Read more.", "summary": "Rain.", "unsupported": []}
    records = load_corpus(rows)[0]
    cases = Cases.of(records, [row["summary"] for row in rows])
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
    monkeypatch.setattr("headwise.jobs.model_argument.load_model", None)
    rows = planted(demo, 0, 10)
    with pytest.raises(HeadwiseError, match=message):
        headwise.faithfulness(checkpoints["t5"], [rows[0] | change, *rows[1:]], fit=True, **options)


def test_it_reads_to_the_models_limit_and_says_when_the_support_was_cut(checkpoints, model):
    article = "Rain is a risk. " * 150 + "Zebras crossed the fjord."
    summaries = ["Zebras crossed the fjord.", "Rain is a risk.", ""]
    found = headwise.faithfulness(checkpoints["bart"], [article] * 3, summaries=summaries)
    table = found.tables["summaries"].set_index("id")
    assert table["support_may_be_cut"].to_dict() == {"1": True, "2": False}
    assert 100 < table["read_words"].max() < tiny.POSITIONS
    assert found.tables["words"].query("only_in_cut_part")["word"].tolist() == ["Zebras", "crossed", "the", "fjord"]
    assert re.search("1 summaries are empty.* For 1 of them the support may lie", " ".join(caveats(found)))
    assert headwise.faithfulness(model, [article], summaries=summaries[:1]).tables["summaries"]["read_words"][0] == 755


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
    found = headwise.faithfulness(summarizer, articles, tmp_path / "out")
    assert calls == [articles[number] for number in (0, 1, 1, 2)]
    assert found.tables["summaries"].sort_values("id")["summary"].tolist() == summarizer.summarize(articles)


def test_the_page_marks_the_word_beside_its_passage_and_keeps_text_as_text(model, browser):
    hostile = "<img src=x onerror=alert(1)>"
    rows = [
        {"id": "sound", "article": ARTICLE, "summary": "<t> Rain fell in Oslo on Monday . </t>"},
        {"id": f"={hostile}", "article": f"{ARTICLE} {hostile}", "summary": "The mayor, Anna Berg, closed 14 schools."},
    ]
    found = headwise.faithfulness(model, rows, summaries="references")
    assert found.tables["words"]["start"][0] == 4
    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.goto(found.report.as_uri())
    first, second = page.locator(".checked").all()
    assert first.get_attribute("data-id") == f"={hostile}" and page.locator("img").count() == 0
    assert first.locator(".sentence span:not(.risk-0)").all_inner_texts() == ["14"]
    assert first.locator(".passage").inner_text() == "Sentence 2: The mayor, Anna Berg, closed 12 schools."
    assert second.locator(".sentence span:not(.risk-0)").count() == 0
    assert shlex.split(first.locator("code").text_content())[6:] == [
        *(f"--id=={hostile}", "--word=7", f"--max-words={len(split_words(rows[1]['article']))}"),
        f"--summary={rows[1]['summary']}",
    ]
    page.click("#quality summary")
    assert "Word overlap alone" in page.inner_text("#quality")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.close()
