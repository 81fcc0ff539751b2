"""The paper's Table 1, as columns and cells."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from headwise.jobs.audit.findings import head_rows
from headwise.jobs.audit.folder import Audit
from headwise.jobs.audit.head_sentences import WORDS_NAMED, top_words
from headwise.metrics.class_scores import class_column
from headwise.metrics.families.offsets import NEIGHBOR
from headwise.metrics.role_names import TAG_NAMES, role_names
from headwise.metrics.roles import reads_article
from headwise.released import former_names

__getattr__ = former_names(__name__)

COLUMNS = (
    *("Head", "POS-KL", "POS-KL by chance", "NEP", "NEP by chance", "NE-KL", "#1 POS", "#1 NE"),
    *("Neighbour", "Special", "Role"),
)
_BOLD = ("POS-KL", "NEP", "NE-KL", "#1 POS", "#1 NE", "Copy", "Induction")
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
    classes = [f"“{name}”{end}" for name in audit.classes for end in ("", " by chance", " lift")]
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
    rows = [_row(head, names, audit.classes) for head in heads]
    reading = [row for head, row in zip(heads, rows, strict=True) if reads_article(head, audit.analysis)]
    bold = (*_BOLD, *(f"“{name}”" for name in audit.classes))
    for column in (place for place, name in enumerate(names) if name in bold):
        among = rows if names[column] in _PLAIN else reading
        cells = [row[column] for row in among if row[column].value is not None]
        for cell in sorted(cells, key=lambda cell: cell.value or 0, reverse=True)[:3]:
            cell.bold = True
    return rows


def _row(head: dict[str, Any], names: list[str], classes: Iterable[str]) -> list[Cell]:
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
        *(cell(f"{top}_share", f"{TAG_NAMES.get(head[top])}: {{value:.2f}}") for top in ("top_pos", "top_ne")),
    ]
    return [
        Cell(name, head["layer"] * 1000 + head["head"]),
        *(tags if "POS-KL" in names else ()),
        *(each for own in classes for each in of_class(class_column(own))),
        *(cell(_PLAIN[heading]) for heading in names if heading in _PLAIN),
        *[Cell(words, words or None)] * ("Top words" in names),
        Cell(roles := role_names(head["role"]), roles or None),
    ]


def table_caption(audit: Audit) -> str:
    said = ["Means over articles, some ± their standard deviation. A column's three highest are bold."]
    if audit.run["taggers"]:
        said.append(
            "POS-KL, NEP and NE-KL describe the attention on the article, however little that is. "
            "#1 POS is the part of speech that gets most, with its share of the attention on the article. "
            "#1 NE is the kind of name that gets most, with its share of the attention on entities alone."
        )
    if audit.classes:
        said.append("A class has its share of the attention on the article, and its lift over its share of the words.")
    return " ".join(said)
