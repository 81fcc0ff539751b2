"""What steering showed of each head."""

import math
from collections.abc import Iterator

from headwise.jobs.intervention_report import Section, standing
from headwise.metrics.roles import class_named, target_name
from headwise.results.findings import Estimate, Finding
from headwise.results.result_folder import Row, Tables
from headwise.results.stored import Columns, with_intervals
from headwise.tagging.tagset import ENTITY_CLASSES

MEASURES = ("delta_to", "delta_from", "swaps")
JUDGED = ("delta_to", "swaps")  # These are tested against the control heads.
_MENTIONS = " ".join(f"{name}_before {name}_after" for name in ENTITY_CLASSES)
_PER_ARTICLE = Columns(
    "id kind role to from summary_before summary_after",
    f"layer head strength changed {' '.join(MEASURES)} {_MENTIONS}",
    "steered",
)


class SteerSection(Section):
    TITLE = "Steering"
    TABLES = {
        "steering": _PER_ARTICLE,
        "steering_controls": _PER_ARTICLE,
        "steering_effects": Columns(
            "kind role to from",
            f"layer head strength articles controls {with_intervals('changed')} changed_control "
            + " ".join(f"{name}_control {with_intervals(name, f'{name}_difference')}" for name in MEASURES),
        ),
    }
    PUBLISHED = ("steering_effects",)

    def check(self, tables: Tables) -> None:
        result, every = self.result, self.run["articles"]
        result.check_listed(tables, "steering", "steering_effects")
        effects, rows = tables["steering_effects"], tables["steering"]
        result.check_rows(tables, "steering_effects", len(self.examples("steering")), "examples.json")
        fewer = min(every, self.options.get("decoded_articles") or every)  # A study's stage steers only on these.
        articles = fewer if len(rows) == fewer * len(effects) and rows["id"].nunique() == fewer else every
        result.check_rows(tables, "steering", articles * len(effects), "steering_effects.csv")
        if most := int(effects["controls"].max()):
            result.check_listed(tables, "steering_controls")
            controls = len(tables["steering_controls"].drop_duplicates(["kind", "layer", "head", "to", "from"]))
            result.check_rows(tables, "steering_controls", articles * max(controls, most), "steering_effects.csv")

    def findings(self) -> Iterator[Finding]:
        effects = self.table("steering_effects")
        if steered := [row for row in effects if row["articles"]]:
            claim = "Steering a head onto a class of words moves their count in a summary as follows."
            yield Finding(claim, "answer", table=list(map(_shown, steered)))
        for row in effects:
            target = target_name(row["to"])
            if not row["articles"]:
                yield Finding(f"{row['name']} was not steered: no article has a word of the class {target}.", "answer")
            other = target_name(row["from"]) or ("names" if class_named(row["to"]) else "other kinds of name")
            rises = {"delta_to": f"raises the count of {target}", "swaps": f"puts {target} in the place of {other}"}
            for measure in (each for each in JUDGED if row[each] > 0):
                test = {name: row[f"{measure}_{name}"] for name in ("stands_out", "as_large", "q")}
                verdict = standing(row | test, len(JUDGED) * len(effects), "control heads")
                claim = f"In these articles, steering {row['name']} {rises[measure]}. {verdict}"
                yield Finding(claim, "answer", standing=test["stands_out"])
        if taggers := self.run["taggers"]:
            yield Finding(f"Parts of speech: {taggers['pos']}. Entities: {taggers['ner']}.", "caveat")

    def metrics(self) -> dict[str, float]:
        keys = ("delta_to", "swaps", "swaps_difference")
        return {f"{row['name']}/steering_{key}": row[key] for row in self.table("steering_effects") for key in keys}


def _shown(row: Row) -> Row:
    articles = f"{row['articles']}" + f" ({row['units']} without copies)" * (row["units"] < row["articles"])
    shown = {"Head": row["name"], "Onto": target_name(row["to"]), "Articles": articles}
    swaps = {} if math.isnan(row["swaps"]) else {"Swaps per summary": f"{row['swaps']:.2f}"}  # They need taggers.
    return shown | {"Count moves by": Estimate.of(row, "delta_to", "+.2f")} | swaps
