"""The tables of importance: their columns, how they must fit together, and their numbers for MLflow."""

from headwise.jobs.intervene.folder import InterventionResults
from headwise.results.columns import Columns, with_intervals
from headwise.results.result_folder import Tables

COLUMNS = {
    "importance": Columns(
        "kind role",
        f"layer head gradient_articles leave_one_out_articles {with_intervals('tau_gradient', 'tau_leave_one_out')}",
    ),
    "importance_check": Columns("id", "words tau"),
}


def check_tables(found: InterventionResults, tables: Tables) -> None:
    found.check_listed(tables, "importance", "importance_check")
    cross = [kind for kind in found.run["kinds"] if (kind["queries"], kind["keys"]) == ("summary", "article")]
    found.check_rows(tables, "importance", sum(kind["layers"] * kind["heads"] for kind in cross), "run.json")
    checked = max(len(tables["importance_check"]), int(tables["importance"]["leave_one_out_articles"].max()))
    found.check_rows(tables, "importance_check", checked, "importance.csv")


def table_metrics(found: InterventionResults) -> dict[str, float]:
    return {f"{row['name']}/tau_gradient": row["tau_gradient"] for row in found.table("importance")}
