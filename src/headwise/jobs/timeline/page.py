"""A timeline's report.html."""

import math
from pathlib import Path
from typing import Any

import pandas as pd
from markupsafe import Markup

from headwise.jobs.timeline.figures import is_logarithmic, timeline_figures
from headwise.jobs.timeline.folder import Timeline
from headwise.jobs.timeline.sentences import (
    MOVED_HEADS,
    caveats,
    findings,
    first_holders,
    moved_heads,
    origin,
    role_name,
    seen_roles,
    when,
)
from headwise.metrics.registry import described
from headwise.metrics.role_names import role_names
from headwise.metrics.roles import FAMILIES
from headwise.report.drawing import save_figures
from headwise.report.formatting import for_script
from headwise.report.pages import render
from headwise.results.result_folder import Row

_RELIANCE = {
    "delta_nll": ("Rise in loss when ablated", "In nats per token, when the head attends uniformly."),
    "kl": ("Change in output when ablated", "The KL divergence of the next token's distribution, in nats."),
}


def write_timeline_report(found: Timeline) -> None:
    holders = {run: first_holders(found, run) for run in found.runs}
    render(
        "jobs/timeline/templates/page.html",
        found.report,
        found=found,
        findings=findings(found),
        caveats=caveats(found),
        figures=save_figures(timeline_figures(found), found.folder / "figures"),
        holders=holders,
        families=seen_roles(found),
        changes=_changes(found),
        moved=_moved(found),
        origin=origin(found),
        data=_explorer_data(found, holders),
        script=Markup(Path(__file__).with_name("explorer.js").read_text(encoding="utf-8")),
        family_name=role_name,
        when=when,
    )


def _changes(found: Timeline) -> list[Row]:
    """Every role that a head does not hold from first to last, with its metric at both ends."""
    rows = []
    for run in found.runs:
        heads = dict(list(found.of(run).groupby("name")))
        for row in found.of(run, "roles").to_dict("records"):
            if pd.isna(row["from_step"]):
                story = f"lost after step {row['last_step']:,}"
            elif pd.notna(row["after_step"]):
                story = f"{'regained' if row['first_step'] < row['from_step'] else 'gained'} {when(row)}"
            else:
                continue
            values = heads[row["name"]][metric := FAMILIES[row["family"]].strength]
            ends = {"start": values.iloc[0], "end": values.iloc[-1], "metric": described().get(metric, (metric,))[0]}
            rows.append(
                row | ends | {"story": story, "at": row["last_step" if pd.isna(row["from_step"]) else "from_step"]}
            )
    return rows


def _moved(found: Timeline) -> list[Row]:
    if (distances := moved_heads(found)) is None:
        return []
    runs = [found.of(run) for run in found.runs]
    rows = []
    for name in distances.index[:MOVED_HEADS]:
        own = [heads[heads["name"] == name] for heads in runs]
        start, end = (
            " / ".join(dict.fromkeys(role_names(each["role"].iloc[at]) or "none" for each in own)) for at in (0, -1)
        )
        rows.append({"name": name, "start": start, "end": end, "runs": [each.iloc[-1].to_dict() for each in own]})
    return rows


def _explorer_data(found: Timeline, holders: dict[str, dict[str, Row]]) -> dict[str, Any]:
    table = found.tables["timeline"]
    distance = (f"Distance from {origin(found)}", "The Jensen–Shannon distance between its attention then and now.")
    offered = described() | {"distance": distance} | _RELIANCE
    metrics = {name: texts for name, texts in offered.items() if name in table and table[name].notna().any()}
    columns = [name for metric in metrics for name in (metric, f"{metric}_low", f"{metric}_high") if name in table]
    runs = []
    for run in found.runs:
        steps = found.run["runs"][run]["steps"]
        heads = {
            name: {"role": list(map(role_names, own["role"]))}
            | {key: _numbers(own[key]) for key in columns if own[key].notna().any()}
            for name, own in found.of(run).groupby("name", sort=False)
        }
        family = next((family for family in seen_roles(found) if family in holders[run]), None)
        opening = [holders[run][family]["name"], FAMILIES[family].strength] if family else [next(iter(heads)), None]
        loss = _numbers(found.of(run, "steps")["loss"])
        runs.append(
            {
                "name": run,
                "steps": steps,
                "log": is_logarithmic(steps),
                "loss": loss,
                "heads": heads,
                "opening": opening,
            }
        )
    return {"runs": runs, "metrics": [[name, *texts] for name, texts in metrics.items()]}


def _numbers(values: pd.Series) -> list[float | None]:
    return [for_script(value) if math.isfinite(value) else None for value in values.tolist()]
