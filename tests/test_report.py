"""The report in a real Chromium, on a model with planted heads."""

import os
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from pages import assert_fits_a_phone, in_view

import headwise
from headwise.heads.edits import HeadEdit
from headwise.jobs.audit.report import Audit
from headwise.jobs.audit.report_paper import latex_table
from headwise.report.pages import write_report

HOSTILE = "👩 <b>bold</b> </script><script>window.hacked = 1</script> &amp; {{ x }} <!-- "
NAME = "my_model & <i>100%</i> 模型"
LABELS = {"failing": "weakest", "strong": "strongest"}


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
    page.click("text=The strongest heads of each role")
    text = page.inner_text("#evidence")
    assert re.search(r"encoder\.0\.1\s+positional\s+100%\s+32\s+Most often that is the previous word", text)
    assert re.search(r"cross\.0\.1\s+names of places\s+\d\d%\s+[\d.]+%\s+\+\d\d\.\d% \S+ to \S+\s+32", text)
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


def test_a_head_offers_a_typical_a_strong_and_a_weak_article(page, audit):
    page.click("[data-name='cross.0.1']")
    assert "names of places" in page.inner_text("#detail h3")
    assert page.locator("#detail .track .null").count() == page.locator("#detail .track .summaries").count() == 16
    scores = audit.scores.query("kind == 'cross' and layer == 0 and head == 1").set_index("id")
    ranks = (scores["nep"] - scores["nep_null"]).rank()
    for band, expected in (("failing", (1, 4)), ("typical", (15, 18)), ("strong", (29, 32))):
        (button := page.locator(f"#examples [data-role='entity:LOC'] [data-band={band}]")).click()
        name = showing(page, "cross.0.1")
        page.wait_for_function("name => document.getElementById('viewer').dataset.showing.endsWith(name)", arg=name)
        assert expected[0] <= ranks[name] <= expected[1]
        excess, label = scores.loc[name, "nep"] - scores.loc[name, "nep_null"], LABELS.get(band, band)
        assert button.inner_text() == f"{label}: {excess:.2f} above chance (rank {33 - ranks[name]:.0f} of 32)"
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
    page.goto("about:blank")  # A reload would let the browser restore the last page's scrolling.
    page.goto(audit.report.as_uri() + "#head=cross.9.9")
    page.wait_for_selector("#viewer[data-showing]")
    assert "no head cross.9.9" in page.inner_text("[role=alert]")
    assert in_view(page, "[role=alert]") and not in_view(page, "#detail")
    page.goto(link)
    page.reload()
    assert showing(page, "decoder.1.1") == name


def test_the_table_sorts_and_figures_download(page, audit):
    table = page.locator("table[data-kind=cross]")
    order = audit.heads.query("kind == 'cross'").sort_values("nep")
    expected = [f"cross.{layer}.{head}" for layer, head in zip(order["layer"], order["head"], strict=True)]
    for direction in (-1, 1):
        table.get_by_role("button", name="NEP").first.click()
        assert table.locator("a.head").all_inner_texts() == expected[::direction]
    for label, opening in (("PDF", b"%PDF"), ("SVG", b"<?xml"), ("LaTeX", b"% Needs")):
        with page.expect_download() as download:
            page.get_by_role("link", name=label).first.click()
        assert download.value.path().read_bytes().startswith(opening)


def test_the_first_screen_answers_and_counts_every_role(page, audit):
    assert 3 <= page.locator("#answer li").count() <= 5
    assert all(in_view(page, part) for part in ("#answer", ".model-map", "#roles-held"))
    held = audit.heads["role"].str.split().explode().dropna().value_counts()
    assert f"12 heads, {(audit.heads['role'] != '').sum()} have a role" in page.inner_text("#answer")
    rows = page.locator("#roles-held tbody tr:not(.family)").all()
    shown = {row.locator("button").get_attribute("data-role"): row.locator("td").all_inner_texts() for row in rows}
    assert {role: int(cells[1]) for role, cells in shown.items()} == held.to_dict()
    assert [cell.strip() for cell in shown["entity:LOC"]] == ["names of places", "1", "cross.0.1"]
    page.click("button[data-role='entity:LOC']")
    assert page.eval_on_selector_all("[data-dot]:not(.dim)", "all => all.map(e => e.dataset.dot)") == ["cross.0.1"]


