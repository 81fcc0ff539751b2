"""What a ranking stores: the columns of its tables, and its part of run.json."""

from headwise.results.columns import Columns, with_intervals
from headwise.results.run_facts import Facts

COLUMNS = {
    "ranking": Columns(
        "kind role mode matters relies",
        f"layer head estimate {with_intervals('delta_nll')} kl articles exact_articles articles_needed",
    ),
    "ranking_articles": Columns("id kind mode", "layer head estimate delta_nll kl"),
}


class _Ranked(Facts):
    heads: int
    articles: int
    offered: int
    different: int
    modes: list[str]
    min_delta_nll: float
    loss_of: str
    copy_head: str | None
    seconds_to_settle_half: float | None


class RankingFacts(Facts):
    ranking: _Ranked
