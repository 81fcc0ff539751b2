"""A comparison's findings, its report.html, and its figures for MLflow."""

import math
from typing import Any

from headwise.jobs.compare.figures import METRIC_NAMES, comparison_figures
from headwise.jobs.compare.folder import Comparison as Comparison
from headwise.jobs.compare.folder import metric_name
from headwise.report.drawing import save_figures
from headwise.report.pages import render
from headwise.results.result_folder import Row


def comparison_findings(found: Comparison) -> dict[str, list[str]]:
    """Sentences, by configuration."""
    rate, runs = found.run["settings"]["false_discovery_rate"], found.run["runs"]
    findings: dict[str, list[str]] = {name: [] for name in runs.values()}
    for row in _roles(found):
        heads = " and ".join(", ".join(row["heads_per_seed"].split()).rsplit(", ", 1))
        findings[row["configuration"]].append(
            f"{row['role']} in {row['seeds_with_role']} of {row['seeds']} seeds (heads: {heads})."
        )
    for name, sentences in findings.items():
        sentences += [] if sentences else ["No head has a role."]
        matched = [row for row in found.table("matching") if runs[row["first"]] == runs[row["second"]] == name]
        for kind in dict.fromkeys(row["kind"] for row in matched):
            pairs = [row for row in matched if row["kind"] == kind]
            distance, chance = (sum(row[key] for row in pairs) / len(pairs) for key in ("distance", "chance"))
            tested = [row["q"] <= rate for row in pairs if not math.isnan(row["q"])]
            test = (
                f"closer than chance in {sum(tested)} of {len(tested)} pairs of seeds" if tested else "too few to test"
            )
            sentences.append(
                f"Matched {kind} heads lie {distance:.2f} apart, against {chance:.2f} for any two: {test}."
            )
    return findings


def _roles(found: Comparison) -> list[Row]:
    return sorted(
        (row for row in found.table("roles") if row["kind"] == "any"), key=lambda row: -row["seeds_with_role"]
    )


def comparison_view(found: Comparison) -> dict[str, Any]:
    """What the study's page shows too."""
    rate, correlations = found.run["settings"]["false_discovery_rate"], found.tables["correlations"]
    strongest = [
        {**rows.loc[rows["rho"].abs().idxmax()], "heads": len(rows), "significant": int((rows["q"] <= rate).sum())}
        for _, rows in correlations.groupby(["run", "metric"], sort=False)
    ]
    return {"found": found, "findings": comparison_findings(found), "correlations": strongest, "names": METRIC_NAMES}


def write_comparison_report(found: Comparison) -> None:
    save_figures(comparison_figures(found), found.folder / "figures")
    render("jobs/compare/templates/page.html", found.report, comparison=comparison_view(found))


def comparison_metrics(found: Comparison) -> dict[str, float]:
    runs = found.run["runs"]
    metrics: dict[str, float] = {"runs": len(runs)}
    for row in found.table("configurations"):
        ends = {"": "mean", "_low": "low", "_high": "high"}
        metrics |= {f"{row['configuration']}/{row['metric']}{end}": row[key] for end, key in ends.items()}
    metrics |= {f"{row['configuration']}/seeds_with_{row['role']}": row["seeds_with_role"] for row in _roles(found)}
    if "matching" in found.tables:
        seeds = found.tables["matching"].query("same_configuration")
        means = seeds.groupby([seeds["first"].map(runs), "kind"])[["distance", "chance"]].mean()
        metrics |= {f"{name}/{kind}_match_{key}": value for (name, kind, key), value in means.stack().items()}
    return {metric_name(name): value for name, value in metrics.items() if math.isfinite(value)}
