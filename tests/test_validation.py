"""Each suite passes on sound data, and names the expectation and the rows when the data is broken."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny

from headwise.corpus.splits import prepare_splits
from headwise.errors import HeadwiseError
from headwise.files import write_json_lines
from headwise.heads.alignment import WordAttention
from headwise.heads.head import Kind
from headwise.metrics.layout import Layout
from headwise.metrics.score_table import ScoreTable
from headwise.study.validation import check_scores, check_splits, check_tags, failure_shown_beside


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda test, train: test[3].update(article=" "), r"no article is empty \(expect_column.*1 rows.*test test-4"),
        (lambda test, train: test[0].pop("summary"), "no summary is empty.*test test-1"),
        (lambda test, train: test[1].update(article=train[8]["article"].upper()), "two splits.*train-9; test test-2"),
        (lambda test, train: test.clear(), r"every split has articles.*"),
    ],
)
def test_splits(demo, tmp_path, change, message):
    corpus, test = shutil.copytree(demo, tmp_path / "data"), tiny.rows(demo, "test")
    for name in ("sound", "broken"):
        (tmp_path / name).mkdir()
    check_splits(prepare_splits(corpus, tmp_path / "sound"))
    change(test, tiny.rows(demo, "train"))
    write_json_lines(corpus / "test.jsonl", test)
    with pytest.raises(HeadwiseError, match=message):
        check_splits(prepare_splits(corpus, tmp_path / "broken"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pos": ["NOUN"]}, r"one part of speech.*\(id\): b"),
        ({"ner": ["O", "O", "O"]}, r"one entity label.*\(id\): b"),
        ({"pos": ["NOUN", "PROPN"]}, "every label is known.*b PROPN"),
        ({"ner": ["O", "B-PER"]}, "every label is known.*b B-PER"),
        ({"ner": ["O", None]}, "no label is missing.*: b"),
    ],
)
def test_tags(change, message):
    sound = {"id": "a", "words": 2, "pos": ["NOUN", "VERB"], "ner": ["PER", "O"]}
    check_tags([sound])
    with pytest.raises(HeadwiseError, match=message):
        check_tags([sound, sound | {"id": "b"} | change])


def test_no_tags_at_all():
    with pytest.raises(HeadwiseError, match="there are tagged articles"):
        check_tags([])


KIND = Kind("encoder", "article", "article", 1, 2)


def scores(weight=0.4):
    table = ScoreTable([KIND], dict.fromkeys("ab", Layout.of(["NOUN", "VERB"], ["PER", "O"])), 20)
    for name in "ab":
        weights = np.full((2, 2, 2), 0.4, np.float32)
        weights[1] = weight if name == "b" else 0.4
        table.add(name, KIND, WordAttention(weights, np.full((2, 2), 0.2), np.arange(2)), None)
    return table.frame()


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (lambda: scores(0.3), "special mass sum to 1.*1 rows.*b encoder 0 1"),
        (lambda: scores(np.nan), "special mass sum to 1.*1 rows.*b encoder 0 1"),
        (lambda: scores().assign(pos_NOUN=[0.5, 0.9, 0.5, 0.5]), "12 tags sums to 1.*a encoder 0 1"),
        (lambda: scores().assign(nep=[0, 0, 1.2, 0]), "nep lies between 0 and 1.*b encoder 0 0"),
        (lambda: scores().assign(pos_kl=[np.inf, 0, 0, 0]), "pos_kl lies between 0 and 100.*a encoder 0 0"),
        (lambda: scores().iloc[:3], "every head is present.*encoder 0 1"),
        (lambda: scores().query("head == 1"), "every head is present.*encoder 0 0"),
        (lambda: scores().iloc[:0], "every head is present"),
        (lambda: scores().drop(columns="nep"), r"lack the columns \['nep'\]"),
    ],
)
def test_attention_tables(broken, message):
    check_scores(scores(), ["a", "b"], KIND.all_heads())
    with pytest.raises(HeadwiseError, match=message):
        check_scores(broken(), ["a", "b"], KIND.all_heads())


def test_a_failure_names_a_page_that_marks_the_failed_expectation_and_loads_nothing(tmp_path, browser):
    with pytest.raises(HeadwiseError, match="audit-failed-") as failure, failure_shown_beside(tmp_path / "audit"):
        check_scores(scores().assign(nep=[0, 0, 1.2, 0]), ["a", "b"], KIND.all_heads())
    page, asked = browser.new_page(), []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(address := Path(str(failure.value).rpartition("page ")[2]).as_uri())
    (failed,) = page.locator("tr:has(.fa-times)").all_inner_texts()
    assert "nep lies between 0 and 1" in failed and "1.2" in failed
    assert page.locator(".fa-check-circle").count() > 10 and asked == [address]
