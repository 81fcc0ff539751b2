"""Renders a page: one HTML file that holds its style, scripts and figures, and links to related pages."""

import base64
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from headwise.metrics.roles import role_name, role_names, target_name
from headwise.metrics.rouge import ROUGE
from headwise.report.drawing import save_figures
from headwise.report.formatting import articles_from, decoded_by, mark_changes, signed
from headwise.report.glossary import terms_in
from headwise.report.model_map import NO_ROLE, colours_of, head_colour, kind_name, legend
from headwise.results.findings import Estimate
from headwise.results.result_folder import ResultFolder

Pages = Mapping[str, Path | None]  # Each page's file by its label. The page that is being written has None.
_of_study: ContextVar[Pages | None] = ContextVar("pages", default=None)
_HERE = Path(__file__).parent
_MEDIA = {".svg": "image/svg+xml", ".pdf": "application/pdf", ".tex": "application/x-tex"}
_HELPERS = (signed, mark_changes, role_name, role_names, target_name, kind_name, legend, articles_from, decoded_by)
_GLOSSARY = "<!-- glossary -->"  # This marks its place in base.html.


@contextmanager
def among(pages: Pages) -> Iterator[None]:
    """A page that is written in this block links to these. So a job need not know that it runs in a study."""
    before = _of_study.set(pages)
    try:
        yield
    finally:
        _of_study.reset(before)


def address(target: Path, page: Path) -> str:
    """The link is relative, so that the folders can be moved or shared together."""
    return quote(os.fsencode(Path(os.path.relpath(target.resolve(), page.parent.resolve())).as_posix()))


def write_report(result: ResultFolder) -> None:
    """Draw a result's figures, and fill the templates/page.html that lies beside its class."""
    captions = save_figures(result.figures(), result.folder / "figures")
    for name, text in result.attachments().items():
        (result.folder / "figures" / name).write_text(text, encoding="utf-8")
    package = type(result).__module__.split(".")[1:-1]
    values: dict[str, Any] = {"result": result, "run": result.run, "figures": captions} | result.page()
    render("/".join([*package, "templates/page.html"]), result.report, **values)


def render(template: str, out: Path, *, related: Pages | None = None, terms: Iterable[str] = (), **values: Any) -> None:
    """A shared template goes by its name, and any other by its path in the package: jobs/audit/templates/page.html.

    Outside a study, the page links to the `related` pages. The glossary has the terms in the page's text, and the
    `terms` that its scripts use.
    """
    pages = _of_study.get() or related or {}
    links = {label: target and address(target, out) for label, target in pages.items()}
    text, place, scripts = _templates().get_template(template).render(values, pages=links).partition(_GLOSSARY)
    used = terms_in(" ".join(["every head", re.sub(r"(?s)<style>.*?</style>|<[^>]*>", " ", text), *terms]))
    glossary = place and _templates().get_template("glossary.html").render(terms=used)
    out.write_text(text + glossary + scripts, encoding="utf-8")


@cache
def _templates() -> Environment:
    loader = FileSystemLoader([_HERE / "templates", _HERE.parent])
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    templates.globals.update({each.__name__: each for each in _HELPERS})
    templates.globals.update(static=_static, Estimate=Estimate, embedded=embedded, ROUGE=ROUGE, NO_ROLE=NO_ROLE)
    templates.globals.update(head_colour=head_colour, colours_of=colours_of)
    return templates


def _static(name: str) -> Markup:
    return Markup((_HERE / "static" / name).read_text(encoding="utf-8"))


def embedded(file: Path) -> str:
    return f"data:{_MEDIA[file.suffix]};base64,{base64.b64encode(file.read_bytes()).decode()}"
