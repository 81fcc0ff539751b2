"""An intervention's report.html, and its figures for MLflow."""

import math
from difflib import SequenceMatcher
from typing import Any

import regex

from headwise.jobs.ablate.verdict import NO, UNDECIDED, YES
from headwise.jobs.intervene.figures import intervention_figures
from headwise.jobs.intervene.folder import Intervened
from headwise.jobs.intervene.verdicts import headline, reliance, verdicts
from headwise.report.drawing import save_figures
from headwise.report.pages import render


def write_intervention_report(found: Intervened) -> None:
    captions = save_figures(intervention_figures(found), found.folder / "figures")
    examples = {
        key: [example | _marked(example["before"], example["after"]) for example in shown]
        for key, shown in found.examples.items()
    }
    view = reliance_view(found)
    render(
        "interventions.html", found.report, found=found, run=found.run, captions=captions, examples=examples, view=view
    )


def reliance_view(found: Intervened) -> dict[str, Any]:
    """What the study's page shows too."""
    return {"headline": headline(found), "verdicts": verdicts(found), "figures": found.folder / "figures"}


def _marked(before: str, after: str) -> dict[str, list[tuple[bool, str]]]:
    """Both summaries in stretches, each with whether it differs."""
    old, new = (regex.findall(r"\w+|\W", text) for text in (before, after))
    changes = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    return {
        "old": [(change != "equal", "".join(old[start:end])) for change, start, end, _, _ in changes],
        "new": [(change != "equal", "".join(new[start:end])) for change, _, _, start, end in changes],
    }


def intervention_metrics(found: Intervened) -> dict[str, float]:
    """Those without a head in their name mean the same in every seed."""
    metrics: dict[str, float] = {"intervened_articles": found.run["articles"]}
    if heads := found.table("verdicts"):
        for answer, name in ((YES, "relied_on"), (NO, "not_relied_on"), (UNDECIDED, "undecided")):
            metrics[f"{name}_heads"] = sum(row["relies"] == answer for row in heads)
            metrics[f"{name}_specialised_heads"] = sum(row["relies"] == answer for row in heads if row["role"])
        metrics["max_delta_nll"] = max(map(reliance, heads))
    for row in found.table("ablation"):
        metrics |= {
            f"{row['name']}/{key}_{row['mode']}": row[key]
            for key in ("delta_nll", "delta_rouge1", "changed")
            if key in row
        }
    for row in found.table("ablation_roles"):
        name = f"role.{row['role'].replace(':', '.')}"
        metrics |= {f"{name}/{key}_{row['mode']}": row[key] for key in ("delta_nll", "random_delta_nll")}
    for row in found.main_attacks():
        row["same_summary"] /= row["articles"]
        metrics |= {f"{row['name']}/attack_{key}": row[key] for key in ("jsd", "jsd_unchanged", "same_summary")}
    if (attacks := found.tables.get("attack")) is not None:
        metrics |= {f"attack_{key}": float(attacks[key].mean()) for key in ("jsd", "same_summary")}
        metrics["attack_jsd_unchanged"] = float(attacks["jsd"].where(attacks["same_summary"]).mean())
    for row in found.table("steering_effects"):
        metrics |= {f"{row['name']}/steering_{key}": row[key] for key in ("delta_to", "swaps", "swaps_difference")}
    metrics |= {f"{row['name']}/tau_gradient": row["tau_gradient"] for row in found.table("importance")}
    return {name: value for name, value in metrics.items() if math.isfinite(value)}
