"""Whether the model relies on each head, role and set that was ablated."""

import math
import re
from collections.abc import Iterator

from headwise.effects.verdicts import MIN_ARTICLES, MIN_KL_ARTICLES, NO, UNDECIDED, YES, rarest_seen
from headwise.jobs.intervention_report import (
    LISTED,
    VERDICT_METRICS,
    Section,
    loss_caveats,
    reliance_figure,
    rises_table,
    roughly,
    rule_caveats,
    standing,
    tallies,
)
from headwise.metrics.rouge import ROUGE
from headwise.report.drawing import CaptionedFigure
from headwise.report.formatting import counted
from headwise.report.model_map import KL, LOSS
from headwise.results.findings import Estimate, Finding
from headwise.results.result_folder import ResultFolder, Row, Tables
from headwise.results.stored import Columns, with_intervals

# Each claim goes with whether the model relies on a head, and whether it relies on where the head attends.
_CLAIMS = {
    (YES, YES): "The model relies on it, and on where it attends.",
    (YES, NO): "The model relies on its output, but does not need its learned attention.",
    (YES, UNDECIDED): "The model relies on it. Whether it matters where it attends cannot be told.",
    (NO, NO): "The model does not rely on it alone.",
    (NO, UNDECIDED): "The model does not rely on its output alone.",
    (UNDECIDED, NO): "The model does not need its learned attention. Whether it needs its output cannot be told.",
    (UNDECIDED, UNDECIDED): "Whether the model relies on it cannot be told from these articles.",
}
_HOW = {"zero": "Without {}", "uniform": "With {} uniform", "mean": "With {} at the mean output"}
# These columns hold the mean of a role's random sets, and the least and the most that one of them does.
RANDOM_SETS = {
    "kl": ("random_kl", "random_kl_min", "random_kl_max"),
    "delta_nll": ("random_delta_nll", "random_min", "random_max"),
}
_LOSS = f"layer head articles {with_intervals('delta_nll')}"
_DECODED = (f"decoded_articles {with_intervals('changed')}", with_intervals(*(f"delta_{name}" for name in ROUGE)))