def test_terms_have_a_tooltip_and_an_entry_and_users_words_have_none(page):
    entry = page.locator("#glossary div", has=page.get_by_text("NEP", exact=True)).locator("dd").text_content()
    assert entry.startswith("Named-entity proportion")
    assert (
        page.locator("table[data-kind=cross] th button", has_text="NEP").first.get_attribute("title") == f"NEP: {entry}"
    )
    page.locator("#detail .term", has_text="NEP").first.click()
    assert page.inner_text("[role=tooltip]") == f"NEP: {entry}"
    assert page.locator(".text .term, h1 .term").count() == 0


@pytest.mark.parametrize("link", ["#evidence a[data-head='cross.0.1']", "[data-dot='cross.0.1']"])
def test_back_returns_to_where_the_head_was_clicked(page, audit, link):
    page.click("text=The strongest heads of each role")
    page.locator(link).first.scroll_into_view_if_needed()
    before = page.evaluate("scrollY")
    page.locator(link).first.click()
    assert page.inner_text("#detail h3").startswith("cross.0.1") and in_view(page, "#detail h3")
    page.go_back()
    page.wait_for_function("before => scrollY === before", arg=before)
    assert in_view(page, link)
    page.go_forward()
    page.wait_for_function("before => scrollY > before", arg=before)
    page.click("nav [href='#glossary']")
    assert "head=cross.0.1" in page.url and in_view(page, "#glossary h2")


def test_back_undoes_each_choice_and_a_term_takes_the_focus(page):
    first = page.input_value("#metric")
    for metric in ("entropy", "special_mass"):
        page.select_option("#metric", metric)
    for metric in ("entropy", first):
        page.go_back()
        page.wait_for_function("metric => document.getElementById('metric').value === metric", arg=metric)
    page.locator(".term").first.focus()
    assert page.inner_text("#tip") == page.locator(".term").first.get_attribute("title")


def test_on_a_phone_a_tapped_head_is_in_view_and_a_tapped_word_stays(browser, audit):
    page = browser.new_page(viewport={"width": 390, "height": 700}, has_touch=True, is_mobile=True)
    page.goto(audit.report.as_uri())
    assert_fits_a_phone(page)
    for target, head in (("data-name", "encoder.0.1"), ("data-dot", "cross.1.0")):
        page.tap(f"[{target}='{head}']")
        showing(page, head)
        assert page.inner_text("#detail h3").startswith(head) and in_view(page, "#detail h3")
    overall = shading(page)
    page.locator("#summary-text .word").nth(4).tap()
    page.tap("#viewer h2")
    assert page.get_attribute(".current", "data-index") == "4" and not np.array_equal(shading(page), overall)
    page.locator("#summary-text .word").nth(4).tap()
    assert np.array_equal(shading(page), overall)
    page.close()


def test_a_clicked_word_stays_when_the_pointer_leaves(page):
    page.click("[data-name='cross.1.0']")
    showing(page, "cross.1.0")
    words = page.locator("#summary-text .word")
    words.nth(4).click()
    words.nth(6).hover()
    assert page.get_attribute(".current", "data-index") == "6"
    page.hover("#viewer h2")
    assert page.get_attribute(".current", "data-index") == "4"


