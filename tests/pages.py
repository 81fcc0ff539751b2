"""What a reader of a page can see."""

from headwise.study.tracking.folders import open_folder


def text_of(folder):
    """All of a result's findings, which its page shows, with one space between any two words."""
    return " ".join(word for each in open_folder(folder).findings() for word in each.in_full().split())


def in_view(page, selector):
    box = page.locator(selector).first.bounding_box()
    return box["y"] >= -1 and box["y"] + box["height"] <= page.viewport_size["height"]


def assert_fits_a_phone(page):
    """With every fold open, and without scrolling sideways."""
    page.eval_on_selector_all("details", "all => all.forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390, page.url
