"""What steering showed of each head, in plain sentences."""

from math import isnan

from headwise.jobs.intervene.folder import InterventionResults
from headwise.jobs.intervene.standing import standing
from headwise.jobs.steer.tables import JUDGED
from headwise.metrics.role_names import target_name
from headwise.metrics.roles import class_named
from headwise.report.formatting import with_interval
from headwise.results.result_folder import Row


def evidence(found: InterventionResults) -> list[tuple[str, str]]:
    return [(row["name"], _steering(found, row)) for row in found.table("steering_effects")]


def _steering(found: InterventionResults, row: Row) -> str:
    target = target_name(row["to"])
    if not row["articles"]:
        return f"It could not be steered: no article has a word of the class {target}."
    units = row.get("units", row["articles"])
    articles = f"{row['articles']} article{'s' * (row['articles'] > 1)}"
    articles += f" ({units} without copies)" * (units < row["articles"])
    sentences = [
        f"Steered onto {target} in {articles}, it moves their count in a summary by "
        f"{with_interval(row, 'delta_to', 2)}.",
        _against_controls(found, row, "delta_to"),
    ]
    if not isnan(row["swaps"]):  # without taggers there are no entities
        other = target_name(row["from"]) or ("names" if class_named(row["to"]) else "other kinds of name")
        sentences.append(f"They take the place of {other} {row['swaps']:.2f} times a summary.")
        sentences.append(_against_controls(found, row, "swaps"))
    return " ".join(filter(None, sentences))


def _against_controls(found: InterventionResults, row: Row, measure: str) -> str:
    """Nothing, where nothing rose, or where a folder of an earlier release has no such test."""
    if row[measure] <= 0 or f"{measure}_stands_out" not in row:
        return ""
    test = {name: row[f"{measure}_{name}"] for name in ("stands_out", "as_large", "q")}
    family = len(JUDGED) * len(found.tables["steering_effects"])
    return standing(row | test, family, found.run["settings"]["interventions"]["controls"], "control heads")