def test_the_histogram_marks_the_mean(page, audit):
    page.select_option("#metric", "nep")
    page.click("[data-name='encoder.0.0']")
    values = audit.scores.query("kind == 'encoder' and layer == 0 and head == 0")["nep"]
    box, mark = (page.locator(part).bounding_box() for part in (".histogram", ".histogram .mean"))
    mean = audit.heads.loc[0, "nep"]
    expected = (mean - values.min()) / (values.max() - values.min())
    assert (mark["x"] - box["x"]) / box["width"] == pytest.approx(expected, abs=0.01)


def test_scripts_round_as_the_tables_do(page):
    from headwise.report.formatting import for_script

    random = np.random.default_rng(0)
    near_halves = random.integers(-2000, 2000, 600) / 2000 + random.choice([0, 4e-5, -4e-5, 1e-9], 600)
    values = [0.47504, 0.125, 0.375, 0.0625, 2.5, *near_halves.tolist()]
    for digits in range(4):
        shown = page.evaluate("([all, n]) => all.map(each => fixed(each, n))", [list(map(for_script, values)), digits])
        assert shown == [f"{value:z.{digits}f}" for value in values]


def test_the_menu_shows_opening_words(page, audit):
    article = audit.articles.set_index("id").loc[page.input_value("#article")]
    assert article["text"][:12] in page.inner_text("#article option:checked")


def test_in_a_sandboxed_frame_no_link_is_dead(browser, audit):
    page = browser.new_page()
    page.set_content('<iframe sandbox="allow-scripts" width="1000" height="600"></iframe>')
    page.eval_on_selector("iframe", "(frame, page) => frame.srcdoc = page", audit.report.read_text())
    frame = page.frame_locator("iframe")
    frame.locator("[data-dot='cross.0.1']").click()
    frame.locator("#viewer[data-showing^='cross.0.1']").wait_for()
    assert not frame.locator("#share").is_visible() and frame.locator("a[download]").count() == 0
    assert "LaTeX (figures/table1-cross.tex, among the artifacts)" in frame.locator("#paper").inner_text()
    page.close()


@pytest.fixture(scope="module")
def large(audit, tmp_path_factory):
    """The same audit, as if of 32 layers of 32 heads that favour awkward tokens."""
    large = Audit(shutil.copytree(audit.folder, tmp_path_factory.mktemp("large") / "audit"))
    large.scores = audit.scores.iloc[:0]
    large.run["kinds"] = [{"name": "cross", "queries": "summary", "keys": "article", "layers": 32, "heads": 32}]
    heads = pd.concat([audit.heads.query("kind == 'cross'")] * 256, ignore_index=True)
    heads = heads.assign(layer=heads.index // 32, head=heads.index % 32)
    heads.loc[:3, "role"] = ["piece:Ġthe", "piece:▁", "piece:中þé", "piece:%25\\_"]
    large.heads = heads
    return large


def test_a_large_models_map_fits_the_first_screen(browser, large, monkeypatch):
    monkeypatch.setattr("headwise.jobs.audit.report_findings.model_tenths", lambda audit: None)
    large.captions, large.figures = {}, list
    write_report(large)
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.goto(large.report.as_uri())
    assert page.locator("[data-dot]").count() == 1024 and in_view(page, ".model-map")
    assert page.locator("[data-dot='cross.31.31']").bounding_box()["width"] >= 14
    page.set_viewport_size({"width": 390, "height": 700})
    assert_fits_a_phone(page)
    page.close()


def test_the_latex_compiles(large, tmp_path):
    if not shutil.which("pdflatex"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("pdfLaTeX is not on the path")
    table = latex_table(large, "cross")
    assert table.count("\ncross.") == 1024 and "[U+4E2D][U+00FE]é" in table and "on entities alone" in table
    packages = table.splitlines()[0].removeprefix("% Needs ")
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}{packages}\begin{{document}}" f"\n{table}\\end{{document}}"
    )
    done = subprocess.run(["pdflatex", "-interaction=nonstopmode", "paper"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0 and b"Float too large" not in done.stdout, done.stdout.decode(errors="replace")
