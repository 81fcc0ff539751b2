"""Audits of the variants: sparsity, no heads at all, pruning and co-attention."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tiny
import variants
from test_report import HOSTILE, Previous, shading, showing

import headwise
from headwise.config import Decoding
from headwise.heads.alignment import WordAttention
from headwise.heads.head import Kind
from headwise.jobs.audit.report import Audit
from headwise.metrics.layout import Layout
from headwise.metrics.score_table import ScoreTable
from headwise.report.pages import write_report

QUERY = f"Who {HOSTILE}won?"


def test_sparsity_counts_only_the_words_that_a_row_may_see():
    """The article's last word has no pieces."""
    cross = Kind("cross", "summary", "article", 1, 2)
    table = ScoreTable([cross], {"a": Layout.of(["X"] * 4, ["O"] * 4, np.array([1, 2, 1, 0]))}, 1)
    weights = np.array([[[1, 0, 0, 0], [0.5, 0.5, 0, 0]], [[0.2, 0.8, 1e-30, 0]] * 2], np.float32)
    table.add("a", cross, WordAttention(weights, np.zeros((2, 2)), np.arange(2)), (list("ab"), list("abcd")))
    assert table.frame()["sparsity"].tolist() == pytest.approx([(2 / 3 + 1 / 3) / 2, 0])


def audited(model, demo, flair_taggers, out):
    model.saved_decoding = Decoding(beams=1, min_length=3, max_length=5)
    rows = [row | {"query": QUERY} for row in tiny.rows(demo, "test")[:4]]
    return headwise.audit(model, rows, out, **flair_taggers)


def opened(browser, audit):
    page, problems = browser.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.goto(audit.report.as_uri())
    return page, problems


def test_a_model_without_heads_gets_rouge_and_a_report(demo, flair_taggers, browser, tmp_path):
    model = variants.make("recurrent", ["in"])
    model.model.generator.bias.data[-1] = 20
    audit = audited(model, demo, flair_taggers, tmp_path)
    assert audit.heads.empty and audit.scores.empty and audit.run["rouge"]["rouge1"] > 0
    page, problems = opened(browser, audit)
    assert "no heads to audit" in page.inner_text("#answer")
    assert f"{audit.run['rouge']['rouge1']:.1f}" in page.inner_text("#rouge")
    assert (page.locator("#heads, #viewer, #paper").count(), problems) == (0, [])


@pytest.fixture(scope="module")
def mixed(demo, flair_taggers, tmp_path_factory):
    """Two planted previous-word heads, of which one is pruned, beside memory and co-attention."""
    sparse = {"query_to_article": {"distribution": "hard"}}
    model = variants.make("pruned", coattention=True, memory_hops=2, attention=sparse)
    model.facts["training"] = {"settings": {"training": {"supervision": [{"heads": ["cross.0.1"], "tag": "LOC"}]}}}
    model.model.encoder[0].attention.gates.shift.data[0] = -9
    with model.edited({"encoder.0.0": Previous(), "encoder.0.1": Previous()}):
        audit = audited(model, demo, flair_taggers, tmp_path_factory.mktemp("mixed"))
    return audit


def test_the_report_says_which_roles_survive_pruning_and_which_were_taught(mixed, browser):
    page, problems = opened(browser, mixed)
    held = mixed.heads["role"].str.contains("positional").sum()
    page.click("text=The strongest heads of each role")
    findings = page.inner_text("#findings")
    assert "Pruning closed 1 of 14 heads." in findings and f"positional\t{held}\t{held - 1}" in findings
    assert "Training drew cross.0.1 toward LOC" in findings
    assert "encoder.0.1\tpositional" in findings and "encoder.0.0" not in findings
    assert page.eval_on_selector_all("[style*=line-through]", "all => all.map(e => e.dataset.name)") == ["encoder.0.0"]
    assert problems == []


def test_the_viewer_shows_both_directions_of_coattention(mixed, browser):
    page, problems = opened(browser, mixed)
    page.click("[data-name='query_to_article.0.1']")
    words = len(mixed.articles.set_index("id").loc[showing(page, "query_to_article.0.1"), "pos"])
    assert page.text_content("#query-text") == QUERY
    page.locator("#query-text .word").nth(2).hover()
    assert sorted(shading(page)) == [0] * (words - 1) + [1]
    scores = mixed.scores.query("kind == 'query_to_article'").set_index("id")
    assert scores.loc[page.input_value("#article"), "sparsity"].tolist() == pytest.approx([1 - 1 / words] * 2)

    page.click("[data-name='article_to_query.0.0']")
    showing(page, "article_to_query.0.0")
    page.locator("#article-text .word").nth(2).hover()
    assert shading(page, "query").sum() == pytest.approx(1, abs=0.03)
    assert (page.evaluate("window.hacked"), problems) == (None, [])


def test_an_audit_from_before_sparsity_and_pruning_still_renders(mixed, tmp_path):
    old = shutil.copytree(mixed.folder, tmp_path / "old")
    mixed.scores.drop(columns="sparsity").to_parquet(old / "scores.parquet")
    pd.read_csv(old / "heads.csv").drop(columns=["sparsity", "sparsity_sd", "pruned"]).to_csv(old / "heads.csv")
    facts = {key: value for key, value in mixed.run.items() if key not in ("pruned_heads", "view", "holds", "tables")}
    (old / "run.json").write_text(json.dumps(facts | {"format": 1}))
    write_report(Audit(old))
    assert ["Sparsity" in audit.report.read_text() for audit in (mixed, Audit(old))] == [True, False]
