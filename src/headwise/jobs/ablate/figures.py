"""Specialisation against reliance."""

import math
from collections.abc import Iterator, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from headwise.jobs.ablate.tables import SPECIALISATION
from headwise.jobs.ablate.verdict import reliance
from headwise.jobs.intervene.folder import InterventionResults
from headwise.report.drawing import COLOURS, CaptionedFigure
from headwise.results.result_folder import Row

NAMED = 4


def ablation_figures(found: InterventionResults) -> Iterator[CaptionedFigure]:
    if heads := found.table("verdicts"):
        threshold = found.run["settings"]["interventions"]["min_delta_nll"]
        caption = "The rise in loss under the worst of a head's ablations. Dashed: the least that counts."
        rows = [head | {"reliance": reliance(head)} for head in heads]
        yield CaptionedFigure("reliance", caption, reliance_figure(rows, threshold))


def reliance_figure(heads: Sequence[Row], threshold: float) -> Figure:
    """A head whose `reliance` is `unchecked` is drawn faint."""
    known = {key for head in heads for key in SPECIALISATION if not math.isnan(head.get(key, math.nan))}
    measures = {key: label for key, label in SPECIALISATION.items() if key in known} or {"layer": "layer"}
    figure = Figure((10, 3.6), layout="constrained")
    panels = figure.subplots(1, len(measures), sharey=True, squeeze=False)[0]
    colours = dict(zip(dict.fromkeys(head["kind"] for head in heads), COLOURS, strict=False))
    for axes, (key, label) in zip(panels, measures.items(), strict=True):
        for head in heads:
            colour = colours[head["kind"]]
            style = {"mfc": colour if head["role"] else "none", "alpha": 0.35 if head.get("unchecked") else 1}
            axes.plot(head[key], head["reliance"], "o", color=colour, ms=5, **style)
        _name(axes, sorted(heads, key=lambda head: -head["reliance"])[:NAMED], key)
        axes.axhline(threshold, color="grey", linestyle="--", linewidth=1)
        axes.set_yscale("symlog", linthresh=0.01)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.set_xlabel(label)
        axes.margins(x=0.05, y=0.1)
        axes.locator_params("x", integer=key == "layer", min_n_ticks=1 if key == "layer" else 2)
    panels[0].set_ylabel("rise in loss (nats per token)")
    keys = [Line2D([], [], marker="o", ls="", color=colour, mfc="none", label=kind) for kind, colour in colours.items()]
    keys += [Line2D([], [], marker="o", ls="", color="black", label="has a role")] * any(head["role"] for head in heads)
    figure.legend(handles=keys, loc="outside upper center", ncols=len(keys), frameon=False)
    return figure


def _name(axes: Axes, heads: Sequence[Row], key: str) -> None:
    """Above the panel, in two rows, since the heads at the top often lie too close together for their names."""
    drawn = sorted((head for head in heads if not math.isnan(head[key])), key=lambda head: head[key])
    for place, head in enumerate(drawn):
        axes.annotate(
            head["name"],
            (head[key], head["reliance"]),
            ((place + 1) / (len(drawn) + 1), 1.02 + 0.05 * (place % 2)),
            textcoords="axes fraction",
            ha="center",
            size=7,
            arrowprops={"arrowstyle": "-", "color": "grey", "linewidth": 0.5},
        )
