"""How a row's attention divides between the article, the summary so far, and what is no word of either."""

from typing import TYPE_CHECKING

from headwise.heads.head import Region
from headwise.metrics.declaration import Column, Metric

if TYPE_CHECKING:
    from torch import Tensor

    from headwise.heads.layer import WordRows

SPECIAL = Column(
    "special_mass", "Special mass", "The share of attention on special tokens, the prompt and its template."
)
ARTICLE = Column("article_mass", "Article mass", "The share of attention on the article's words.")
SUMMARY = Column("summary_mass", "Summary mass", "The share of attention on the summary so far.")
FIRST = Column(
    "first_mass", "First-token mass", "The share of attention on the first token. It is part of special mass."
)


def regions(rows: "WordRows") -> "dict[str, Tensor]":
    if rows.kind is None or rows.kind.keys != "article":
        return {}
    found = {ARTICLE.name: rows.mass}
    if (summary := rows.other_regions.get(Region("summary", "summary"))) is not None:
        found[SUMMARY.name] = summary.sum(-1)
    if rows.kind.decoder_only and rows.by_key is not None:
        found[FIRST.name] = rows.by_key[..., 0]
    return found


METRICS = (
    Metric(columns=[SPECIAL], of_rows=lambda rows: {SPECIAL.name: rows.special}, place=4, required=True),
    Metric(columns=[ARTICLE, SUMMARY, FIRST], of_rows=regions, place=7),
)
