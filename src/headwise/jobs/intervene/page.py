"""An intervention's report.html and its numbers for MLflow, from the jobs that wrote its folder."""

import math
from collections.abc import Iterator
from typing import Any

from headwise.jobs.audit.findings import head_rows
from headwise.jobs.audit.folder import Audit
from headwise.jobs.intervene.folder import InterventionResults
from headwise.jobs.intervene.verdicts import answer, headline, notes, verdicts
from headwise.report.drawing import CaptionedFigure, save_figures
from headwise.report.model_map import ModelMap
from headwise.report.pages import render


def write_intervention_report(found: InterventionResults, audit: Audit | None = None) -> None:
    """`audit` gave the heads their roles."""
    captions = save_figures(intervention_figures(found), found.folder / "figures")
    values: dict[str, Any] = {"found": found, "run": found.run, "captions": captions, "view": reliance_view(found)}
    copies = copies_note(found.run["articles"], found.units) if found.units < found.run["articles"] else ""
    related = {"Audit": audit.report, "Ranking" if "ranking" in found.run else "Interventions": None} if audit else {}
    roles = {head["name"]: head["role"] for head in head_rows(audit) if not head["pruned"]} if audit else {}
    whole = ModelMap(found.run.get("kinds", ()), roles, needs(found))
    render("jobs/intervene/templates/page.html", found.report, related=related, copies=copies, map=whole, **values)


def needs(found: InterventionResults) -> dict[str, Any]:
    """By the name of each head that was ablated."""
    return {head["name"]: head for job in found.jobs for head in job.needs(found)}


def copies_note(articles: int, units: int) -> str:
    return (
        f"Some of the {articles:,} articles are copies or near-copies of one another. "
        f"They count as {units:,} in every mean, interval and test."
    )


def intervention_figures(found: InterventionResults) -> Iterator[CaptionedFigure]:
    for job in found.jobs:
        yield from job.figures(found)


def reliance_view(found: InterventionResults) -> dict[str, Any]:
    """What the study's page shows too."""
    return {
        "headline": headline(found),
        "answer": answer(found),
        "notes": notes(found),
        "verdicts": verdicts(found),
        "figures": found.folder / "figures",
        "overview": {
            name: caption
            for job in found.jobs
            for name, caption in job.OVERVIEW.items()
            if (found.folder / "figures" / f"{name}.svg").exists()
        },
    }


def intervention_metrics(found: InterventionResults) -> dict[str, float]:
    metrics: dict[str, float] = {"intervened_articles": found.run["articles"]}
    for job in found.jobs:
        metrics |= job.metrics(found)
    return {name: value for name, value in metrics.items() if math.isfinite(value)}
