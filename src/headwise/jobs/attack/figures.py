"""Divergence against ε, and learned beside adversarial attention."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from headwise.jobs.attack.tables import attack_means
from headwise.jobs.intervene.folder import InterventionResults
from headwise.report.drawing import COLOURS, CaptionedFigure
from headwise.results.result_folder import Row

_BASELINES = {"uniform": "s", "permuted": "^"}
LONGEST_LABEL = 14


def attack_figures(found: InterventionResults) -> Iterator[CaptionedFigure]:
    if attacks := attack_means(found):
        caption = (
            "How far attention can move while the top probabilities stay within ε (left), and how often the "
            "search then finds the same summary (right). A baseline stands at the median change that it causes."
        )
        yield CaptionedFigure("divergence", caption, _divergence(attacks))
    for example in found.examples.get("attack", ()):
        caption = (
            f"{example['head']} on article {example['id']}, whose divergence is the median. Rows are the "
            "summary's words, and columns the article's most attended words in either map."
        )
        yield CaptionedFigure(f"attack-{example['head']}", caption, _heat_maps(example))


def _divergence(attacks: Sequence[Row]) -> Figure:
    figure = Figure((10, 3.6), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True)
    keys = [Line2D([], [], marker=marker, ls="", color="black", label=name) for name, marker in _BASELINES.items()]
    keys.append(Line2D([], [], marker="*", ls="", color="black", label="after retries"))
    for number, name in enumerate(dict.fromkeys(row["name"] for row in attacks)):
        rows, colour = [row for row in attacks if row["name"] == name], COLOURS[number % len(COLOURS)]
        keys.append(Line2D([], [], marker="o", color=colour, label=name))
        _curve(panels[0], rows, [row["jsd"] for row in rows], colour)
        _curve(panels[1], rows, [row["first_try"] / row["articles"] for row in rows], colour)
        for row in (row for row in rows if row["survived"] > row["first_try"]):
            panels[1].plot(row["epsilon"], row["survived"] / row["articles"], "*", color=colour, ms=9, alpha=0.7)
    panels[0].axhline(np.log(2), color="grey", linestyle="--", linewidth=1)
    panels[0].set(ylabel="Jensen–Shannon divergence (nats)", ylim=(0, 0.73))
    panels[1].set(ylabel="summaries that survive the first try", ylim=(-0.04, 1.04))
    figure.legend(handles=keys, loc="outside upper center", ncols=min(7, len(keys)), frameon=False)
    return figure


def _curve(axes: Axes, rows: Sequence[Row], values: Sequence[float], colour: str) -> None:
    pairs = list(zip(rows, values, strict=True))
    axes.plot(
        *zip(*sorted((row["epsilon"], value) for row, value in pairs if row["adversary"] == "optimised"), strict=True),
        "o-",
        color=colour,
        ms=4,
    )
    for row, value in pairs:
        if marker := _BASELINES.get(row["adversary"]):
            axes.plot(max(row["max_change"], 1e-6), value, marker, color=colour, mfc="none")
    axes.set(xscale="log", xlabel="ε: the largest change in a top probability")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params("x", which="minor", labelbottom=False)


def _heat_maps(example: dict[str, Any]) -> Figure:
    rows, columns = ([word[:LONGEST_LABEL] for word in example[side]] for side in ("rows", "columns"))
    figure = Figure((11, 1.7 + 0.115 * len(rows)), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, name in zip(panels, ("learned", "adversarial"), strict=True):
        weights = np.array(example[name] or [[0.0] * len(columns)])
        image = axes.imshow(weights, cmap="Blues", norm=PowerNorm(0.5, 0, 1), aspect="auto", interpolation="none")
        axes.set_xticks(range(len(columns)), columns, rotation=90, size=7)
        axes.set_yticks(range(len(rows)), rows, size=7)
        axes.set_title(name + (f": {example['jsd']:.2f} nats away" if name == "adversarial" else ""))
    figure.colorbar(image, ax=panels, label="attention", pad=0.01, aspect=40)
    return figure
