"""The seeds side by side: their roles, their scores, and how close their matched heads are."""

import math
import textwrap

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from headwise.metrics.registry import described
from headwise.metrics.roles import role_name
from headwise.report.formatting import counted
from headwise.report.model_map import colour_of, colours_of, head_colour

PANELS_IN_A_ROW = 4
_LABELS = {
    "best_pos_kl_excess": "best head's POS-KL excess",
    "best_nep_excess": "best head's NEP excess",
    "best_neighbor_ratio": "best head's neighbour ratio",
    "best_copy_score": "best head's copy score",
    "article_mass": "share of attention on the article",
    "summary_words": "words per summary",
    "copied_share": "share of words copied",
    "repeated_share": "share of words repeated",
    "max_kl": "reliance on its most needed head (KL)",
}
# Heads of one number are compared in these scores.
CHANGED = ("copy_score", "article_mass", "special_mass", "entropy", "pos_kl", "nep", "neighbor_ratio")
MOST_MAPS = 3


def metric_label(metric: str) -> str:
    """Name a metric of configurations.csv, which is a ROUGE, one of the above, or a score on a user's class."""
    if metric.startswith("rouge"):
        return metric.replace("rouge", "ROUGE-")
    return (
        _LABELS.get(metric) or f"best head's excess on “{metric.removeprefix('best_class_').removesuffix('_excess')}”"
    )


def roles_figure(counts: pd.DataFrame) -> Figure:
    """`counts` has a row for each run and a column for each role. It is NaN where the role was not tested."""
    figure = Figure((10, 1.2 + 0.3 * len(counts)), layout="constrained")
    axes, most, crowded = figure.subplots(), max(1, counts.max(axis=None)), counts.shape[1] > 10
    axes.set(xlim=(-0.5, counts.shape[1] - 0.3), ylim=(len(counts) - 0.4, -0.6))
    labels = [textwrap.fill(role_name(role), 24 if crowded else 14) for role in counts]
    axes.set_xticks(range(len(labels)), labels, rotation=30 if crowded else 0, ha="right" if crowded else "center")
    axes.set_yticks(range(len(counts)), counts.index)
    for (row, column), count in np.ndenumerate(counts.to_numpy()):
        if count > 0:
            axes.plot(column, row, "o", ms=5 + 10 * (count / most) ** 0.5, color=colour_of(counts.columns[column]))
            axes.annotate(f"{count:.0f}", (column, row), (10, 0), textcoords="offset points", va="center")
        else:
            axes.text(column, row, "–" if count == 0 else "not tested", ha="center", va="center", color="grey")
    return figure


def scores_figure(scores: pd.DataFrame) -> Figure:
    places = {name: place for place, name in enumerate(dict.fromkeys(scores["configuration"]))}
    metrics = scores.groupby("metric", sort=False)
    lines = math.ceil(len(metrics) / PANELS_IN_A_ROW)
    figure = Figure((10, lines * (1 + 0.3 * len(places))), layout="constrained")
    panels = figure.subplots(lines, min(PANELS_IN_A_ROW, len(metrics)), sharey=True, squeeze=False).ravel()
    for axes in panels[len(metrics) :]:
        axes.set_visible(False)
    for axes, (metric, rows) in zip(panels, metrics, strict=False):
        axes.hlines(rows["configuration"].map(places), rows["runs_low"], rows["runs_high"], color="#aab2bb", lw=3)
        seeds = rows.assign(value=rows["per_seed"].str.split()).explode("value")
        axes.plot(seeds["value"].astype(float), seeds["configuration"].map(places), "o", color="black", ms=3.5)
        axes.set(xlabel=textwrap.fill(metric_label(metric), 36), ylim=(len(places) - 0.5, -0.5))
        axes.locator_params("x", nbins=4)
    panels[0].set_yticks(list(places.values()), list(places))
    return figure


def changes_by_score(changes: pd.DataFrame) -> dict[str, pd.Series]:
    """Give each score's changes beyond chance, with NaN for the other heads. Those with the most come first."""
    names = [name.removeprefix("delta_") for name in changes if name.startswith("delta_") and f"{name}_low" in changes]
    shown = {
        name: changes[f"delta_{name}"].where(
            (changes[f"delta_{name}_low"] * changes[f"delta_{name}_high"] > 0) & changes["changed"]
        )
        for name in names
    }
    return {name: shown[name] for name in sorted(shown, key=lambda name: -shown[name].count()) if shown[name].count()}


def score_label(name: str) -> str:
    return described().get(name, (name.replace("class_", "share on "),))[0]


def changes_figure(changes: pd.DataFrame) -> Figure:
    """Map one pair of runs' heads, for each kind and for the scores in which most heads changed."""
    scores, kinds = list(changes_by_score(changes).items())[:MOST_MAPS], list(changes.groupby("kind", sort=False))
    height = min(5.5, 1.2 + 0.2 * (changes["layer"].max() + 1))
    figure = Figure((3.3 * len(scores), height * len(kinds)), layout="constrained")
    for column, (name, values) in zip(figure.subplots(len(kinds), len(scores), squeeze=False).T, scores, strict=True):
        for axes, (kind, heads) in zip(column, kinds, strict=True):
            grid = np.full((heads["layer"].max() + 1, heads["head"].max() + 1), np.nan)
            grid[heads["layer"], heads["head"]] = values[heads.index]
            colours, reach = colormaps["RdBu_r"].with_extremes(bad="#d9dde2"), values.abs().max()
            image = axes.imshow(grid, cmap=colours, vmin=-reach, vmax=reach, aspect="auto", interpolation="none")
            axes.set(xlabel="head", ylabel=f"{kind} layer")
            axes.locator_params(integer=True)
        column[0].set_title(f"{score_label(name)}: {counted(int(values.count()), 'head')}", size=9)
        figure.colorbar(image, ax=column, aspect=40)
    return figure


def matches_figure(matches: pd.DataFrame) -> Figure:
    kinds = matches.groupby("kind", sort=False)
    figure = Figure((min(10, 1 + 3 * len(kinds)), 3.3), layout="constrained")
    panels = figure.subplots(1, len(kinds), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (kind, rows) in zip(panels, kinds, strict=True):
        axes.scatter(rows["chance"], rows["distance"], 16, list(map(head_colour, rows["role"])), ec="grey", lw=0.3)
        axes.axline((0, 0), slope=1, color="grey", linestyle="--", linewidth=1)
        axes.set(title=kind, xlabel="distance by chance", xlim=(0, 0.85), ylim=(-0.02, 0.85))
    panels[0].set_ylabel("distance to its match")
    keys = [Line2D([], [], marker="o", ls="", color=c, label=name) for name, c in colours_of(matches["role"]).items()]
    if keys:
        panels[0].legend(handles=keys, frameon=False, loc="upper left", fontsize=7)
    return figure
