"""The report in a real Chromium, on a model with planted heads."""

import re

import numpy as np
import pytest
import tiny
import torch

import headwise
from headwise.heads.edits import HeadEdit
from headwise.jobs.audit.table import latex_table

HOSTILE = "👩 <b>bold</b> </script><script>window.hacked = 1</script> &amp; {{ x }} <!-- "
NAME = "my_model & <i>100%</i>"


class Previous(HeadEdit):
    def __call__(self, weights, site):
        return torch.eye(weights.shape[-1])[[0, *range(weights.shape[-1] - 1)]].expand_as(weights).to(weights)


class Places(HeadEdit):
    """Attends to the words that the entity tagger calls locations, article after article."""

    def __init__(self, tags):
        self.masks = {len(labels): torch.tensor([label == "LOC" for label in labels]) + 0.01 for labels in tags}

    def __call__(self, weights, site):
        mask = self.masks[weights.shape[-1]].to(weights)
        return (mask / mask.sum()).expand_as(weights)


@pytest.fixture(scope="module")
def audit(demo, checkpoints, flair_taggers, tmp_path_factory):
    from headwise.tagging.taggers import Taggers
    from headwise.text.words import split_words

    stories = tiny.rows(demo, "train")
    texts = [
        split_words(HOSTILE + " ".join(row["article"] for row in stories[4 * n : 4 * n + 6]), 250 + n)
        for n in range(32)
    ]
    rows = [{"id": f"<i>{n}&#", "article": t.text, "summary": stories[n]["summary"]} for n, t in enumerate(texts)]
    places = Places([tags.ner for tags in Taggers.named(*flair_taggers.values()).tag(texts)])
    model = headwise.load(checkpoints["copy"])
    model.name = NAME
    with model.edited({"encoder.0.1": Previous(), "cross.0.1": places}):
        summaries = ["<b>" + row["summary"] for row in rows]
        return headwise.audit(model, rows, tmp_path_factory.mktemp("report"), summaries=summaries, **flair_taggers)


@pytest.fixture
def page(browser, audit):
    page, problems = browser.new_page(viewport={"width": 1280, "height": 800}), []
    page.on("console", lambda message: message.type in ("error", "warning") and problems.append(message.text))
    page.on("pageerror", lambda error: problems.append(error))
    local = (audit.report.as_uri(), "data:", "blob:")
    page.on("request", lambda request: request.url.startswith(local) or problems.append(request.url))
    page.goto(audit.report.as_uri())
    page.wait_for_selector("#viewer[data-showing]")
    yield page
    page.close()
    assert problems == []


def showing(page, head):
    page.wait_for_selector(f"#viewer[data-showing^='{head} ']")
    return page.input_value("#article")


def shading(page, side="article"):
    return np.array(page.eval_on_selector_all(f"#{side}-text .word", "words => words.map(w => +w.dataset.weight)"))


def test_findings_name_the_planted_heads(page):
    text = page.inner_text("#findings")
    assert re.search(r"encoder\.0\.1 looks at a neighbour for 100% of words, most often the previous word", text)
    assert re.search(r"cross\.0\.1 gives entities \d\d% .* with LOC furthest above: .* on 32 articles", text)
    assert page.evaluate("document.documentElement.scrollWidth") <= 1280


def test_users_text_stays_text(page, audit):
    article = audit.articles.set_index("id").loc[page.input_value("#article")]
    assert page.text_content("#article-text") == article["text"]
    assert page.text_content("#summary-text") == article["summary"]
    assert NAME in page.inner_text("h1")
    assert page.evaluate("window.hacked") is None
    assert r"my\_model \& \textless{}i\textgreater{}100\%" in latex_table(audit, "cross")


def test_every_map_shows_the_tables_values(page, audit):
    for metric in page.eval_on_selector_all("#metric option", "options => options.map(option => option.value)"):
        page.select_option("#metric", metric)
        shown = [np.nan if text == "–" else float(text) for text in page.locator(".map button").all_inner_texts()]
        assert shown == pytest.approx(audit.heads[metric].tolist(), abs=0.0051, nan_ok=True)


