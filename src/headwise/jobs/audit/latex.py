"""The paper's Table 1 as LaTeX that pdfLaTeX compiles, whatever the model's name and tokens."""

import re
from collections.abc import Sequence
from string import ascii_letters, digits, punctuation

from headwise.jobs.audit.folder import Audit
from headwise.jobs.audit.table import Cell, table_caption, table_columns, table_rows

ROWS = 40  # which fit on a page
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


def latex_table(audit: Audit, kind: str) -> str:
    """A long one goes on in further tables."""
    shown = table_columns(audit, kind)
    kept = [place for place, name in enumerate(shown) if name != "Top words"]  # they may be in any script
    names, rows = [shown[place] for place in kept], [[row[place] for place in kept] for row in table_rows(audit, kind)]
    run, view = audit.run, " (norm-weighted)" * (audit.run.get("view") == "norm")
    title = f"The {kind} heads of {run['model']['name']} on {run['articles']} articles{view}"
    caption = f"{title}. {table_caption(audit)}"
    if taggers := run["taggers"]:
        caption += f" Taggers: {taggers['pos']}; {taggers['ner']}."
    text = "".join(
        _table(f"{title}, continued." if start else caption, names, rows[start : start + ROWS])
        for start in range(0, len(rows), ROWS)
    )
    numbered = "% Characters that pdfLaTeX lacks are written by their numbers, as U+4E2D.\n" * bool(
        re.search(r"\[U\+", text)
    )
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
