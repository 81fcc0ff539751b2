"""An audit's report.html, and the figures and tables that it offers for a paper."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from headwise.jobs.ablate.sentences import rounded_up
from headwise.jobs.audit.figures import write_figures
from headwise.jobs.audit.findings import head_rows
from headwise.jobs.audit.folder import Audit
from headwise.jobs.audit.table import latex_table
from headwise.jobs.audit.view import tagged_kinds, view_of
from headwise.jobs.rank.figures import ranking_figures
from headwise.jobs.rank.ranking import Ranking
from headwise.metrics.class_scores import class_column
from headwise.metrics.families.offsets import NEIGHBOR, OFFSETS
from headwise.metrics.families.tenths import TENTHS
from headwise.metrics.head_table import HEAD_KEY
from headwise.metrics.registry import described
from headwise.metrics.roles import REST, class_role
from headwise.report.drawing import save_figures
from headwise.report.pages import render
from headwise.tagging.tagset import ENTITY_CLASSES, POS_TAGS

BINS = 20
_UNSHOWN = re.compile(r"_sd$|^(rest_)?(standout|any)_|^rest_(pos_[A-Z]|ne_)|_[A-Z]+_excess")
METRICS = described()
RELIANCE = (
    "reliance",
    "Reliance",
    "The rise in loss per token under the head's worst ablation. For some, a rough estimate.",
)


def write_audit_report(audit: Audit) -> None:
    figures = audit.folder / "figures"
    figures.mkdir(exist_ok=True)
    write_figures(audit, figures)
    for kind in tagged_kinds(audit):
        (figures / f"table1-{kind}.tex").write_text(latex_table(audit, kind), encoding="utf-8")
    metrics = _class_maps(audit) | METRICS
    data: dict[str, Any] = {
        "kinds": audit.run["kinds"],
        "metrics": [[key, *words] for key, words in metrics.items() if _is_measured(audit, key)],
        "classes": [
            {
                "name": name,
                "role": class_role(name),
                "column": class_column(name),
                "summaries": facts.get("summary_share"),
            }
            for name, facts in audit.classes.items()
        ],
        "tags": {"pos": POS_TAGS, "ne": ENTITY_CLASSES} if audit.run["taggers"] else None,
        "tenths": TENTHS,
        "opening": _opening_head(audit),
        "offsets": list(OFFSETS.items()),
        "shares": {side: audit.run[f"{side}_shares"] for side in ("article", "summary")},
        "heads": {head["name"]: _compact(head) for head in head_rows(audit)},
        "spread": _spread(audit.scores, metrics),
        **audit.viewer,
    }
    ranked: dict[str, Any] | None = None
    if audit.ranking is not None:
        ranking = Ranking(audit.ranking, audit.run["ranking"])
        ranked = {"ranking": ranking, "captions": save_figures(ranking_figures(ranking), figures)}
        ranked |= {"headline": ranking.headline(), "verdicts": ranking.verdicts(), "rounded_up": rounded_up}
        data["metrics"].append(RELIANCE)
        for head in ranking.heads:
            data["heads"][head["name"]]["reliance"] = round(head["reliance"], 4)
    render("jobs/audit/templates/page.html", audit.report, audit=view_of(audit), data=data, ranked=ranked)


def _class_maps(audit: Audit) -> dict[str, tuple[str, str, float]]:
    """By column: the label, the meaning, and the least value that is drawn in full colour, as a class may be rare."""
    maps: dict[str, tuple[str, str, float]] = {}
    for name, facts in _held_first(audit):
        column, floor = class_column(name), min(0.2, 2 * facts["word_share"])
        maps |= (
            {
                f"{column}_excess": (f"“{name}” above chance", f"The share on “{name}”, less its null.", floor),
                column: (f"“{name}”", f"Of the attention on the article's words, the share on “{name}”.", floor),
                f"{column}_lift": (
                    f"“{name}”, lift",
                    f"The share on “{name}”, over that class's share of the words.",
                    3,
                ),
            }
            if facts["words"]
            else {}
        )
    return maps


def _held_first(audit: Audit) -> list[tuple[str, dict[str, Any]]]:
    """The page opens on the first class's map, and on its strongest head."""
    held = set(" ".join(audit.heads["role"]).split())
    return sorted(audit.classes.items(), key=lambda pair: class_role(pair[0]) not in held)


def _is_measured(audit: Audit, column: str) -> bool:
    return column in audit.heads and (column == NEIGHBOR.name or audit.heads[column].notna().any())


def _opening_head(audit: Audit) -> str | None:
    """One with a user's class, or else one through which the summary reads the article, best with a tag role."""

    def interest(head: dict[str, Any]) -> tuple[bool, ...]:
        writes = audit.writing_kind is not None and head["kind"] == audit.writing_kind.name
        return writes, ":" in head["role"], head["role"] not in ("", "sink")

    for name, _ in _held_first(audit):
        if holders := [head for head in head_rows(audit) if class_role(name) in head["role"].split()]:
            return str(max(holders, key=lambda head: head[f"{class_column(name)}_excess"])["name"])
    return max(head_rows(audit), key=interest, default={"name": None})["name"]


def _is_shown(column: str) -> bool:
    """A user's name for a class may look like anything."""
    return column.removeprefix(REST).startswith(class_column("")) or not _UNSHOWN.search(column)


def _compact(head: dict[str, Any]) -> dict[str, Any]:
    present = ((key, value) for key, value in head.items() if not pd.isna(value) and _is_shown(key))
    return {key: round(value, 4) if isinstance(value, float) else value for key, value in present}


def _spread(scores: pd.DataFrame, metrics: Iterable[str]) -> dict[str, dict[str, Any]]:
    """For each metric and head, a histogram over articles between that head's lowest and highest value."""
    rows = scores.groupby(HEAD_KEY, sort=False).indices
    spread: dict[str, dict[str, Any]] = {}
    for metric in metrics:
        base = metric if metric in scores else metric.removesuffix("_excess")
        if base not in scores:  # it needs no article, or an earlier release did not measure it
            continue
        column = scores[base].to_numpy(float) - (scores[f"{base}_null"].to_numpy(float) if base != metric else 0)
        spread[metric] = {}
        for head, positions in rows.items():
            if len(values := column[positions][~np.isnan(column[positions])]):
                low, high = float(values.min()), max(float(values.max()), float(values.min()) + 0.01)
                counts = np.histogram(values, BINS, (low, high))[0].tolist()
                spread[metric][".".join(map(str, head))] = [round(low, 4), round(high, 4), counts]
    return spread
