"""Rendering a page: one HTML file that holds its style, scripts and figures."""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from headwise.metrics.rouge import ROUGE
from headwise.released import former_names
from headwise.report.formatting import mark_changes, signed

__getattr__ = former_names(__name__)

_HERE = Path(__file__).parent
_MEDIA = {".svg": "image/svg+xml", ".pdf": "application/pdf", ".tex": "application/x-tex"}


def render(template: str, out: Path, **values: Any) -> None:
    """A shared template goes by its name, and any other by its path in the package: jobs/audit/templates/page.html."""
    loader = FileSystemLoader([_HERE / "templates", _HERE.parent])
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    pages.globals.update(static=_static, embedded=_embedded, ROUGE=ROUGE, signed=signed, mark_changes=mark_changes)
    out.write_text(pages.get_template(template).render(values), encoding="utf-8")


def _static(name: str) -> Markup:
    return Markup((_HERE / "static" / name).read_text(encoding="utf-8"))


def _embedded(file: Path) -> str:
    return f"data:{_MEDIA[file.suffix]};base64,{base64.b64encode(file.read_bytes()).decode()}"
