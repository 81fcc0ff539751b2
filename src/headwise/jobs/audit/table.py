"""The paper's Table 1, for the page and for LaTeX."""

import math
from dataclasses import dataclass
from typing import Any

from headwise.jobs.audit.findings import head_rows
from headwise.jobs.audit.folder import Audit
from headwise.jobs.audit.head_sentences import WORDS_NAMED, top_words
from headwise.metrics.class_scores import class_column
from headwise.metrics.families.offsets import NEIGHBOR
from headwise.metrics.roles import class_named, class_role, reads_article

COLUMNS = ("Head", "POS-KL", "null", "NEP", "null", "NE-KL", "#1 POS", "#1 NE", "Neighbour", "Special", "Role")
_BOLD = ("POS-KL", "NEP", "NE-KL", "#1 POS", "#1 NE", "Copy", "Induction")
_ALIGNED_LEFT = ("Head", "#1 POS", "#1 NE", "Top words", "Role")
# By heading, the columns of heads.csv that are shown as they are.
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
_LATEX = {character: f"\\{character}" for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "–": "--",
    "▁": r"\_",  # SentencePiece's mark of a word's start, which pdfLaTeX lacks
}


@dataclass
class Cell:
    text: str
    value: float | str | None  # what the column sorts by
    bold: bool = False


def table_columns(audit: Audit, kind: str) -> list[str]:
    """Only those that the kind has. The paper's come first."""
    has = audit.heads[audit.heads["kind"] == kind].reindex(columns=list(_PLAIN.values())).notna().any()
    plain = [name for name, column in _PLAIN.items() if name in COLUMNS or has[column]]
    plain = [name for name in plain if name != "Article" or audit.decoder_only]  # or it is 1 less the special mass
    classes = [heading for name in audit.classes for heading in (class_role(name), "null", "lift")]
    return [
        *COLUMNS[: 8 if audit.run["taggers"] else 1],
        *classes,
        *plain,
        *["Top words"] * ("top_words" in audit.heads),
        "Role",
    ]


def table_rows(audit: Audit, kind: str) -> list[list[Cell]]:
    """As in the paper, a column's three highest are bold. A tag metric is so only for a head that reads the article."""
    names, heads = table_columns(audit, kind), [head for head in head_rows(audit) if head["kind"] == kind]
    rows = [_row(head, names) for head in heads]
    reading = [row for head, row in zip(heads, rows, strict=True) if reads_article(head, audit.analysis)]
    for column in (place for place, name in enumerate(names) if name in _BOLD or class_named(name)):
        among = rows if names[column] in _PLAIN else reading
        cells = [row[column] for row in among if row[column].value is not None]
        for cell in sorted(cells, key=lambda cell: cell.value or 0, reverse=True)[:3]:
            cell.bold = True
    return rows


def _row(head: dict[str, Any], names: list[str]) -> list[Cell]:
    def cell(column: str, pattern: str = "{value:.2f}") -> Cell:
        if math.isnan(value := head[column]):
            return Cell("–", None)
        return Cell(pattern.format(value=value, **head).removesuffix(" ± nan"), value)

    def spread(column: str) -> Cell:
        return cell(column, f"{{value:.2f}} ± {{{column}_sd:.2f}}")

    def of_class(column: str) -> list[Cell]:
        return [
            cell(column, "{value:.3f}"),
            cell(f"{column}_null", "{value:.3f}"),
            cell(f"{column}_lift", "{value:.1f}"),
        ]

    name = head["name"] + " (copy)" * head["copy_head"] + " (pruned)" * head["pruned"]
    words = " ".join(word[:20] for word, _ in top_words(head)[:WORDS_NAMED])
    tags = [
        *(spread("pos_kl"), cell("pos_kl_null"), spread("nep"), cell("nep_null"), spread("ne_kl")),
        cell("top_pos_share", "{top_pos}: {value:.2f}"),
        cell("top_ne_share", "{top_ne}: {value:.2f}"),
    ]
    return [
        Cell(name, head["layer"] * 1000 + head["head"]),
        *(tags if "POS-KL" in names else ()),
        *(each for own in map(class_named, names) if own for each in of_class(class_column(own))),
        *(cell(_PLAIN[heading]) for heading in names if heading in _PLAIN),
        *[Cell(words, words or None)] * ("Top words" in names),
        Cell(head["role"], head["role"] or None),
    ]


def latex_table(audit: Audit, kind: str) -> str:
    def line(cells: list[Cell]) -> str:
        return " & ".join(rf"\textbf{{{_escape(c.text)}}}" if c.bold else _escape(c.text) for c in cells) + r" \\"

    run, shown = audit.run, table_columns(audit, kind)
    kept = [place for place, name in enumerate(shown) if name != "Top words"]  # they may be in any script
    names = [shown[place] for place in kept]
    view = " (norm-weighted)" * (run.get("view") == "norm")
    caption = (
        f"The {kind} heads of {run['model']['name']} on {run['articles']} articles{view}: mean ± standard deviation."
    )
    if taggers := run["taggers"]:
        caption += f" Tag metrics are of the attention on the article. Taggers: {taggers['pos']}; {taggers['ner']}."
    if audit.classes:
        caption += " For each class: its share of the attention on the article, and the lift over its share of words."
    lines = [
        r"% Needs \usepackage{booktabs,adjustbox}",
        r"\begin{table*}[t]",
        r"\centering",
        rf"\caption{{{_escape(' '.join(caption.split()))}}}",
        r"\begin{adjustbox}{max width=\linewidth, max totalheight=0.9\textheight}",
        rf"\begin{{tabular}}{{{''.join('l' if name in _ALIGNED_LEFT else 'r' for name in names)}}}",
        r"\toprule",
        line([Cell(name, None) for name in names]),
        r"\midrule",
        *(line([row[place] for place in kept]) for row in table_rows(audit, kind)),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{adjustbox}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def _escape(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))