class AblateSection(Section):
    TITLE = "Ablation"
    TABLES = {
        "verdicts": Columns(
            "kind role relies relies_on_attention",
            f"layer head articles {with_intervals('delta_nll_zero', 'delta_nll_uniform')}",
            "pruned",
        ),
        "ablation": Columns("kind role mode", _LOSS, all_or_none=_DECODED),
        "ablation_articles": Columns("id kind mode summary", "layer head delta_nll"),
        "ablation_roles": Columns(
            "role mode",
            "heads random_sets articles random_delta_nll random_min random_max "
            + with_intervals("delta_nll", "difference"),
        ),
        "ablation_copy": Columns("kind role mode path", _LOSS, all_or_none=_DECODED),
        "ablation_sets": Columns("set mode members matters", f"heads articles kl {with_intervals('delta_nll')}"),
    }
    PUBLISHED = ("verdicts", "ablation_roles", "ablation_copy", "ablation_sets")
    OVERVIEW = {"reliance": "Specialisation against reliance, under the worst of a head's ablations."}

    def __init__(self, result: ResultFolder) -> None:
        super().__init__(result)
        self.by_loss = "min_kl" not in self.options  # Up to 0.4.0, the verdicts followed the rise in loss.
        self.measure = LOSS if self.by_loss else KL
        self.set_verdict, self.random_sets = "matters" if self.by_loss else "relies", RANDOM_SETS[self.measure.column]

    def check(self, tables: Tables) -> None:
        modes, result = len(self.options["modes"]), self.result
        per_head = {"verdicts": 1, "ablation": modes, "ablation_articles": modes * self.run["articles"]}
        if per_head.keys() & tables.keys():
            result.check_listed(tables, *per_head)
            heads = max(math.ceil(len(tables[name]) / rows) for name, rows in per_head.items())
            for name, rows in per_head.items():
                result.check_rows(tables, name, heads * rows, "the other tables")
        if "ablation_copy" in tables:
            result.check_rows(tables, "ablation_copy", 3, "its format")
        if "ablation_roles" in tables and (names := result.metrics()):
            rows = sum(name.startswith("role.") and "/delta_nll_" in name for name in names)
            result.check_rows(tables, "ablation_roles", rows, "metrics.json")

    def needs(self) -> list[Row]:
        columns, rows = [f"{self.measure.column}_{mode}" for mode in self.options["modes"]], self.table("verdicts")
        return [row | {"reliance": max(row[each] for each in columns), "by_loss": self.by_loss} for row in rows]

    def largest_rise(self, head: Row) -> str:
        """Name the column of the mode under which the loss rises most."""
        return max((f"delta_nll_{mode}" for mode in self.options["modes"]), key=head.__getitem__)

    def findings(self) -> Iterator[Finding]:
        if heads := self.needs():
            yield from self._verdicts(heads)
            yield self._head_table(heads)
            yield from self._changed_summaries()
        if paths := [row for row in self.table("ablation_copy") if row["mode"] == "uniform"]:
            both = " and of ".join(f"{self.measure.of(row)} in its {row['path']} alone" for row in paths)
            claim = f"{paths[0]['name']} is the copy head: uniform attention gives a {self.measure.name} of {both}."
            yield Finding(claim)
        if self.run.get("named_roles"):
            yield from map(self._role, self.table("ablation_roles"))
        if sets := self.table("ablation_sets"):
            rows = [
                {"Set": row["set"], "Heads": row["heads"], "Mode": row["mode"]}
                | {self.measure.heading: self.measure.of(row), "Relies": row[self.set_verdict]}
                for row in sets
            ]
            yield Finding("These heads were ablated together. The figures are in nats per token.", "answer", table=rows)
        yield from rule_caveats(self.by_loss)
        yield from loss_caveats(self.run)

    def _verdicts(self, heads: list[Row]) -> Iterator[Finding]:
        units, answers = self.run["units"], {row["relies"] for row in heads}
        if units < (fewest := MIN_ARTICLES if self.by_loss else MIN_KL_ARTICLES):
            articles = counted(units, "different article" if units < self.run["articles"] else "article")
            yield Finding(f"With {articles}, fewer than {fewest}, no head is given a verdict.", "answer")
            return
        if len(heads) == 1:
            (row,) = heads
            claim = "It is pruned." if row["pruned"] else _CLAIMS[row["relies"], row["relies_on_attention"]]
            more = f" It would take {needed} articles." if (needed := roughly(row["articles_needed"])) else ""
            yield Finding(f"{row['name']}: {claim}{more}", "answer", [row["name"]], standing=row["relies"])
        elif len(heads) == sum(kind["layers"] * kind["heads"] for kind in self.run["kinds"]):
            yield from tallies(heads, f"all {len(heads)} heads")
        else:
            yield from tallies(heads, f"the {len(heads)} heads that were ablated")
        if NO in answers:
            rare = rarest_seen(units)
            yield Finding(f"An effect in fewer than {rare:.0%} of articles may be underrated.", "answer")

    def _head_table(self, heads: list[Row]) -> Finding:
        """List every chosen head, and then those that are relied on, those with a role, and the largest effects."""
        chosen = set(self.run.get("chosen", ()))
        ranked = sorted(heads, key=lambda row: (row["relies"] != YES, not row["role"], -row["reliance"]))
        others = [row["name"] for row in ranked if row["name"] not in chosen][: max(0, LISTED - len(chosen))]
        shown = sorted((row for row in heads if row["name"] in {*chosen, *others}), key=lambda row: -row["reliance"])
        return rises_table(shown, len(heads), self.run["copy_head"], self._cells)

    def _cells(self, head: Row) -> Row:
        return {mode.capitalize(): self.measure.of(head, f"_{mode}") for mode in self.options["modes"]} | {
            "Relies": "pruned" if head["pruned"] else head["relies"],
            "On its attention": head["relies_on_attention"],
            **({"For the worse": head["matters"]} if head.get("matters") else {}),
            "Articles to tell": roughly(head["articles_needed"]),
        }

    def _changed_summaries(self) -> Iterator[Finding]:
        if decoded := [row for row in self.table("ablation") if not math.isnan(row.get("changed", math.nan))]:
            rows = [
                {"Head": row["name"], "Mode": row["mode"], "Changed": f"{row['changed']:.0%}"}
                | ({"ROUGE-1 moves by": Estimate.of(row, "delta_rouge1", "+.1f")} if "delta_rouge1" in row else {})
                for row in decoded
            ]
            summaries = f"{decoded[0]['decoded_articles']:.0f} summaries"
            yield Finding(f"Ablating a chosen head changes this share of {summaries}.", table=rows)

    def _role(self, row: Row) -> Finding:
        how = _HOW[row["mode"]].format("its one head" if row["heads"] == 1 else f"its {row['heads']} heads")
        sentences = [f"{row['role']}: {how}, the {self.measure.name} is {self.measure.of(row)} nats per token."]
        if count := row["random_sets"]:
            average, least, most = (self.measure.shown(row[name]) for name in self.random_sets)
            sentences.append(f"Random sets from the same {row['alike']}s give {average}, from {least} to {most}.")
        sentences.append(standing(row | {"controls": count}, len(self.table("ablation_roles")), "random sets"))
        return Finding(" ".join(sentences), "answer", standing=row["stands_out"])

    def figures(self) -> Iterator[CaptionedFigure]:
        if heads := self.needs():
            caption = f"The {self.measure.name} under the worst of a head's ablations. Dashed: the least that counts."
            threshold = self.options[f"min_{self.measure.column}"]
            yield CaptionedFigure("reliance", caption, reliance_figure(heads, threshold))

    def metrics(self) -> dict[str, float]:
        metrics: dict[str, float] = {}
        if heads := self.needs():
            for answer, name in VERDICT_METRICS.items():
                metrics[f"{name}_heads"] = sum(row["relies"] == answer for row in heads)
                if self.run["audit_articles"]:  # Only an audit says which heads are specialised.
                    metrics[f"{name}_specialised_heads"] = sum(row["relies"] == answer for row in heads if row["role"])
            metrics |= {f"max_{key}": max(row[key] for row in self.table("ablation")) for key in ("kl", "delta_nll")}
        for row in self.table("ablation"):
            keys = [key for key in ("delta_nll", "kl", "delta_rouge1", "changed") if key in row]
            metrics |= {f"{row['name']}/{key}_{row['mode']}": row[key] for key in keys}
        for row in self.table("ablation_roles"):
            name = _metric_name(row["role"].replace(":", ".", 1))
            effects = ("kl", "random_kl", "delta_nll", "random_delta_nll")
            metrics |= {f"role.{name}/{key}_{row['mode']}": row[key] for key in effects}
        for row in self.table("ablation_sets"):
            metrics |= {f"set.{_metric_name(row['set'])}/{key}_{row['mode']}": row[key] for key in ("delta_nll", "kl")}
        return metrics


def _metric_name(name: str) -> str:
    """A role may name any token and a set may have any name, but MLflow takes few signs."""
    return re.sub(r"[^\w.]", lambda sign: f"-{ord(sign[0]):x}-", name)
