"""The paper's Figures 3 and 4, drawn from the table of heads."""

from collections.abc import Iterator
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from headwise.jobs.audit.folder import Audit
from headwise.metrics.families.offsets import NEIGHBOR
from headwise.metrics.families.tags import ENTITY_COLUMNS, POS_COLUMNS
from headwise.report.drawing import COLOURS

FIGURES = {
    "figure3-positions": "Figure 3. The share of words whose most attended word is a neighbour, for each head.",
    "figure4-tags": "Figure 4. Where the three cross-attention heads with the highest POS-KL (left) and NEP (right) "
    "attend. A dash marks each head's null; grey is the share of words in the articles and in the summaries.",
}
_STYLE = {"font.size": 9, "pdf.fonttype": 42, "svg.hashsalt": "headwise", "axes.spines.top": False}
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}


def write_figures(audit: Audit, folder: Path) -> None:
    if not audit.run["kinds"]:
        return
    with mpl.rc_context({**_STYLE, "axes.spines.right": False}):  # type: ignore[dict-item]
        for name, figure in zip(FIGURES, (_positions(audit), _tags(audit)), strict=True):
            figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
            figure.set_layout_engine(None)  # or each format would lay it out again
            for suffix, metadata in _UNDATED.items():
                figure.savefig(folder / f"{name}.{suffix}", dpi=150, metadata=metadata)


def _positions(audit: Audit) -> Figure:
    kinds = audit.run["kinds"]
    layers, heads = (max(kind[size] for kind in kinds) for size in ("layers", "heads"))
    figure = Figure((10, 1.3 + min(0.4, 2.8 / heads) * layers), layout="constrained")
    panels = figure.subplots(1, len(kinds), squeeze=False)[0]
    for axes, kind in zip(panels, kinds, strict=True):
        grid = audit.heads[audit.heads["kind"] == kind["name"]].pivot(
            index="layer", columns="head", values=NEIGHBOR.name
        )
        image = axes.imshow(grid, vmin=0, vmax=1, cmap="viridis", aspect="auto")
        axes.set_title(kind["name"], size=11 if len(kinds) <= 4 else 9)
        axes.set(xlabel="head", ylabel="layer", xticks=grid.columns, yticks=grid.index)
        axes.tick_params(labelsize=8 if heads <= 8 else 6)
        for (layer, head), value in np.ndenumerate(grid.to_numpy()):
            if heads <= 8 and not np.isnan(value):
                colour = "black" if value > 0.55 else "white"
                axes.text(head, layer, f"{value:.2f}", ha="center", va="center", size=7, color=colour)
    figure.colorbar(image, ax=panels, label="neighbour ratio", pad=0.01)
    return figure


def _tags(audit: Audit) -> Figure:
    figure = Figure((10, 3.6), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(2.1, 1))
    cross = audit.heads[(audit.heads["kind"] == "cross") & (audit.heads["role"] != "sink")]
    _bars(left, audit, cross, "pos_kl", "POS-KL", POS_COLUMNS)
    _bars(right, audit, cross, "nep", "NEP", ENTITY_COLUMNS)
    left.set_ylabel("share of attention")
    return figure


def _bars(axes: Axes, audit: Audit, heads: pd.DataFrame, metric: str, label: str, columns: tuple[str, ...]) -> None:
    places, width = np.arange(len(columns)), 0.17
    slots: Iterator[np.ndarray] = (places + (slot - 2) * width for slot in range(5))
    for colour, (_, head) in zip(COLOURS, heads.dropna(subset=metric).nlargest(3, metric).iterrows(), strict=False):
        at = next(slots)
        name = f"cross.{head['layer']}.{head['head']} ({label} {head[metric]:.2f})"
        axes.bar(at, head[list(columns)].to_numpy(float), width, color=colour, label=name)
        nulls = head[[f"{column}_null" for column in columns]].to_numpy(float)
        axes.hlines(nulls, at - width / 2, at + width / 2, color="black", linewidth=1.2)
    for side, name, colour in (("article_shares", "articles", "#666666"), ("summary_shares", "summaries", "#c4c4c4")):
        axes.bar(next(slots), np.array([audit.run[side][c] for c in columns], float), width, color=colour, label=name)
    axes.set_xticks(places, [column.split("_")[1] for column in columns])
    axes.legend(frameon=False, fontsize=7.5, loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
