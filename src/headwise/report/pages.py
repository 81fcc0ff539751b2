"""What the audit's page and the study's page share: the templates, and an audit as they show it."""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from headwise.jobs.audit.caveats import caveats
from headwise.jobs.audit.figures import FIGURES
from headwise.jobs.audit.findings import findings, head_rows
from headwise.jobs.audit.folder import Audit
from headwise.jobs.audit.table import COLUMNS, table_rows
from headwise.jobs.intervene.verdicts import signed
from headwise.metrics.rouge import ROUGE

_MEDIA = {".svg": "image/svg+xml", ".pdf": "application/pdf", ".tex": "application/x-tex"}


def render(template: str, out: Path, **values: Any) -> None:
    pages = Environment(loader=PackageLoader("headwise.report"), autoescape=True, undefined=StrictUndefined)
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    pages.globals.update(static=_static, embedded=_embedded, ROUGE=ROUGE, COLUMNS=COLUMNS, FIGURES=FIGURES)
    pages.globals.update(signed=signed)
    out.write_text(pages.get_template(template).render(values), encoding="utf-8")


def view_of(audit: Audit) -> dict[str, Any]:
    return {
        "run": audit.run,
        "findings": findings(audit),
        "caveats": caveats(audit),
        "tables": {kind: table_rows(audit, kind) for kind in tagged_kinds(audit)},
        "positions": [] if audit.positions is None else audit.positions.to_dict("records"),
        "norm_weighted": _role_changes(audit),
        "figures": audit.folder / "figures",
    }


def _role_changes(audit: Audit) -> list[tuple[str, str, str]] | None:
    """The heads whose roles differ in the norm-weighted view, if there is one: the name, and both roles."""
    if audit.norm_weighted is None:
        return None
    pairs = zip(head_rows(audit), audit.norm_weighted.heads["role"], strict=True)
    return [(head["name"], head["role"], role) for head, role in pairs if head["role"] != role]


def tagged_kinds(audit: Audit) -> list[str]:
    """The kinds that attend to tagged words, the paper's cross-attention first."""
    names = [kind["name"] for kind in audit.run["kinds"] if kind["keys"] == "article"]
    return sorted(names, key=lambda name: name != "cross")


def _static(name: str) -> Markup:
    return Markup((Path(__file__).parent / "static" / name).read_text(encoding="utf-8"))


def _embedded(file: Path) -> str:
    return f"data:{_MEDIA[file.suffix]};base64,{base64.b64encode(file.read_bytes()).decode()}"
