"""Rendering a page: one HTML file that holds its style, scripts and figures."""

import base64
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from headwise.metrics.role_names import role_name, role_names, target_name
from headwise.metrics.rouge import ROUGE
from headwise.released import former_names
from headwise.report.conditions import articles_from, decoded_by
from headwise.report.formatting import mark_changes, signed
from headwise.report.glossary import terms_in
from headwise.report.model_map import NO_ROLE, kind_name, legend
from headwise.report.navigation import Pages, links_from

__getattr__ = former_names(__name__)

_HERE = Path(__file__).parent
_MEDIA = {".svg": "image/svg+xml", ".pdf": "application/pdf", ".tex": "application/x-tex"}
_HELPERS = (signed, mark_changes, role_name, role_names, target_name, kind_name, legend, articles_from, decoded_by)
_GLOSSARY = "<!-- glossary -->"  # in base.html


def render(template: str, out: Path, *, related: Pages | None = None, terms: Iterable[str] = (), **values: Any) -> None:
    """A shared template goes by its name, and any other by its path in the package: jobs/audit/templates/page.html.

    `related` are pages to link to. The glossary has the terms in the page's text, and the `terms` that its scripts use.
    """
    loader = FileSystemLoader([_HERE / "templates", _HERE.parent])
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    pages.globals.update({each.__name__: each for each in _HELPERS})
    pages.globals.update(static=_static, embedded=_embedded, ROUGE=ROUGE, NO_ROLE=NO_ROLE)
    text, place, scripts = (
        pages.get_template(template).render(values, pages=links_from(out, related or {})).partition(_GLOSSARY)
    )
    used = terms_in(" ".join(["every head", re.sub(r"(?s)<style>.*?</style>|<[^>]*>", " ", text), *terms]))
    glossary = place and pages.get_template("glossary.html").render(terms=used)
    out.write_text(text + glossary + scripts, encoding="utf-8")


def _static(name: str) -> Markup:
    return Markup((_HERE / "static" / name).read_text(encoding="utf-8"))


def _embedded(file: Path) -> str:
    return f"data:{_MEDIA[file.suffix]};base64,{base64.b64encode(file.read_bytes()).decode()}"
