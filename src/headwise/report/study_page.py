"""A study's report.html, with every run's ROUGE, figures and table, and the files that DVC shows."""

import os
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from headwise.analysis.rouge import ROUGE
from headwise.report.folder import Audit
from headwise.report.pages import render, view_of

ROLES = ("positional", "pos", "entity", "sink")
LARGEST = ("pos_kl_excess", "nep_excess", "neighbor_ratio")


def headline_metrics(audit: Audit) -> dict[str, float]:
    """The figures that mean the same in every run, whichever head holds which role."""
    metrics: dict[str, float] = {"articles": audit.run["articles"]}
    for key, prefix in (("rouge", ""), ("lead_rouge", "lead_")):
        metrics |= {f"{prefix}{name}": audit.run[key][name] for name in ROUGE if audit.run[key]}
    held = [{role.split(":")[0] for role in roles.split()} for roles in audit.heads["role"]]
    metrics |= {f"{role}_heads": sum(role in roles for roles in held) for role in ROLES}
    others = audit.heads[audit.heads["role"] != "sink"]
    return metrics | {f"max_{name}": float(others[name].max()) for name in LARGEST if others[name].notna().any()}


def write_study_report(profile: str, audits: Mapping[str, Audit], out: Path) -> None:
    runs = {
        name: view_of(audit)
        | {"link": Path(os.path.relpath(audit.report, out.parent)).as_posix(), "metrics": headline_metrics(audit)}
        for name, audit in audits.items()
    }
    render("study.html", out, profile=profile, runs=runs, ROLES=ROLES)


def write_plot_tables(audits: Mapping[str, Audit], curves: Mapping[str, Path], folder: Path) -> None:
    """Tidy tables for `dvc plots show`, each with a `series` column that its template colours by."""
    losses = [pd.read_csv(file).assign(run=name) for name, file in curves.items()]
    loss = pd.concat(losses) if losses else pd.DataFrame(columns=["step", "curve", "value", "run"], dtype=str)
    loss = loss[loss["curve"] != "learning_rate"]
    loss = loss.assign(series=loss["run"] + " " + loss["curve"], loss=loss["value"])
    folder.mkdir(parents=True, exist_ok=True)
    loss[["step", "loss", "series"]].to_csv(folder / "loss.csv", index=False)
    heads = pd.concat(audit.heads.assign(series=name) for name, audit in audits.items()).dropna(subset="pos_kl_excess")
    heads[["series", "kind", "layer", "head", "role", "pos_kl_excess", "nep_excess"]].to_csv(
        folder / "heads.csv", index=False
    )
