import json

import obvious
import pandas as pd
import pytest
import tiny
from studies import unpack

import headwise
from headwise.jobs.audit.report import Audit
from headwise.jobs.audit.run_viewer import choose_examples
from headwise.report.pages import write_report
from headwise.text.words import split_words

KEY = ["id", "kind", "layer", "head"]
pytestmark = pytest.mark.usefixtures("no_pages")


def said(audit):
    return " ".join(map(str, audit.findings()))


@pytest.fixture
def audit(checkpoints, flair_taggers, tmp_path):
    def run(model, corpus, out="audit", **options):
        return headwise.audit(checkpoints[model], corpus, tmp_path / out, **flair_taggers, **options)

    return run


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_scores_equal_an_obvious_recomputation(audit, demo, checkpoints, family):
    rows = [row | {"summary": row["summary"].replace("\n", " ")} for row in tiny.rows(demo, "test")[:3]]
    result = audit(family, rows, summaries=[row["summary"] for row in rows], max_words=60)
    assert obvious.largest_difference(checkpoints[family], result, split_words) < 1e-4
    assert result.run["rouge"] is None
    assert result.run["settings"]["decoding"] is None


def test_the_folder_keeps_its_contract(audit, demo):
    result = Audit(audit("copy", demo, limit=5).folder)
    metrics = ["pos_kl", "nep", "ne_kl", "neighbor_ratio", "special_mass"]
    assert {*KEY, *metrics} <= set(result.scores)
    assert {"top_pos", "top_ne", "role", *(m + end for m in metrics for end in ("", "_sd", "_null"))} <= set(
        result.heads
    )
    by_head = result.scores.groupby(KEY[1:], sort=False)[metrics]
    assert result.heads[metrics].to_numpy() == pytest.approx(by_head.mean().to_numpy(), abs=1e-6, nan_ok=True)
    assert result.heads["nep_sd"].to_numpy() == pytest.approx(by_head.std()["nep"].to_numpy(), abs=1e-6, nan_ok=True)
    assert result.heads.query("kind == 'decoder'")["pos_kl"].isna().all()
    assert result.heads.query("copy_head")[KEY[1:]].values.tolist() == [["cross", 1, 0]]
    assert result.articles["id"].tolist() == [f"test-{n}" for n in range(1, 6)]
    assert all(len(a["offsets"]) == len(a["pos"]) == len(a["ner"]) for a in result.articles.to_dict("records"))
    assert result.run["rouge"]["rouge1"] == pytest.approx(result.articles["rouge"].str["rouge1"].mean(), abs=1e-3)
    assert "generated text" in result.run["taggers"]["ner"]
    assert "audit at least 30" in said(result)


@pytest.mark.parametrize("model", ["copy", "t5"])
def test_order_and_batching_change_nothing(audit, demo, model):
    text = " ".join(row["article"] for row in tiny.rows(demo, "test"))
    rows = [{"id": str(words), "article": split_words(text[words:], words).text} for words in (70, 400, 71)]
    alone, together = audit(model, rows, "a", batch_size=1), audit(model, rows[::-1], "b")
    assert alone.articles["summary"].tolist() == together.articles["summary"].tolist()[::-1]
    pd.testing.assert_frame_equal(*(a.scores.set_index(KEY).sort_index() for a in (alone, together)))
    pd.testing.assert_frame_equal(alone.heads, together.heads)
    assert alone.run["rouge"] is None


def test_the_summaries_that_are_tagged_do_not_depend_on_the_order(audit, demo, monkeypatch):
    monkeypatch.setattr("headwise.jobs.audit.run.TAGGED_SUMMARIES", 1)
    rows = [row | {"summary": text} for row, text in zip(tiny.rows(demo, "test"), (". . .", "said"), strict=False)]
    shares = [audit("copy", rows[::step], summaries="references").run["summary_shares"] for step in (1, -1)]
    assert shares[0] == shares[1] and shares[0]["pos_PUNC"] in (0, 1)


@pytest.mark.parametrize("model", ["copy", "bart"])
def test_undefined_values_are_missing_and_stay_out_of_means(audit, model):
    articles = ["It has been a hard year.", "the", "A storm struck Corford on Monday."]
    result = audit(model, articles, summaries=["a year", "the", ""])
    cross = result.scores.query("kind == 'cross' and layer == 0 and head == 0").set_index("id")
    encoder = result.scores.query("kind == 'encoder' and layer == 0 and head == 0").set_index("id")
    assert encoder["ne_kl"].isna().tolist() == [True, True, False]
    assert cross["nep"].tolist()[:2] == [0, 0]
    assert cross.loc["3", ["pos_kl", "nep", "neighbor_ratio", "special_mass"]].isna().all()
    head = result.heads.query("kind == 'cross'").iloc[0]
    assert (head["articles"], head["pos_kl"]) == (2, pytest.approx(cross.loc["1", "pos_kl"] / 2))
    assert (result.run["counts"]["empty_summaries"], result.run["counts"]["articles_without_entities"]) == (1, 2)


def test_a_single_article_with_an_empty_summary_gets_a_report(audit):
    write_report(result := audit("t5", ["Word"], summaries=[""]))
    assert "Empty summaries: 1." in result.report.read_text() and result._repr_html_().startswith("<iframe")


