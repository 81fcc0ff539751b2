"""A run's figure: the loss, the first head in each role, and the model's reliance on those heads, over steps."""

from collections.abc import Mapping, Sequence

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from headwise.metrics.registry import described
from headwise.metrics.roles import families_of, family_of, role_name, role_strength
from headwise.report.model_map import colour_of

_LOGGED = {"train_loss": ("training", "#bbb", "-"), "validation_loss": ("validation", "#666", "--")}


def is_logarithmic(steps: Sequence[int]) -> bool:
    """Checkpoints at 1, 2, 4, 8, … would otherwise all lie on the left edge."""
    return len(steps) > 4 and steps[len(steps) // 2] - steps[0] < 0.2 * (steps[-1] - steps[0])


def strength_label(role: str) -> str:
    """Name the metric that says how strongly a head has a role."""
    return described().get(metric := role_strength(role), (metric,))[0]


def run_figure(losses: pd.DataFrame, logged: pd.DataFrame, holders: Mapping[str, pd.DataFrame]) -> Figure:
    """`holders` has, for each role, the rows of the first head to keep it."""
    steps, ablated = losses["step"].tolist(), any(own["kl"].notna().any() for own in holders.values())
    panels = 1 + bool(holders) + ablated
    figure = Figure((4.2, 0.6 + 1.7 * panels + 0.17 * len(holders)), layout="constrained")
    axes, drawn = figure.subplots(panels, sharex=True, squeeze=False)[:, 0], set()
    for name, (label, colour, line) in _LOGGED.items():
        if len(points := logged[(logged["curve"] == name) & (logged["step"] <= steps[-1])]):
            axes[0].plot(points["step"], points["value"], line, color=colour, lw=1, label=label)
    axes[0].plot(steps, losses["loss"], "ko-", ms=3, label="these articles")
    axes[0].set(ylabel="loss (nats per token)")
    axes[0].legend(frameon=False, fontsize=8)
    for role, own in holders.items():
        family = family_of(role)
        head, metric, colour = own["name"].iloc[0], role_strength(role), colour_of(role)
        held = own[[family in families_of(roles) for roles in own["role"]]]
        label = f"{head}, {role_name(family)}: {strength_label(role)}"
        axes[1].plot(steps, own[metric], "o-", color=colour, mfc="white", ms=4, label=label)
        axes[1].plot(held["step"], held[metric], "o", color=colour, ms=4)
        axes[1].set(ylabel="the role's metric")
        if ablated and head not in drawn:  # One head may be the first in several roles.
            drawn.add(head)
            axes[2].plot(steps, own["kl"], "o-", color=colour, ms=3)
            axes[2].fill_between(steps, own["kl_low"], own["kl_high"], color=colour, alpha=0.12, lw=0)
            axes[2].set(ylabel="KL divergence when ablated")
    if is_logarithmic(steps):
        axes[-1].set_xscale("symlog", linthresh=steps[0] or steps[1], base=2, linscale=0.5)
        axes[-1].set_xticks(marked := steps[:: -(-len(steps) // 6)], map(str, marked))
    else:
        axes[-1].xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes[-1].set(xlabel="step" + " (logarithmic)" * is_logarithmic(steps))
    if holders:
        figure.legend(*axes[1].get_legend_handles_labels(), loc="outside lower left", frameon=False, fontsize=8)
    return figure
