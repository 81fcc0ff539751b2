"""A comparison's folder, read back. docs/seeds.md describes its files."""

import re
from itertools import combinations

import pandas as pd

from headwise.jobs.table_columns import check_table
from headwise.results.result_folder import ResultFolder
from headwise.results.run_facts import ComparisonFacts, damaged
from headwise.results.stored import check_count


def metric_name(name: str) -> str:
    """With only the characters that MLflow takes."""
    return re.sub(r"[^/\w\- ]", "_", name)


class Comparison(ResultFolder):
    WHAT, FORMAT = "comparisons", 1
    FACTS = ComparisonFacts

    def _check_whole(self, tables: dict[str, pd.DataFrame]) -> None:
        def check_rows(name: str, expected: int, source: str) -> None:
            check_count(self.folder / f"{name}.csv", len(tables[name]), expected, "rows", source)

        self._check_listed(tables, "runs", "roles", "configurations", "differences", "correlations")
        for name, table in tables.items():
            check_table(self.folder / f"{name}.csv", table)
        check_rows("runs", len(self.run["runs"]), "run.json")
        self._check_roles(tables["roles"])
        self._check_metrics(tables)
        metrics = [set(rows["metric"]) for _, rows in tables["configurations"].groupby("configuration")]
        check_rows("differences", sum(len(a & b) for a, b in combinations(metrics, 2)), "configurations.csv")
        if tables.keys() & {"matching", "matches"}:
            self._check_listed(tables, "matching", "matches")
            pairs = len(tables["matches"].drop_duplicates(["first", "second", "kind"]))
            check_rows("matching", max(pairs, len(tables["matching"])), "matches.csv")
            check_rows("matches", int(tables["matching"]["pairs"].sum()), "matching.csv")

    def _check_roles(self, roles: pd.DataFrame) -> None:
        """A role's heads of any kind are those of each kind together."""
        for (name, role), rows in roles.groupby(["configuration", "role"]):
            heads = rows["heads_per_seed"].map(lambda counts: sum(map(int, re.findall(r"\d+", str(counts)))))
            if heads[rows["kind"] == "any"].sum() != heads[rows["kind"] != "any"].sum():
                raise damaged(self.folder / "roles.csv", f"it lacks rows of the role {role} in {name}")

    def _check_metrics(self, tables: dict[str, pd.DataFrame]) -> None:
        """metrics.json has a figure for each role and each metric of each configuration."""
        roles, scores = tables["roles"], tables["configurations"]
        found = {metric_name(f"{name}/seeds_with_{role}") for name, role in roles[["configuration", "role"]].to_numpy()}
        found |= {metric_name(f"{name}/{key}") for name, key in scores[["configuration", "metric"]].to_numpy()}
        for name in self._metric_names():
            measure = re.fullmatch(r".*/(seeds_with_|rouge|best_)[^/]*(?<!_low)(?<!_high)", name)
            if measure and name not in found:
                table = "roles" if measure[1] == "seeds_with_" else "configurations"
                raise damaged(self.folder / f"{table}.csv", f"it lacks the row of {name}, which metrics.json has")
