"""The seeds side by side: their roles, their scores, and how close their matched heads are."""

import math
import textwrap
from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

from headwise.jobs.compare.classes import class_of
from headwise.metrics.role_names import role_name
from headwise.report.drawing import COLOURS, CaptionedFigure
from headwise.results.result_folder import ResultFolder

METRIC_NAMES = {
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "rougeL": "ROUGE-L",
    "rougeLsum": "ROUGE-Lsum",
    "best_pos_kl_excess": "best head's POS-KL excess",
    "best_nep_excess": "best head's NEP excess",
    "best_neighbor_ratio": "best head's neighbour ratio",
}
PANELS = 4  # in a row


def metric_label(metric: str) -> str:
    return METRIC_NAMES[metric] if (name := class_of(metric)) is None else f"best head's excess on “{name}”"


def comparison_figures(found: ResultFolder) -> Iterator[CaptionedFigure]:
    roles = found.tables["roles"].query("kind == 'any'")
    runs, repeats = found.run["runs"], found.run.get("repeats", [])
    if len(roles):
        yield CaptionedFigure(
            "roles", "", _roles(roles, {run: name for run, name in runs.items() if run not in repeats})
        )
    scores = found.tables["configurations"].query("metric not in ('rouge2', 'rougeL', 'rougeLsum')")
    if len(scores):
        yield CaptionedFigure("scores", "", _scores(scores))
    if "matches" in found.tables:
        matches = found.tables["matches"]
        of_seeds = matches[matches["first"].map(runs) == matches["second"].map(runs)]
        yield CaptionedFigure("matches", "", _matches(of_seeds if len(of_seeds) else matches))


def _roles(roles: pd.DataFrame, runs: dict[str, str]) -> Figure:
    grid = pd.DataFrame(0, index=list(runs), columns=sorted(set(roles["role"])))
    for row in roles.itertuples():
        seeds = [run for run, configuration in runs.items() if configuration == row.configuration]
        grid.loc[seeds, row.role] = list(map(int, row.heads_per_seed.split()))
    figure = Figure((10, 1.4 + 0.24 * len(grid)), layout="constrained")
    axes, most = figure.subplots(), grid.to_numpy().max()
    axes.imshow(grid**0.5, cmap="Blues", vmin=0, aspect="auto")
    axes.set_xticks(
        range(grid.shape[1]),
        [textwrap.fill(role_name(role), 24 if grid.shape[1] > 10 else 14) for role in grid.columns],
        rotation=30 * (grid.shape[1] > 10),
        ha="right" if grid.shape[1] > 10 else "center",
    )
    axes.set_yticks(range(len(grid)), grid.index)
    for row, counts in enumerate(grid.to_numpy()):
        for column, count in enumerate(counts):
            axes.text(
                column,
                row,
                str(count or ""),
                ha="center",
                va="center",
                color="white" if count > 0.4 * most else "black",
            )
    return figure


def _scores(scores: pd.DataFrame) -> Figure:
    places = {name: place for place, name in enumerate(dict.fromkeys(scores["configuration"]))}
    metrics = [name for name in METRIC_NAMES if name in set(scores["metric"])]
    metrics += filter(class_of, dict.fromkeys(scores["metric"]))
    lines = math.ceil(len(metrics) / PANELS)
    figure = Figure((10, lines * (1 + 0.3 * len(places))), layout="constrained")
    panels = figure.subplots(lines, min(PANELS, len(metrics)), sharey=True, squeeze=False).ravel()
    for axes in panels[len(metrics) :]:
        axes.set_visible(False)
    for axes, metric in zip(panels, metrics, strict=False):
        rows = scores[scores["metric"] == metric]
        axes.hlines(rows["configuration"].map(places), rows["low"], rows["high"], color=COLOURS[5], linewidth=5)
        if "runs_low" in rows:
            axes.hlines(rows["configuration"].map(places), rows["runs_low"], rows["runs_high"], color="black", lw=1)
        seeds = rows.assign(value=rows["per_seed"].str.split()).explode("value")
        axes.plot(seeds["value"].astype(float), seeds["configuration"].map(places), "o", color="black", ms=3.5)
        axes.set(xlabel=textwrap.fill(metric_label(metric), 36), ylim=(len(places) - 0.5, -0.5))
        axes.locator_params("x", nbins=4)
    panels[0].set_yticks(list(places.values()), list(places))
    return figure


def _matches(matches: pd.DataFrame) -> Figure:
    kinds = matches.groupby("kind", sort=False)
    figure = Figure((min(10, 1 + 3 * len(kinds)), 3.3), layout="constrained")
    panels = figure.subplots(1, len(kinds), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (kind, rows) in zip(panels, kinds, strict=True):
        for has_role, label in ((False, "no role"), (True, "has a role")):
            chosen = rows[rows["role"].notna() == has_role]
            axes.plot(chosen["chance"], chosen["distance"], "o", ms=4, color=COLOURS[has_role], alpha=0.7, label=label)
        axes.axline((0, 0), slope=1, color="grey", linestyle="--", linewidth=1)
        axes.set(title=kind, xlabel="distance by chance", xlim=(0, 0.85), ylim=(-0.02, 0.85))
    panels[0].set_ylabel("distance to its match")
    panels[0].legend(frameon=False, loc="upper left")
    return figure
