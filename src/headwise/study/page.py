"""A study's report.html, with every run's ROUGE, figures and table, and the files that DVC shows."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from headwise.jobs.audit.folder import Audit
from headwise.jobs.audit.headline import ROLES, headline_metrics, tested_metrics
from headwise.jobs.audit.overview import model_map
from headwise.jobs.audit.view import view_of
from headwise.jobs.compare.page import Comparison, comparison_view
from headwise.jobs.intervene.folder import InterventionResults
from headwise.jobs.intervene.page import needs, reliance_view
from headwise.jobs.timeline.folder import Timeline
from headwise.jobs.timeline.sentences import findings
from headwise.report.pages import render
from headwise.results.stored import read_curves
from headwise.study.answer import answer
from headwise.tables import write_csv

__all__ = ["ROLES", "headline_metrics", "write_plot_tables", "write_study_report"]


def write_study_report(
    profile: str,
    audits: Mapping[str, Audit],
    out: Path,
    interventions: Mapping[str, InterventionResults] | None = None,
    comparison: Comparison | None = None,
    timelines: Mapping[str, Timeline] | None = None,
    checked: Mapping[str, Sequence[Mapping[str, Any]]] | None = None,
) -> list[str]:
    """Gives the answer that the page opens with."""

    def link(report: Path) -> dict[str, str]:
        return {"link": Path(os.path.relpath(report, out.parent)).as_posix()}

    needed = {name: needs(found) for name, found in (interventions or {}).items()}
    runs = {
        name: view_of(audit)
        | link(audit.report)
        | {"metrics": tested_metrics(audit), "map": model_map(audit, needed.get(name, {}))}
        for name, audit in audits.items()
    }
    relied = {name: reliance_view(found) | link(found.report) for name, found in (interventions or {}).items()}
    seeds = comparison and comparison_view(comparison)
    arisen = {model: {"findings": findings(found)} | link(found.report) for model, found in (timelines or {}).items()}
    checks = {name: [{**each, **link(each["report"])} for each in found] for name, found in (checked or {}).items()}
    said = answer(audits, needed, comparison)
    render(
        "study/templates/page.html",
        out,
        profile=profile,
        ROLES=ROLES,
        answer=said,
        checked=checks,
        runs=runs,
        reliance=relied,
        comparison=seeds,
        timelines=arisen,
    )
    return said


def write_plot_tables(audits: Mapping[str, Audit], curves: Mapping[str, Path], folder: Path) -> None:
    """Tidy tables for `dvc plots show`, each with a `series` column that its template colours by."""
    losses = [read_curves(file).assign(run=name) for name, file in curves.items()]
    loss = pd.concat(losses) if losses else pd.DataFrame(columns=["step", "curve", "value", "run"], dtype=str)
    loss = loss[loss["curve"] != "learning_rate"]
    loss = loss.assign(series=loss["run"] + " " + loss["curve"], loss=loss["value"])
    folder.mkdir(parents=True, exist_ok=True)
    write_csv(loss[["step", "loss", "series"]], folder / "loss.csv")
    heads = pd.concat(audit.heads.assign(series=name) for name, audit in audits.items()).dropna(subset="pos_kl_excess")
    write_csv(heads[["series", "kind", "layer", "head", "role", "pos_kl_excess", "nep_excess"]], folder / "heads.csv")
