"""The paper's Table 1, for the page and for LaTeX."""

import math
from dataclasses import dataclass
from typing import Any

from headwise.jobs.audit.findings import head_rows
from headwise.jobs.audit.folder import Audit
from headwise.metrics.families.offsets import NEIGHBOR

COLUMNS = ("Head", "POS-KL", "null", "NEP", "null", "NE-KL", "#1 POS", "#1 NE", "Neighbour", "Special", "Role")
_LATEX = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "±": r"$\pm$",
    "–": "--",
}


@dataclass
class Cell:
    text: str
    value: float | str | None  # what the column sorts by
    bold: bool = False


def table_rows(audit: Audit, kind: str) -> list[list[Cell]]:
    """As in the paper, the three highest of each of its five columns are bold."""
    rows = [_row(head) for head in head_rows(audit) if head["kind"] == kind]
    for column in (1, 3, 5, 6, 7):
        cells = [row[column] for row in rows if row[column].value is not None]
        for cell in sorted(cells, key=lambda cell: cell.value or 0, reverse=True)[:3]:
            cell.bold = True
    return rows


def _row(head: dict[str, Any]) -> list[Cell]:
    def cell(column: str, pattern: str = "{value:.2f}") -> Cell:
        if math.isnan(value := head[column]):
            return Cell("–", None)
        return Cell(pattern.format(value=value, **head).removesuffix(" ± nan"), value)

    def spread(column: str) -> Cell:
        return cell(column, f"{{value:.2f}} ± {{{column}_sd:.2f}}")

    name = head["name"] + " (copy)" * head["copy_head"] + " (pruned)" * head["pruned"]
    return [
        Cell(name, head["layer"] * 1000 + head["head"]),
        *(spread("pos_kl"), cell("pos_kl_null"), spread("nep"), cell("nep_null"), spread("ne_kl")),
        cell("top_pos_share", "{top_pos}: {value:.2f}"),
        cell("top_ne_share", "{top_ne}: {value:.2f}"),
        *(cell(NEIGHBOR.name), cell("special_mass"), Cell(head["role"], head["role"] or None)),
    ]


def latex_table(audit: Audit, kind: str) -> str:
    def line(cells: list[Cell]) -> str:
        return " & ".join(rf"\textbf{{{_escape(c.text)}}}" if c.bold else _escape(c.text) for c in cells) + r" \\"

    run = audit.run
    view = " (norm-weighted)" * (run.get("view") == "norm")
    caption = (
        f"The {kind} heads of {run['model']['name']} on {run['articles']} articles{view}: mean ± standard deviation. "
        f"Taggers: {run['taggers']['pos']}; {run['taggers']['ner']}."
    )
    lines = [
        r"% Needs \usepackage{booktabs,adjustbox}",
        r"\begin{table*}[t]",
        r"\centering",
        rf"\caption{{{_escape(' '.join(caption.split()))}}}",
        r"\begin{adjustbox}{max width=\linewidth, max totalheight=0.9\textheight}",
        r"\begin{tabular}{lrrrrrllrrl}",
        r"\toprule",
        line([Cell(name, None) for name in COLUMNS]),
        r"\midrule",
        *map(line, table_rows(audit, kind)),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{adjustbox}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def _escape(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))
