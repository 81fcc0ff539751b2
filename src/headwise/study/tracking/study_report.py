"""The study's report as an artifact. MLflow shows it in a frame that can open no other file."""

import html
import re
from collections.abc import Mapping
from pathlib import Path

REPORT = "study-report.html"
_OTHER_PAGES = re.compile(r'<span id="pages">.*?</span>', re.DOTALL)
_LINK_TO_FILE = re.compile(r'<a ([^<>]*?)href="(?!#|[a-z]+:)([^"#]+)(#[^"]*)?"[^<>]*>(.*?)</a>', re.DOTALL)


def without_dead_links(report: Path, places: Mapping[Path, tuple[str, str]]) -> str:
    """A link to a page says instead where that page is: `places` has each file's run and its path among the artifacts.

    A link to a spot in a page, as each head's name has, becomes plain text, since there are hundreds.
    """

    def replace(link: re.Match[str]) -> str:
        file, text = html.unescape(link[2]), link[4]
        run, artifact = places.get(report.parent / file, (None, None))
        where = f"the run {run}, Artifacts, {artifact}" if run else f"{report.parent.as_posix()}/{file}"
        where = html.escape(f"{'In MLflow' if run else 'In the study'}: {where}")
        if "data-dot=" in link[0]:  # of the model's map, whose own tooltip stays
            return link[0].replace(f'href="{link[2]}{link[3]}"', "")
        return f'<span title="{where}">{text}</span>' if link[3] else f'{text}. <span class="note">{where}</span>'

    return _LINK_TO_FILE.sub(replace, _OTHER_PAGES.sub("", report.read_text(encoding="utf-8"), count=1))
