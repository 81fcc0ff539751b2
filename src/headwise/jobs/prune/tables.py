"""The tables of a pruning: their columns, how they must fit together, and their numbers for MLflow."""

from headwise.jobs.intervene.folder import InterventionResults
from headwise.metrics.rouge import ROUGE
from headwise.results.columns import Columns, with_intervals
from headwise.results.result_folder import Row, Tables
from headwise.results.run_facts import Facts

NEED = "need"  # the order that is not random
COLUMNS = {
    "pruned": Columns("kind role", "layer head round estimate kl need"),
    "curve": Columns(
        "order",
        f"heads_removed share_removed articles decoded_articles nll {with_intervals('delta_nll')}",
        all_or_none=(" ".join(f"{name} {with_intervals(f'delta_{name}')}" for name in ROUGE),),
    ),
}


class _Pruning(Facts):
    removed: int
    points: int
    choosing_ids: list[str]
    zeroed_weights: int


class _PruningFacts(Facts):
    pruning: _Pruning


def check_tables(found: InterventionResults, tables: Tables) -> None:
    _PruningFacts.check(found.run, found.folder / "run.json")
    found.check_listed(tables, *COLUMNS)
    found.check_rows(tables, "pruned", found.run["pruning"]["removed"], "run.json")
    found.check_rows(tables, "curve", found.run["pruning"]["points"], "run.json")


def last_points(found: InterventionResults) -> tuple[Row, list[Row]]:
    """With all the chosen heads gone, and with as many random ones."""
    own, *random = (row for row in found.table("curve") if row["heads_removed"] == found.run["pruning"]["removed"])
    return own, random


def table_metrics(found: InterventionResults) -> dict[str, float]:
    own = last_points(found)[0]
    names = ("heads_removed", "delta_nll", *(f"delta_{name}" for name in ROUGE))
    return {f"pruned/{name}": own[name] for name in names if name in own}
