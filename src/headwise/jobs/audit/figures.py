"""The paper's Figures 3 and 4, and the attention over the article's tenths."""

from collections.abc import Iterator
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from headwise.jobs.audit.coverage import EVEN, attention_by_part, model_tenths
from headwise.jobs.audit.folder import Audit
from headwise.metrics.families.offsets import NEIGHBOR
from headwise.metrics.families.tags import ENTITY_COLUMNS, POS_COLUMNS
from headwise.metrics.families.tenths import TENTHS
from headwise.metrics.role_names import TAG_NAMES
from headwise.metrics.roles import REST, tag_view, taken_out
from headwise.report.drawing import COLOURS

FIGURES = {
    "figure3-positions": "Figure 3. The share of words whose most attended word is a neighbour, for each head.",
    "figure4-tags": "Figure 4. Where the three heads with the highest POS-KL (left) and NEP (right) attend, of those "
    "through which the summary reads the article. A dash marks each head's share by chance; grey is the "
    "share of words in the articles and in the summaries. "
    "A star marks a head whose favoured tokens are left out.",
    "tenths": "Where in the article the model attends while it writes, less the single tokens that heads favour: "
    "all heads together with 95% intervals (left), "
    "and layer by layer (right). A head counts by how much attention it gives the article.",
}
_STYLE = {"font.size": 9, "pdf.fonttype": 42, "svg.hashsalt": "headwise", "axes.spines.top": False}
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}, "png": {}}


def captions(audit: Audit) -> dict[str, str]:
    """The figures that this audit has, by name."""
    writes = audit.writing_kind is not None
    has = {
        "figure3-positions": audit.run["kinds"],
        "figure4-tags": writes and audit.run["taggers"],
        "tenths": writes and TENTHS[0] in audit.heads and model_tenths(audit) is not None,
    }
    found = {name: caption for name, caption in FIGURES.items() if has[name]}
    if audit.decoder_only:
        found["figure3-positions"] = (
            "Figure 3. The share of summary words whose most attended word in the article is the word being written or "
            "one beside it. A head that gives the article too little attention is blank."
        )
    return found


def write_figures(audit: Audit, folder: Path) -> None:
    draw = {"figure3-positions": _positions, "figure4-tags": _tags, "tenths": _tenths}
    with mpl.rc_context({**_STYLE, "axes.spines.right": False}):  # type: ignore[dict-item]
        for name in captions(audit):
            figure = draw[name](audit)
            figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
            figure.set_layout_engine(None)  # or each format would lay it out again
            for suffix, metadata in _UNDATED.items():
                figure.savefig(folder / f"{name}.{suffix}", dpi=150, metadata=metadata)


def _positions(audit: Audit) -> Figure:
    kinds = audit.run["kinds"]
    layers, heads = (max(kind[size] for kind in kinds) for size in ("layers", "heads"))
    figure = Figure((10, 1.3 + min(0.4, max(2.8 / heads, 0.12), 5 / layers) * layers), layout="constrained")
    shown = audit.heads
    if audit.decoder_only:
        shown = shown.assign(**{NEIGHBOR.name: audit.reading_heads[NEIGHBOR.name]})
    panels = figure.subplots(1, len(kinds), squeeze=False)[0]
    for axes, kind in zip(panels, kinds, strict=True):
        grid = shown[shown["kind"] == kind["name"]].pivot(index="layer", columns="head", values=NEIGHBOR.name)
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
    figure = Figure((10, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(2.1, 1))
    rows = [
        {**head, **tag_view(head), "mark": "*" * bool(taken_out(head))}
        for head in _writing(audit, audit.reading_heads).to_dict("records")
        if not head.get(f"{REST}article_mass", 1) < audit.analysis.article_mass
    ]
    cross = pd.DataFrame(rows) if rows else audit.heads.iloc[:0]
    _bars(left, audit, cross, "pos_kl", "POS-KL", POS_COLUMNS)
    _bars(right, audit, cross, "nep", "NEP", ENTITY_COLUMNS)
    left.set_ylabel("share of the attention on the article")
    return figure


def _writing(audit: Audit, heads: pd.DataFrame) -> pd.DataFrame:
    return heads[heads["kind"] == (audit.writing_kind and audit.writing_kind.name)]


def _tenths(audit: Audit) -> Figure:
    figure, names, places = Figure((10, 3.2), layout="constrained"), list(TENTHS), np.arange(1, len(TENTHS) + 1)
    left, right = figure.subplots(1, 2)
    if (model := model_tenths(audit)) is not None:
        left.bar(places, model.loc[names, "share"], color=COLOURS[0])
        left.vlines(places, model.loc[names, "low"], model.loc[names, "high"], color="black")
    left.axhline(EVEN, color="#666666", linestyle="--", linewidth=1, label="even attention")
    left.set(xlabel="tenth of the article", ylabel="share of the attention on the article", xticks=places)
    left.yaxis.set_major_formatter(PercentFormatter(1))
    left.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1))
    found = attention_by_part(audit)
    assert found is not None
    layers = pd.DataFrame(found[1].sum(0)[:, : len(TENTHS)]).groupby(found[0]["layer"].to_numpy()).sum()
    layers = layers.reindex(_writing(audit, audit.heads)["layer"].unique())
    extent = (0.5, len(TENTHS) + 0.5, len(layers) - 0.5, -0.5)
    image = right.imshow(layers.div(layers.sum(axis=1), axis=0), vmin=0, cmap="viridis", aspect="auto", extent=extent)
    right.set(xlabel="tenth of the article", ylabel="layer", xticks=places)
    right.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.colorbar(image, ax=right, format=PercentFormatter(1), pad=0.02)
    return figure


def _bars(axes: Axes, audit: Audit, heads: pd.DataFrame, metric: str, label: str, columns: tuple[str, ...]) -> None:
    places, width = np.arange(len(columns)), 0.17
    slots: Iterator[np.ndarray] = (places + (slot - 2) * width for slot in range(5))
    for colour, (_, head) in zip(COLOURS, heads.dropna(subset=metric).nlargest(3, metric).iterrows(), strict=False):
        at = next(slots)
        name = f"{head['kind']}.{head['layer']}.{head['head']}{head['mark']} ({label} {head[metric]:.2f})"
        axes.bar(at, head[list(columns)].to_numpy(float), width, color=colour, label=name)
        nulls = head[[f"{column}_null" for column in columns]].to_numpy(float)
        axes.hlines(nulls, at - width / 2, at + width / 2, color="black", linewidth=1.2)
    for side, name, colour in (("article_shares", "articles", "#666666"), ("summary_shares", "summaries", "#c4c4c4")):
        axes.bar(next(slots), np.array([audit.run[side][c] for c in columns], float), width, color=colour, label=name)
    names = [TAG_NAMES[column.split("_")[1]].partition(" (")[0].removeprefix("names of ") for column in columns]
    axes.set_xticks(places, names, rotation=30, ha="right", rotation_mode="anchor")
    axes.legend(frameon=False, fontsize=7.5, loc="lower left", bbox_to_anchor=(0, 1), ncols=2)
