"""What a reader of a page can see."""

import html
import re


def text_of(folder):
    """The words of a result's page, with one space between any two."""
    page = re.sub(r"(?s)<(script|style).*?</\1>|<[^>]*>", " ", (folder / "report.html").read_text())
    return " ".join(html.unescape(page).split())


def in_view(page, selector):
    box = page.locator(selector).first.bounding_box()
    return box["y"] >= -1 and box["y"] + box["height"] <= page.viewport_size["height"]


def assert_fits_a_phone(page):
    """With every fold open, and without scrolling sideways."""
    page.eval_on_selector_all("details", "all => all.forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390, page.url
