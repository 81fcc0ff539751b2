"""Makes the paper's Figures 3 and 4 and its Table 1, and the figure of the attention over the article's tenths."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from string import ascii_letters, digits, punctuation

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from headwise.jobs.audit.report_files import AuditFiles
from headwise.jobs.audit.report_findings import EVEN, attention_by_part, model_tenths
from headwise.jobs.audit.report_roles import top_words
from headwise.metrics.class_scores import class_column
from headwise.metrics.families.positions import NEIGHBOR, TENTHS
from headwise.metrics.families.tags import ENTITY_COLUMNS, POS_COLUMNS
from headwise.metrics.roles import REST, TAG_NAMES, reads_article, role_names, tag_view, taken_out
from headwise.report.formatting import listed

_HEADS = ("#6554c0", "#a094dc", "#d5d0f0")  # No role has these colours.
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


def captions(audit: AuditFiles) -> dict[str, str]:
    """Return the captions of the figures that this audit has, by name."""
    writes = audit.writing_kind is not None
    has = {
        "figure3-positions": audit.run["kinds"] and audit.run["view"] != "use",  # Use has no rows.
        "figure4-tags": writes and audit.run["taggers"],
        "tenths": writes and TENTHS[0] in audit.heads and model_tenths(audit) is not None,
    }
    present = {name: caption for name, caption in FIGURES.items() if has[name]}
    if audit.decoder_only and "figure3-positions" in present:
        present["figure3-positions"] = (
            "Figure 3. The share of summary words whose most attended word in the article is the word being written or "
            "one beside it. A head that gives the article too little attention is blank."
        )
    return present


def _positions(audit: AuditFiles) -> Figure:
    kinds = audit.run["kinds"]
    layers, heads = (max(kind[size] for kind in kinds) for size in ("layers", "heads"))
    width = min(10, 1.5 + len(kinds) * max(2.9, 0.35 * heads))
    figure = Figure((width, 1.3 + min(0.4, max(2.8 / heads, 0.12), 5 / layers) * layers), layout="constrained")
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


def _tags(audit: AuditFiles) -> Figure:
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


def _writing(audit: AuditFiles, heads: pd.DataFrame) -> pd.DataFrame:
    return heads[heads["kind"] == (audit.writing_kind and audit.writing_kind.name)]


def _tenths(audit: AuditFiles) -> Figure:
    figure, names, places = Figure((10, 3.2), layout="constrained"), list(TENTHS), np.arange(1, len(TENTHS) + 1)
    left, right = figure.subplots(1, 2)
    model, by_part = model_tenths(audit), attention_by_part(audit)
    assert model is not None and by_part is not None  # Otherwise this figure has no caption, and is not drawn.
    left.bar(places, model.loc[names, "share"], color=_HEADS[1])
    left.vlines(places, model.loc[names, "low"], model.loc[names, "high"], color="black")
    left.axhline(EVEN, color="#666666", linestyle="--", linewidth=1, label="even attention")
    left.set(xlabel="tenth of the article", ylabel="share of the attention on the article", xticks=places)
    left.yaxis.set_major_formatter(PercentFormatter(1))
    left.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1))
    layers = pd.DataFrame(by_part[1].sum(0)[:, : len(TENTHS)]).groupby(by_part[0]["layer"].to_numpy()).sum()
    layers = layers.reindex(_writing(audit, audit.heads)["layer"].unique())
    extent = (0.5, len(TENTHS) + 0.5, len(layers) - 0.5, -0.5)
    image = right.imshow(layers.div(layers.sum(axis=1), axis=0), vmin=0, cmap="viridis", aspect="auto", extent=extent)
    right.set(xlabel="tenth of the article", ylabel="layer", xticks=places)
    right.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.colorbar(image, ax=right, format=PercentFormatter(1), pad=0.02)
    return figure


def _bars(
    axes: Axes, audit: AuditFiles, heads: pd.DataFrame, metric: str, label: str, columns: tuple[str, ...]
) -> None:
    places, width = np.arange(len(columns)), 0.17
    slots: Iterator[np.ndarray] = (places + (slot - 2) * width for slot in range(5))
    for colour, (_, head) in zip(_HEADS, heads.dropna(subset=metric).nlargest(3, metric).iterrows(), strict=False):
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


DRAWINGS = {"figure3-positions": _positions, "figure4-tags": _tags, "tenths": _tenths}
# These columns of heads.csv are shown as they are, under these headings.
_PLAIN = {
    "Neighbour": NEIGHBOR.name,
    "Copy": "copy_score",
    "Previous": "previous_score",
    "Duplicate": "duplicate_score",
    "Induction": "induction_score",
    "Article": "article_mass",
    "Summary": "summary_mass",
    "Special": "special_mass",
}


@dataclass
class Cell:
    text: str
    value: float | str | None  # The column sorts by this.
    bold: bool = False


def table_columns(audit: AuditFiles, kind: str) -> dict[str, list[Cell]]:
    """Give Table 1 for one kind, with each column's cells by its heading. The paper's columns come first."""
    heads = [head for head in audit.head_rows if head["kind"] == kind]
    reading = [reads_article(head, audit.analysis) for head in heads]

    def cells(name: str, digits: int = 2, bold_among: Sequence[bool] = (), spread: bool = False) -> list[Cell]:
        """As in the paper, the three highest are bold, of the heads for which `bold_among` is true."""
        column = [_cell(head[name], digits, head[f"{name}_sd"] if spread else math.nan) for head in heads]
        candidates = [cell for cell in compress(column, bold_among) if cell.value is not None]
        for cell in sorted(candidates, key=lambda cell: cell.value or 0, reverse=True)[:3]:
            cell.bold = True
        return column

    names = (head["name"] + " (copy)" * head["copy_head"] + " (pruned)" * head["pruned"] for head in heads)
    table = {"Head": [Cell(name, place) for place, name in enumerate(names)]}
    if audit.run["taggers"]:
        for heading, name in (("POS-KL", "pos_kl"), ("NEP", "nep")):
            table |= {heading: cells(name, 2, reading, spread=True), f"{heading} by chance": cells(f"{name}_null")}
        table["NE-KL"] = cells("ne_kl", 2, reading, spread=True)
        for heading, name in (("#1 POS", "top_pos"), ("#1 NE", "top_ne")):
            table[heading] = cells(f"{name}_share", 2, reading)
            for cell, head in zip(table[heading], heads, strict=True):
                cell.text = cell.text if cell.value is None else f"{TAG_NAMES.get(head[name])}: {cell.text}"
    for name in audit.classes:
        table[f"“{name}”"] = cells(class_column(name), 3, reading)
        table[f"“{name}” by chance"] = cells(f"{class_column(name)}_null", 3)
        table[f"“{name}” lift"] = cells(f"{class_column(name)}_lift", 1)
    for heading, name in _PLAIN.items():
        measured = any(not math.isnan(head.get(name, math.nan)) for head in heads)
        # In other models than decoder-only ones, the article's mass is just 1 less the special mass.
        if (measured or heading == "Neighbour") and (heading != "Article" or audit.decoder_only):
            table[heading] = cells(name, 2, [heading in ("Copy", "Induction")] * len(heads))
    if "top_words" in audit.heads:
        words = (" ".join(word[:20] for word, _ in top_words(head)) for head in heads)
        table["Top words"] = [Cell(text, text or None) for text in words]
    return table | {"Role": [Cell(roles := role_names(head["role"]), roles or None) for head in heads]}


def _cell(value: float, digits: int, deviation: float) -> Cell:
    if math.isnan(value):
        return Cell("–", None)
    return Cell(f"{value:.{digits}f}" + ("" if math.isnan(deviation) else f" ± {deviation:.{digits}f}"), value)


def table_caption(audit: AuditFiles, columns: Mapping[str, Sequence[Cell]]) -> str:
    said = ["Means over articles, some ± their standard deviation."]
    if bold := [heading for heading, cells in columns.items() if any(cell.bold for cell in cells)]:
        said.append(f"The three highest are bold under {listed(bold)}.")
    if audit.run["taggers"]:
        said.append(
            "POS-KL, NEP and NE-KL describe the attention on the article, however little that is. "
            "#1 POS is the part of speech that gets most, with its share of the attention on the article. "
            "#1 NE is the kind of name that gets most, with its share of the attention on entities alone."
        )
    if audit.classes:
        said.append("A class has its share of the attention on the article, and its lift over its share of the words.")
    return " ".join(said)


ROWS = 40  # So many rows fit on a page.
_ALIGNED_LEFT = ("Head", "#1 POS", "#1 NE", "Role")
_LATEX = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "–": "--",
    "—": "---",
    "“": "``",
    "”": "''",
    "‘": "`",
    "’": "'",
}
_ACCENTED = "àáâãäåæçèéêëìíîïñòóôõöøùúûüýÿčěňřšžłńśźżőű"
_KNOWN = set(f"{ascii_letters}{digits}{punctuation} ß{_ACCENTED}{_ACCENTED.upper()}")


def latex_table(audit: AuditFiles, kind: str) -> str:
    """Give Table 1 as LaTeX that pdfLaTeX compiles, whatever the model's name. A long table goes on in further ones."""
    columns = table_columns(audit, kind)
    columns.pop("Top words", None)  # They may be in any script.
    names, rows = list(columns), list(zip(*columns.values(), strict=True))
    run, view = audit.run, {"norm": " (norm-weighted)", "use": " (by use)"}.get(audit.run["view"], "")
    title = f"The {kind} heads of {run['model']['name']} on {run['articles']} articles{view}"
    caption = f"{title}. {table_caption(audit, columns)}"
    if taggers := run["taggers"]:
        caption += f" Taggers: {taggers['pos']}; {taggers['ner']}."
    text = "".join(
        _table(f"{title}, continued." if start else caption, names, rows[start : start + ROWS])
        for start in range(0, len(rows), ROWS)
    )
    numbered = "% Characters that pdfLaTeX lacks are written by their numbers, as U+4E2D.\n" if "[U+" in text else ""
    return f"% Needs \\usepackage{{booktabs,graphicx}}\n{numbered}{text}"


def _table(caption: str, names: Sequence[str], rows: Sequence[Sequence[Cell]]) -> str:
    def line(cells: Sequence[Cell]) -> str:
        return " & ".join(rf"\textbf{{{_escape(c.text)}}}" if c.bold else _escape(c.text) for c in cells) + r" \\"

    lines = [
        r"\begin{table*}[t]",
        r"\centering\small",
        rf"\caption{{{_escape(' '.join(caption.split()))}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{''.join('l' if name in _ALIGNED_LEFT else 'r' for name in names)}}}",
        r"\toprule",
        line([Cell(name, None) for name in names]),
        r"\midrule",
        *map(line, rows),
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def _escape(text: str) -> str:
    return "".join(_LATEX.get(sign, sign if sign in _KNOWN else f"[U+{ord(sign):04X}]") for sign in text)
