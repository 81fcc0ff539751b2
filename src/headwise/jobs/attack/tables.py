"""The attacks' files: their columns, how they must fit together, their means, and their numbers for MLflow."""

from typing import Any

import numpy as np
import pandas as pd

from headwise.heads.head import Head
from headwise.jobs.intervene.folder import InterventionResults
from headwise.results.columns import Columns
from headwise.results.result_folder import Tables
from headwise.results.run_facts import damaged
from headwise.results.stored import read_arrays

_BASELINES = 3
_NUMBERS = "layer head epsilon steps max_change jsd searches"
COLUMNS = {
    "attack": Columns("id kind role group summary_before summary_after", _NUMBERS, "same_summary"),
    "attack_curve": Columns("id kind role group adversary", _NUMBERS, "same_summary"),
}


def check_tables(found: InterventionResults, tables: Tables) -> None:
    found.check_listed(tables, "attack", "attack_curve")
    settings, attack, curve = found.run["settings"]["interventions"], tables["attack"], tables["attack_curve"]
    tries = len({settings["epsilon"], *settings["curve"]}) + _BASELINES
    found.check_rows(tables, "attack", max(len(attack), -(-len(curve) // tries)), "attack_curve.csv")
    found.check_rows(tables, "attack_curve", len(attack) * tries, "attack.csv")
    main = curve[(curve["adversary"] == "optimised") & (curve["epsilon"] == settings["epsilon"])]
    keys = ["id", "kind", "layer", "head", "group"]
    if main[keys].to_numpy().tolist() != attack[keys].to_numpy().tolist():  # attack.npz counts on the order
        raise damaged(f"{found.folder / 'attack.csv'} or attack_curve.csv", "their rows are in different orders")


def saved_weights(found: InterventionResults) -> dict[str, np.ndarray]:
    """The attacks' weights, by the number of their row in attack.csv."""
    arrays, steps = read_arrays(file := found.folder / "attack.npz"), found.tables["attack"]["steps"]
    if {name: len(weights) for name, weights in arrays.items()} != {str(row): n for row, n in steps.items()}:
        raise damaged(f"{file} or {file.with_suffix('.csv')}", "they do not hold the same attacks")
    return arrays


def counted_once(curve: pd.DataFrame) -> pd.DataFrame:
    """Of an article's copies, the first. Folders of earlier releases know neither copies nor unmoved steps."""
    if "unit" in curve:
        curve = curve.drop_duplicates(["unit", *Head._fields, "group", "adversary", "epsilon"])
    curve = curve.assign(survived=curve.get("survived", curve["same_summary"]))
    return curve.assign(jsd_unchanged=curve["jsd"].where(curve["survived"]))


def attack_means(found: InterventionResults) -> list[dict[str, Any]]:
    """Each head's means over articles, for every ε and for the baselines."""
    if "attack_curve" not in found.tables:
        return []
    curve = counted_once(found.tables["attack_curve"])
    curve = curve.assign(first_try=curve["survived"] & (curve["searches"] == 1))
    means = {"jsd": "mean", "jsd_unchanged": "mean", "max_change": "median", "id": "size"}
    means |= {"same_summary": "sum", "survived": "sum", "first_try": "sum"}
    means |= {"article_mass": "mean"} if "article_mass" in curve else {}
    groups = curve.groupby(["kind", "layer", "head", "group", "adversary", "epsilon"], dropna=False, sort=False)
    rows = groups.agg(means).rename(columns={"id": "articles"}).reset_index().to_dict("records")
    return [row | {"name": str(Head(row["kind"], row["layer"], row["head"]))} for row in rows]


def main_attacks(found: InterventionResults) -> list[dict[str, Any]]:
    """Those at the ε that was asked for, not at the further ones of the plot."""
    return [row for row in attack_means(found) if row["epsilon"] == found.run["settings"]["interventions"]["epsilon"]]


def table_metrics(found: InterventionResults) -> dict[str, float]:
    metrics: dict[str, float] = {}
    names = ("jsd", "jsd_unchanged", "same_summary", "survived")
    for row in main_attacks(found):
        row |= {share: row[share] / row["articles"] for share in ("same_summary", "survived")}
        metrics |= {f"{row['name']}/attack_{key}": row[key] for key in names}
    if "attack" in found.tables:
        attacks = counted_once(found.tables["attack"].assign(adversary="optimised"))
        metrics |= {f"attack_{key}": float(attacks[key].mean()) for key in names}
    return metrics
