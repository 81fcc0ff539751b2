"""An audit as its own page and the study's page show it."""

from typing import Any

from headwise.jobs.audit.caveats import caveats
from headwise.jobs.audit.figures import captions
from headwise.jobs.audit.findings import findings, head_rows
from headwise.jobs.audit.folder import Audit
from headwise.jobs.audit.table import table_caption, table_columns, table_rows


def view_of(audit: Audit) -> dict[str, Any]:
    return {
        "run": audit.run,
        "findings": findings(audit),
        "roles": dict(zip((head["name"] for head in head_rows(audit)), audit.heads["role"], strict=True)),
        "table_caption": table_caption(audit),
        "caveats": caveats(audit),
        "columns": {kind: table_columns(audit, kind) for kind in tagged_kinds(audit)},
        "tables": {kind: table_rows(audit, kind) for kind in tagged_kinds(audit)},
        "positions": [] if audit.positions is None else audit.positions.to_dict("records"),
        "norm_weighted": _role_changes(audit),
        "captions": captions(audit),
        "figures": audit.folder / "figures",
    }


def _role_changes(audit: Audit) -> list[tuple[str, str, str]] | None:
    """The heads whose roles differ in the norm-weighted view, if there is one: the name, and both roles."""
    if audit.norm_weighted is None:
        return None
    pairs = zip(head_rows(audit), audit.norm_weighted.heads["role"], strict=True)
    return [(head["name"], head["role"], role) for head, role in pairs if head["role"] != role]


def tagged_kinds(audit: Audit) -> list[str]:
    """The kinds that attend to the article, the paper's cross-attention first."""
    names = [kind["name"] for kind in audit.run["kinds"] if kind["keys"] == "article"]
    return sorted(names, key=lambda name: name != "cross")
