"""A comparison's folder, read back. docs/seeds.md describes its files."""

import re
from collections.abc import Mapping
from itertools import combinations

import pandas as pd

from headwise.jobs.facts import Resampling, Versions
from headwise.results.columns import Columns, with_intervals
from headwise.results.result_folder import ResultFolder, Tables
from headwise.results.run_facts import TableFacts, damaged

_COLUMNS = {
    "runs": Columns("run configuration", "seed articles positional_heads pos_heads entity_heads sink_heads"),
    "kinds": Columns("run kind"),
    "roles": Columns("configuration role kind heads_per_seed runs_with_role", "seeds_with_role seeds"),
    "configurations": Columns("configuration metric per_seed", "seeds articles mean low high"),
    "differences": Columns("first second metric", "articles difference low high p q"),
    "matching": Columns(
        "first second kind", f"pairs articles distance chance {with_intervals('gain')} p q", "same_configuration"
    ),
    "matches": Columns("first second kind role matched_role", "layer head matched_layer matched_head distance chance"),
    "head_changes": Columns("first second kind role second_role", "layer head distance"),
    "correlations": Columns("run metric kind role", "layer head articles rho p q"),
}


class ComparisonFacts(TableFacts):
    runs: dict[str, str]
    generated: bool
    settings: Resampling
    notes: list[str]
    versions: Versions


def metric_name(name: str) -> str:
    """With only the characters that MLflow takes. In a token or a class's name, the others are numbered."""
    own = r"(?:(?<=seeds_with_piece:)|(?<=seeds_with_class:)|(?<=/best_class_)).*"
    name = re.sub(own, lambda text: re.sub(r"\W", _code_point, text[0]), name)
    return re.sub(r"[^/\w\- ]", "_", name)


def _code_point(character: re.Match[str]) -> str:
    return f"u{ord(character[0]):04X}"


class Comparison(ResultFolder):
    WHAT, FORMAT = "comparisons", 1
    FACTS = ComparisonFacts

    @classmethod
    def columns(cls) -> Mapping[str, Columns]:
        return _COLUMNS

    @property
    def calibrated(self) -> bool:
        """Releases up to 0.3.0 made tests that found too much."""
        return "seeds_needed" in self.tables["differences"]

    def _check_whole(self, tables: Tables) -> None:
        self.check_listed(tables, "runs", "roles", "configurations", "differences", "correlations")
        self.check_rows(tables, "runs", len(self.run["runs"]), "run.json")
        self._check_roles(tables["roles"])
        self._check_metrics(tables)
        metrics = [set(rows["metric"]) for _, rows in tables["configurations"].groupby("configuration")]
        self.check_rows(
            tables, "differences", sum(len(a & b) for a, b in combinations(metrics, 2)), "configurations.csv"
        )
        if tables.keys() & {"matching", "matches"}:
            self.check_listed(tables, "matching", "matches")
            pairs = len(tables["matches"].drop_duplicates(["first", "second", "kind"]))
            self.check_rows(tables, "matching", max(pairs, len(tables["matching"])), "matches.csv")
            self.check_rows(tables, "matches", int(tables["matching"]["pairs"].sum()), "matching.csv")

    def _check_roles(self, roles: pd.DataFrame) -> None:
        """A role's heads of any kind are those of each kind together."""
        for (name, role), rows in roles.groupby(["configuration", "role"]):
            heads = rows["heads_per_seed"].map(lambda counts: sum(map(int, re.findall(r"\d+", str(counts)))))
            if heads[rows["kind"] == "any"].sum() != heads[rows["kind"] != "any"].sum():
                raise damaged(self.folder / "roles.csv", f"it lacks rows of the role {role} in {name}")

    def _check_metrics(self, tables: Tables) -> None:
        """metrics.json has a figure for each role and each metric of each configuration."""
        roles, scores = tables["roles"], tables["configurations"]
        found = {metric_name(f"{name}/seeds_with_{role}") for name, role in roles[["configuration", "role"]].to_numpy()}
        found |= {metric_name(f"{name}/{key}") for name, key in scores[["configuration", "metric"]].to_numpy()}
        for name in self.metric_names():
            measure = re.fullmatch(r".*/(seeds_with_|rouge|best_)[^/]*(?<!_low)(?<!_high)", name)
            if measure and name not in found:
                table = "roles" if measure[1] == "seeds_with_" else "configurations"
                raise damaged(self.folder / f"{table}.csv", f"it lacks the row of {name}, which metrics.json has")
