"""An intervention's folder, read back. docs/interventions.md describes its files."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from headwise.heads.head import Head
from headwise.jobs.table_columns import check_table
from headwise.results.result_folder import ResultFolder
from headwise.results.run_facts import InterventionFacts, TrialFacts, damaged
from headwise.results.stored import check_count, read_arrays, read_object

_MODES, _COPY_ABLATIONS, _BASELINES = 2, 3, 3


class Intervened(ResultFolder):
    WHAT, FORMAT = "interventions", 1
    FACTS = InterventionFacts

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        if self.run["articles"]:
            TrialFacts.check(self.run, self.folder / "run.json")

    @cached_property
    def examples(self) -> dict[str, list[dict[str, Any]]]:
        return read_object(self.folder / "examples.json")

    @cached_property
    def crafted(self) -> dict[str, np.ndarray]:
        """The attacks' weights, by the number of their row in attack.csv."""
        arrays, steps = read_arrays(file := self.folder / "attack.npz"), self.tables["attack"]["steps"]
        if {name: len(weights) for name, weights in arrays.items()} != {str(row): n for row, n in steps.items()}:
            raise damaged(f"{file} or {file.with_suffix('.csv')}", "they do not hold the same attacks")
        return arrays

    def attacks(self) -> list[dict[str, Any]]:
        """Each head's means over articles, for every ε and for the baselines."""
        if "attack_curve" not in self.tables:
            return []
        curve = self.tables["attack_curve"]
        curve = curve.assign(jsd_unchanged=curve["jsd"].where(curve["same_summary"]))
        curve = curve.assign(first_try=curve["same_summary"] & (curve["searches"] == 1))
        means = {"jsd": "mean", "jsd_unchanged": "mean", "max_change": "median", "id": "size"}
        means |= {"same_summary": "sum", "first_try": "sum"}
        groups = curve.groupby(["kind", "layer", "head", "group", "adversary", "epsilon"], dropna=False, sort=False)
        rows = groups.agg(means).rename(columns={"id": "articles"}).reset_index().to_dict("records")
        return [row | {"name": str(Head(row["kind"], row["layer"], row["head"]))} for row in rows]

    def main_attacks(self) -> list[dict[str, Any]]:
        return [row for row in self.attacks() if row["epsilon"] == self.run["settings"]["interventions"]["epsilon"]]

    def _check_whole(self, tables: dict[str, pd.DataFrame]) -> None:
        for name, table in tables.items():
            check_table(self.folder / f"{name}.csv", table)
        for check, together in (
            (self._check_ablations, ("ablation", "verdicts", "ablation_articles")),
            (self._check_attacks, ("attack", "attack_curve")),
            (self._check_steering, ("steering", "steering_effects")),
            (self._check_importance, ("importance", "importance_check")),
        ):
            if tables.keys() & together:
                self._check_listed(tables, *together)
                check(tables)

    def _check_rows(self, tables: dict[str, pd.DataFrame], name: str, expected: int, source: str) -> None:
        check_count(self.folder / f"{name}.csv", len(tables[name]), expected, "rows", source)

    def _check_ablations(self, tables: dict[str, pd.DataFrame]) -> None:
        per_head = {"verdicts": 1, "ablation": _MODES, "ablation_articles": _MODES * self.run["articles"]}
        heads = max(-(-len(tables[name]) // rows) for name, rows in per_head.items())
        for name, rows in per_head.items():
            self._check_rows(tables, name, heads * rows, "the other tables")
        if "ablation_copy" in tables:
            self._check_rows(tables, "ablation_copy", _COPY_ABLATIONS, "its format")
        if "ablation_roles" in tables and (names := self._metric_names()):
            rows = sum(name.startswith("role.") and "/delta_nll_" in name for name in names)
            self._check_rows(tables, "ablation_roles", rows, "metrics.json")

    def _check_attacks(self, tables: dict[str, pd.DataFrame]) -> None:
        settings, attack, curve = self.run["settings"]["interventions"], tables["attack"], tables["attack_curve"]
        tries = len({settings["epsilon"], *settings["curve"]}) + _BASELINES
        self._check_rows(tables, "attack", max(len(attack), -(-len(curve) // tries)), "attack_curve.csv")
        self._check_rows(tables, "attack_curve", len(attack) * tries, "attack.csv")
        main = curve[(curve["adversary"] == "optimised") & (curve["epsilon"] == settings["epsilon"])]
        keys = ["id", "kind", "layer", "head", "group"]
        if main[keys].to_numpy().tolist() != attack[keys].to_numpy().tolist():  # attack.npz counts on the order
            raise damaged(f"{self.folder / 'attack.csv'} or attack_curve.csv", "their rows are in different orders")

    def _check_steering(self, tables: dict[str, pd.DataFrame]) -> None:
        effects, rows = tables["steering_effects"], tables["steering"]
        self._check_rows(tables, "steering_effects", len(self.examples.get("steering", ())), "examples.json")
        # A stage steers on the first `decoded_articles`, and the command on all.
        every = self.run["articles"]
        first = min(every, self.run["settings"]["interventions"]["decoded_articles"] or every)
        articles = first if len(rows) == first * len(effects) and rows["id"].nunique() == first else every
        self._check_rows(tables, "steering", articles * len(effects), "steering_effects.csv")
        if most := int(effects["controls"].max()):
            self._check_listed(tables, "steering_controls")
            controls = len(tables["steering_controls"].drop_duplicates(["kind", "layer", "head", "to", "from"]))
            self._check_rows(tables, "steering_controls", articles * max(controls, most), "steering_effects.csv")

    def _check_importance(self, tables: dict[str, pd.DataFrame]) -> None:
        cross = [kind for kind in self.run["kinds"] if (kind["queries"], kind["keys"]) == ("summary", "article")]
        self._check_rows(tables, "importance", sum(kind["layers"] * kind["heads"] for kind in cross), "run.json")
        checked = max(len(tables["importance_check"]), int(tables["importance"]["leave_one_out_articles"].max()))
        self._check_rows(tables, "importance_check", checked, "importance.csv")
