"""A comparison's report.html, and its figures for MLflow."""

import math
from collections.abc import Mapping
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

from headwise.jobs.compare.answer import answer
from headwise.jobs.compare.figures import comparison_figures, metric_label
from headwise.jobs.compare.folder import Comparison as Comparison
from headwise.jobs.compare.folder import metric_name
from headwise.jobs.compare.sentences import between_findings, roles_of_any_kind
from headwise.jobs.compare.sentences import comparison_findings as comparison_findings
from headwise.report.drawing import save_figures
from headwise.report.pages import render
from headwise.results.result_folder import Row

MOVED_HEADS, MATCHED_CONFIGURATIONS = 10, 4
_PAIR = itemgetter("first", "second")


def comparison_view(found: Comparison) -> dict[str, Any]:
    """What the study's page shows too."""
    view = {"found": found, "findings": comparison_findings(found), "between": between_findings(found)}
    tables = {"correlations": _strongest_correlations(found), "changes": _largest_changes(found)}
    view |= {"answer": answer(found), "matches": _matches(found)}
    return view | tables | {"names": {row["metric"]: metric_label(row["metric"]) for row in found.table("differences")}}


def _matches(found: Comparison) -> dict[str, Any]:
    """All of them, unless so many configurations meet that their pairs would swamp the page. Seeds' are plotted."""
    runs, rows = found.run["runs"], found.table("matches")
    of_seeds = [row for row in rows if runs[row["first"]] == runs[row["second"]]]
    shown = of_seeds if of_seeds and len(set(runs.values())) > MATCHED_CONFIGURATIONS else rows
    for place, row in enumerate(shown):
        row |= {"place": place, "match": "{kind}.{matched_layer}.{matched_head}".format_map(row)}
    return {"listed": shown, "plotted": of_seeds or rows, "left_out": len(rows) - len(shown)}


def _strongest_correlations(found: Comparison) -> list[Row]:
    if not found.calibrated:
        return []
    rate, tested = found.run["settings"]["false_discovery_rate"], found.tables["correlations"].dropna(subset="q")
    return [
        {**rows.loc[rows["p"].idxmin()], "heads": len(rows), "significant": int((rows["q"] <= rate).sum())}
        for _, rows in tested.groupby(["run", "metric"], sort=False)
    ]


def _largest_changes(found: Comparison) -> list[Row]:
    """Of each pair of runs, the heads whose roles differ, and those that moved farthest."""
    changes, shown = sorted(found.table("head_changes"), key=lambda row: -row["distance"]), []
    for _, pair in groupby(sorted(changes, key=_PAIR), _PAIR):
        shown += [row for place, row in enumerate(pair) if place < MOVED_HEADS or row["role"] != row["second_role"]]
    return shown


def write_comparison_report(found: Comparison, audits: Mapping[str, Path] | None = None) -> None:
    """`audits` has each run's report."""
    save_figures(comparison_figures(found), found.folder / "figures")
    related = {f"Audit of {name}": report for name, report in audits.items()} | {"Comparison": None} if audits else {}
    render("jobs/compare/templates/page.html", found.report, related=related, comparison=comparison_view(found))


def comparison_metrics(found: Comparison) -> dict[str, float]:
    runs = found.run["runs"]
    metrics: dict[str, float] = {"runs": len(runs)}
    for row in found.table("configurations"):
        ends = {"": "mean", "_low": "low", "_high": "high"}
        metrics |= {f"{row['configuration']}/{row['metric']}{end}": row[key] for end, key in ends.items()}
    metrics |= {
        f"{row['configuration']}/seeds_with_{row['role']}": row["seeds_with_role"] for row in roles_of_any_kind(found)
    }
    if "matching" in found.tables:
        seeds = found.tables["matching"].query("same_configuration")
        means = seeds.groupby([seeds["first"].map(runs), "kind"])[["distance", "chance"]].mean()
        metrics |= {f"{name}/{kind}_match_{key}": value for (name, kind, key), value in means.stack().items()}
    return {metric_name(name): value for name, value in metrics.items() if math.isfinite(value)}
