"""For each run: the loss, the first head in each role, and the model's reliance on those heads, over steps."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from headwise.jobs.timeline.folder import Timeline
from headwise.jobs.timeline.sentences import first_holders, role_name
from headwise.metrics.registry import described
from headwise.metrics.roles import FAMILIES, families_of
from headwise.report.drawing import COLOURS, CaptionedFigure

_LOGGED = {"train_loss": ("training", "#bbb", "-"), "validation_loss": ("validation", "#666", "--")}


def is_logarithmic(steps: Sequence[int]) -> bool:
    """Checkpoints at 1, 2, 4, 8, … would otherwise all lie on the left edge."""
    return len(steps) > 4 and steps[len(steps) // 2] - steps[0] < 0.2 * (steps[-1] - steps[0])


def timeline_figures(found: Timeline) -> Iterator[CaptionedFigure]:
    colours = dict(zip(dict.fromkeys(found.tables["roles"]["family"]), cycle((*COLOURS, "#888888", "#7A5C00"))))
    for number, run in enumerate(found.runs, 1):
        heads, holders, steps = found.of(run), first_holders(found, run), found.run["runs"][run]["steps"]
        ablated = any(holder["name"] in found.followed(run) for holder in holders.values())
        panels = 1 + bool(holders) + ablated
        figure = Figure((4.2, 0.6 + 1.7 * panels + 0.17 * len(holders)), layout="constrained")
        axes = figure.subplots(panels, sharex=True, squeeze=False)[:, 0]
        _loss(axes[0], found, run)
        drawn = set()
        for family, holder in holders.items():
            own, metric, colour = heads[heads["name"] == holder["name"]], FAMILIES[family].strength, colours[family]
            held = own[[family in families_of(roles) for roles in own["role"]]]
            label = f"{holder['name']}, {role_name(family)}: {described().get(metric, (metric,))[0]}"
            axes[1].plot(own["step"], own[metric], "o-", color=colour, mfc="white", ms=4, label=label)
            axes[1].plot(held["step"], held[metric], "o", color=colour, ms=4)
            axes[1].set(ylabel="the role's metric")
            if ablated and holder["name"] not in drawn:  # a head may lead several roles
                drawn.add(holder["name"])
                axes[2].plot(own["step"], own["delta_nll"], "o-", color=colour, ms=3)
                axes[2].fill_between(
                    own["step"], own["delta_nll_low"], own["delta_nll_high"], color=colour, alpha=0.12, lw=0
                )
                axes[2].set(ylabel="rise in loss when ablated")
        if is_logarithmic(steps):
            axes[-1].set_xscale("symlog", linthresh=steps[0] or steps[1], base=2, linscale=0.5)
            axes[-1].set_xticks(marked := steps[:: -(-len(steps) // 6)], map(str, marked))
        else:
            axes[-1].xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes[-1].set(xlabel="step")
        if holders:
            figure.legend(*axes[1].get_legend_handles_labels(), loc="outside lower left", frameon=False, fontsize=8)
        caption = f"{run}: the loss" + ", and the first head to keep each role. A filled dot has the role" * bool(
            holders
        )
        yield CaptionedFigure(f"run-{number}", caption + ".", figure)


def _loss(axes: Any, found: Timeline, run: str) -> None:
    curves, steps = found.of(run, "curves"), found.of(run, "steps")
    for name, (label, colour, line) in _LOGGED.items():
        if len(points := curves[(curves["curve"] == name) & (curves["step"] <= steps["step"].max())]):
            axes.plot(points["step"], points["value"], line, color=colour, lw=1, label=label)
    axes.plot(steps["step"], steps["loss"], "ko-", ms=3, label="these articles")
    axes.set(ylabel="loss (nats per token)")
    axes.legend(frameon=False, fontsize=8)
