"""An intervention's folder, read back. docs/interventions.md describes its files."""

from functools import cached_property
from typing import Any

from headwise.attention.heads import Head
from headwise.files import read_json
from headwise.report.result_folder import ResultFolder


class Intervened(ResultFolder):
    WHAT, FORMAT = "interventions", 1

    @cached_property
    def examples(self) -> dict[str, list[dict[str, Any]]]:
        return dict(read_json(self.folder / "examples.json"))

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
