"""Steering's tables: their columns, how they must fit together, and their numbers for MLflow."""

from headwise.jobs.intervene.folder import InterventionResults
from headwise.results.columns import Columns, with_intervals
from headwise.results.result_folder import Tables
from headwise.tagging.tagset import ENTITY_CLASSES

MEASURES = ("delta_to", "delta_from", "swaps")
JUDGED = ("delta_to", "swaps")  # those that are tested against the control heads
_MENTIONS = " ".join(f"{name}_before {name}_after" for name in ENTITY_CLASSES)
_PER_ARTICLE = Columns(
    "id kind role to from summary_before summary_after",
    f"layer head strength changed {' '.join(MEASURES)} {_MENTIONS}",
    "steered",
)
COLUMNS = {
    "steering": _PER_ARTICLE,
    "steering_controls": _PER_ARTICLE,
    "steering_effects": Columns(
        "kind role to from",
        f"layer head strength articles controls {with_intervals('changed')} changed_control "
        + " ".join(f"{name}_control {with_intervals(name, f'{name}_difference')}" for name in MEASURES),
    ),
}


def check_tables(found: InterventionResults, tables: Tables) -> None:
    found.check_listed(tables, "steering", "steering_effects")
    effects, rows = tables["steering_effects"], tables["steering"]
    found.check_rows(tables, "steering_effects", len(found.examples.get("steering", ())), "examples.json")
    # A stage steers on the first `decoded_articles`, and the command on all.
    every = found.run["articles"]
    first = min(every, found.run["settings"]["interventions"]["decoded_articles"] or every)
    articles = first if len(rows) == first * len(effects) and rows["id"].nunique() == first else every
    found.check_rows(tables, "steering", articles * len(effects), "steering_effects.csv")
    if most := int(effects["controls"].max()):
        found.check_listed(tables, "steering_controls")
        controls = len(tables["steering_controls"].drop_duplicates(["kind", "layer", "head", "to", "from"]))
        found.check_rows(tables, "steering_controls", articles * max(controls, most), "steering_effects.csv")


def table_metrics(found: InterventionResults) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for row in found.table("steering_effects"):
        metrics |= {f"{row['name']}/steering_{key}": row[key] for key in ("delta_to", "swaps", "swaps_difference")}
    return metrics