def test_a_head_offers_a_typical_a_strong_and_a_failing_article(page, audit):
    page.click("[data-name='cross.0.1']")
    assert "entity:LOC" in page.inner_text("#detail h3")
    assert page.locator("#detail .track .null").count() == page.locator("#detail .track .summaries").count() == 16
    scores = audit.scores.query("kind == 'cross' and layer == 0 and head == 1").set_index("id")
    ranks = (scores["nep"] - scores["nep_null"]).rank()
    for band, expected in (("failing", (1, 4)), ("typical", (15, 18)), ("strong", (29, 32))):
        page.locator("#examples p", has_text="entity:LOC").locator(f"[data-band={band}]").click()
        name = showing(page, "cross.0.1")
        page.wait_for_function("name => document.getElementById('viewer').dataset.showing.endsWith(name)", arg=name)
        assert expected[0] <= ranks[name] <= expected[1]
        entities = np.array(audit.articles.set_index("id").loc[name, "ner"]) != "O"
        assert shading(page)[entities].sum() == pytest.approx(scores.loc[name, "nep"], abs=0.01)


def test_the_pointer_shows_a_summary_words_row_and_copy_probability(page, audit, checkpoints):
    page.click("[data-name='cross.1.0']")
    article = audit.articles.set_index("id").loc[showing(page, "cross.1.0")]
    page.locator("#summary-text .word").nth(4).hover()
    model = headwise.load(checkpoints["copy"])
    places = Places([article["ner"]])
    with model.edited({"encoder.0.1": Previous(), "cross.0.1": places}):
        reading = next(model.attend([article["text"]], [article["summary"]]))
    row, shown = reading.attention["cross"].weights[2, 4], shading(page)
    largest = row.argsort()[-20:]
    assert np.sqrt(shown[largest]) == pytest.approx(np.sqrt(row[largest]), abs=0.0021)
    assert float(re.search(r"Copy probability (\d\.\d\d)", page.inner_text("#status"))[1]) == pytest.approx(
        reading.copy_gate[4], abs=0.006
    )
    page.locator("#matrix").hover(position={"x": 200, "y": 100})
    assert "→" in page.inner_text("#cell")


def test_the_keyboard_alone_reaches_a_head_and_a_word(page):
    page.focus("#metric")
    for key in ("Tab", "ArrowRight"):
        page.keyboard.press(key)
    showing(page, "encoder.0.1")
    page.focus("#examples button:last-of-type")
    for key in ("Tab", "End", "ArrowLeft"):
        page.keyboard.press(key)
    shown = shading(page)
    assert (shown.argmax(), shown.max()) == (len(shown) - 3, 1)


def test_a_link_restores_the_view_and_a_wrong_one_says_so(page, audit):
    page.select_option("#kind", "decoder")
    page.select_option("#layer", "1")
    page.select_option("#article", index=1)
    name, link = showing(page, "decoder.1.1"), page.url
    assert link.endswith(page.get_attribute("#share", "href"))
    page.goto(audit.report.as_uri() + "#head=cross.9.9")
    page.reload()
    page.wait_for_selector("#viewer[data-showing]")
    assert "no head cross.9.9" in page.inner_text("[role=alert]")
    page.goto(link)
    page.reload()
    assert showing(page, "decoder.1.1") == name


def test_the_table_sorts_and_figures_download(page, audit):
    table = page.locator("table[data-kind=cross]")
    order = audit.heads.query("kind == 'cross'").sort_values("nep")
    expected = [f"cross.{layer}.{head}" for layer, head in zip(order["layer"], order["head"], strict=True)]
    for direction in (-1, 1):
        table.get_by_role("button", name="NEP").click()
        assert table.locator("a.head").all_inner_texts() == expected[::direction]
    for label, opening in (("PDF", b"%PDF"), ("SVG", b"<?xml"), ("LaTeX", b"% Needs")):
        with page.expect_download() as download:
            page.get_by_role("link", name=label).first.click()
        assert download.value.path().read_bytes().startswith(opening)
