"""A ranking as it is read back, from its own folder or from an audit's."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from headwise.jobs.ablate.sentences import NAMED, loss_notes, rounded_up, tallies
from headwise.jobs.ablate.tables import SPECIALISATION
from headwise.jobs.intervene.standing import MIN_ARTICLES, NO, UNDECIDED, YES
from headwise.report.formatting import duration, listed, signed, with_interval
from headwise.results.result_folder import Row
from headwise.statistics.effects import ENOUGH_FOR_RARE

LISTED = 10
_HOW = {"zero": "Without it", "uniform": "With uniform attention", "mean": "With its mean output"}
_CLAIMS = {
    YES: "The model relies on it.",
    NO: "The model does not rely on it alone.",
    UNDECIDED: "Whether the model relies on it cannot be told yet.",
}


@dataclass
class Ranking:
    table: pd.DataFrame  # ranking.csv
    facts: dict[str, Any]  # `ranking` in run.json

    @cached_property
    def heads(self) -> list[Row]:
        """Most needed first. Each is the row of its worst mode, with its `name`, its `reliance` and all its `modes`."""
        table = self.table.fillna({"role": ""}).assign(reliance=self.table["delta_nll"].fillna(self.table["estimate"]))
        heads = []
        for _, rows in table.groupby(["kind", "layer", "head"], sort=False):
            modes = rows.to_dict("records")
            worst = max(modes, key=lambda row: row["reliance"])
            name, unchecked = "{kind}.{layer}.{head}".format_map(worst), math.isnan(worst["delta_nll_low"])
            heads.append(worst | {"name": name, "unchecked": unchecked, "modes": modes})
        return sorted(heads, key=lambda head: -head["reliance"])

    def headline(self) -> str:
        return " ".join([*self.answer(), *self.notes()])

    def answer(self) -> list[str]:
        if self.table["exact_articles"].max() < MIN_ARTICLES:
            largest = listed(head["name"] for head in self.heads[:NAMED])
            return [
                f"No head has a verdict, which takes exact ablations on at least {MIN_ARTICLES} different articles.",
                f"By a rough estimate, the model needs {largest} most.",
            ]
        if len(self.with_verdict(UNDECIDED)) == len(self.heads):
            top = self.heads[0]
            return [
                f"All {len(self.heads)} heads are still undecided: more articles or more --minutes would tell more.",
                f"So far {top['name']} seems to matter most. {_move(top, top['name'] == self.facts['copy_head'])}",
            ]
        return list(tallies(self.heads, f"{len(self.heads)} heads"))

    def notes(self) -> list[str]:
        return [*self._method(), *self._next(), *loss_notes(self.facts)]

    def verdicts(self) -> list[Row]:
        """Of the heads at the top. Those that are relied on come first: a large but uncertain rise is often noise."""
        return [
            {key: head[key] for key in ("name", "role", "relies")} | {"claim": self.claim(head), "evidence": []}
            for head in sorted(self.heads, key=lambda head: head["relies"] != YES)[:LISTED]
        ]

    def claim(self, head: Row) -> str:
        """If the largest rise is not the one that gives the verdict, both are quoted."""
        grounds = [row for row in head["modes"] if row["matters"] == YES and head["matters"] != YES]
        copies = head["name"] == self.facts["copy_head"]
        moves = [_move(row, copies) for row in (*grounds[:1], head)]
        return " ".join([_CLAIMS[head["relies"]]] * (bool(grounds) or not head["unchecked"]) + moves)

    def with_verdict(self, answer: str) -> list[Row]:
        return [head for head in self.heads if head["relies"] == answer]

    def _method(self) -> Iterator[str]:
        facts, counts = self.facts, [max(row["exact_articles"] for row in head["modes"]) for head in self.heads]
        which = (
            f"the first {facts['articles']:,}" if facts["articles"] < facts["different"] else f"{facts['articles']:,}"
        )
        copies = ", leaving out copies" * (facts["different"] < facts["offered"])
        yield f"Every head was estimated from gradients on {which} article{'s' * (facts['articles'] != 1)}{copies}."
        if checked := [count for count in counts if count >= min(MIN_ARTICLES, max(counts)) and count]:
            span = " to ".join(map(str, sorted({min(checked), max(checked)})))
            yield f"Exact ablation checked {len(checked)} of the heads, on {span} of those articles."
        if unseen := counts.count(0):
            yield f"For {unseen} there is only the estimate, which can miss a head that matters."
        if glimpsed := [count for count in counts if 0 < count < min(MIN_ARTICLES, max(counts))]:
            yield f"{len(glimpsed)} were ablated on only {max(glimpsed)}, which can miss a head that matters."

    def _next(self) -> Iterator[str]:
        needed = [count for head in self.with_verdict(UNDECIDED) if not math.isnan(count := head["articles_needed"])]
        if needed and self.facts["seconds_to_settle_half"] is not None:
            half, most = map(rounded_up, np.quantile(needed, [0.5, 0.9], method="higher"))
            yield (
                f"Settling half of the undecided heads would take {half} articles in all, and roughly "
                f"{duration(self.facts['seconds_to_settle_half'])} of ablations. "
                f"Settling 90% would take {most} articles."
            )
        if self.table["exact_articles"].max() in range(MIN_ARTICLES, ENOUGH_FOR_RARE) and self.with_verdict(UNDECIDED):
            yield f"To show that the model can do without a head takes at least {ENOUGH_FOR_RARE} articles."


def _move(row: Row, copies: bool) -> str:
    how = _HOW[row["mode"]] + " (copying intact)" * (copies and row["mode"] != "uniform")
    if math.isnan(row["delta_nll_low"]):
        return (
            f"{how}, the loss per token moves by {signed(row['reliance'], 3)} nats, a rough figure without an interval."
        )
    return f"{how}, the loss per token moves by {with_interval(row, 'delta_nll', 3)} nats."


def with_specialisation(ranking: pd.DataFrame, heads: pd.DataFrame) -> pd.DataFrame:
    """`heads` is an audit's table. A sink is no role here, as in the other interventions."""
    measures = heads.filter(["kind", "layer", "head", "role", *SPECIALISATION]).replace({"role": {"sink": ""}})
    return ranking.drop(columns="role").merge(measures, how="left")[[*dict.fromkeys([*ranking, *measures])]]