def test_what_is_cut_is_counted_and_leaves_the_baseline(audit):
    result = audit("bart", ["the " * 300 + ". " * 150], summaries=["the" + " the" * 299], max_words=400)
    (article,), counts = result.articles.to_dict("records"), result.run["counts"]
    assert len(article["offsets"]) == len(article["pos"]) == 400 - counts["words_past_model_limit"] < tiny.POSITIONS
    assert counts["words_past_max_words"] == 50
    assert counts["summary_words_past_model_limit"] == 300 - len(article["offsets"])
    assert result.run["article_shares"]["pos_PUNC"] == 0


def test_an_audit_replaces_an_audit_and_nothing_else(audit, demo, tmp_path):
    audit("copy", demo, limit=1)
    assert audit("copy", demo, limit=2).run["articles"] == 2
    (tmp_path / "audit/notes.txt").write_text("mine")
    with pytest.raises(headwise.HeadwiseError, match="holds notes.txt"):
        audit("copy", demo, limit=1)
    (tmp_path / "audit/run.json").write_text(json.dumps({"format": 4}))
    with pytest.raises(headwise.HeadwiseError, match="has format 4"):
        Audit(tmp_path / "audit")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"summaries": ["one"]}, "1 summaries where 40 are needed"),
        ({"summaries": {"test-1": "one"}}, "no summary for 39 of the ids"),
        ({"summaries": ["one"], "beams": 2}, "nothing is decoded"),
        ({"decoding": {"coverage_penalty": 5.0}}, "copy transformer only"),
        ({"analysis": {"nep_rato": 2}}, "Did you mean 'nep_ratio'"),
        ({"split": "extra"}, "has no extra split"),
    ],
)
def test_bad_options_are_refused(audit, demo, tmp_path, options, message):
    with pytest.raises(headwise.HeadwiseError, match=message):
        audit("t5", demo, **options)
    assert not list(tmp_path.iterdir())


def test_given_summaries_lose_their_markers_and_never_pair_with_made_up_ids(audit, demo):
    assert audit("copy", ["a b"], summaries=["<t> a . </t> <t> b </t>"]).articles["summary"].tolist() == ["a .\nb"]
    with pytest.raises(headwise.HeadwiseError, match="the corpus has none to match"):
        audit("copy", ["a", "b", "c"], summaries={0: "a", 1: "b", 2: "c"}, limit=2)
    references = audit("copy", demo, summaries="references", limit=2).articles
    assert references["summary"].tolist() == [row["summary"] for row in tiny.rows(demo, "test")[:2]]


def test_the_report_says_why_cross_heads_have_no_tag_role(audit):
    result = audit("copy", ["a", "b", "c"], summaries=["a", "b", ""], analysis={"min_articles": 3})
    assert "fewer than 3 articles have a summary" in said(result)


def test_a_place_that_cannot_be_written_is_refused_before_any_work(audit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(headwise.HeadwiseError, match="working directory"):
        audit("copy", "never opened", out=".")
    (tmp_path / "file").touch()
    with pytest.raises(headwise.HeadwiseError, match="file is a file"):
        audit("copy", "never opened", out="file/audit")


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0", "0.3.0", "0.4.0"])
def test_a_released_audit_opens_with_its_tables_and_findings(release, tmp_path):
    unpack(release, tmp_path)
    folder = tmp_path / "out/demo/audits/copy-1"
    audit, stored = Audit(folder), pd.read_csv(folder / "heads.csv")
    assert audit.tables["heads"]["entropy"].tolist() == pytest.approx(stored["entropy"].tolist())
    assert len(audit.tables["scores"]) == len(stored) * len(audit.tables["articles"])
    assert f"Of the model's {len(stored)} heads" in said(audit)
    assert len(audit.page()["data"]["heads"]) == len(stored)
    assert [(test.count(), test.evidence()) for test in audit.role_tests if test.role == "pos"] == [("not tested", [])]


def test_examples_come_from_the_bottom_the_middle_and_the_top_tenth():
    scores = pd.DataFrame(
        {"id": f"a{n}", "kind": "cross", "layer": 0, "head": head, "nep": 1.0, "nep_null": -value, "neighbor_ratio": 0}
        for n in range(100)
        for head, value in enumerate([n, (n * 37) % 100, 0])
    )
    heads = pd.DataFrame({"kind": "cross", "layer": 0, "head": [0, 1, 2], "role": ["entity:LOC", "entity:PER", ""]})
    shown, examples = choose_examples(scores, heads)
    tenths = {"failing": range(10), "typical": range(45, 55), "strong": range(90, 100)}
    assert len(examples) == 6
    assert all(-example["null"] in tenths[example["band"]] and example["id"] in shown for example in examples)
    assert choose_examples(scores[::-1], heads) == (shown, examples)


def test_an_audit_too_small_for_tag_roles_loads_no_tagger_unless_one_is_named(checkpoints, demo, no_page):
    options = {"limit": 2, "max_words": 20, "summaries": "references"}
    assert headwise.audit(checkpoints["copy"], demo, **options).run["taggers"] is None
    with pytest.raises(headwise.HeadwiseError, match="missing-tagger"):
        headwise.audit(
            checkpoints["copy"], demo, pos_tagger="./missing-tagger", ner_tagger="./missing-tagger", **options
        )
