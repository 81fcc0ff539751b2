"""A ranking as it is read back, from its own folder or from an audit's."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from headwise.effects.verdicts import MARGIN, MIN_KL_ARTICLES, NO, UNDECIDED, YES, rarest_seen
from headwise.jobs.intervention_report import (
    LISTED,
    NAMED,
    VERDICT_METRICS,
    Section,
    loss_caveats,
    reliance_figure,
    rises_table,
    rule_caveats,
    tallies,
)
from headwise.metrics.roles import role_name
from headwise.report.drawing import COLOURS, CaptionedFigure
from headwise.report.formatting import counted, listed, percent
from headwise.report.model_map import KL, LOSS, Measure
from headwise.results.findings import Finding
from headwise.results.result_folder import Row, Tables
from headwise.results.stored import Columns, Facts, with_intervals

TOP = 20  # So many heads are plotted.
COLUMNS = {
    "ranking": Columns(
        "kind role mode matters relies",
        f"layer head estimate {with_intervals('delta_nll')} kl articles exact_articles articles_needed",
        all_or_none=("kl_estimate kl_low kl_high group_size",),
    ),
    "ranking_articles": Columns("id kind mode", "layer head estimate delta_nll kl"),
    "ranking_sets": Columns("set mode members relies", f"heads kl_estimate {with_intervals('kl')} exact_articles"),
}
_HOW = {"zero": "Without it", "uniform": "With uniform attention", "mean": "With its mean output"}
_MODES = {"zero": "gives no output", "uniform": "attends uniformly", "mean": "gives its mean output"}
_CLAIMS = {
    YES: "The model relies on it.",
    NO: "The model does not rely on it alone.",
    UNDECIDED: "Whether the model relies on it cannot be told.",
}


class _Ranked(Facts):
    heads: int
    articles: int
    offered: int
    different: int
    modes: list[str]
    min_delta_nll: float
    loss_of: str
    copy_head: str | None


class RankingFacts(Facts):
    ranking: _Ranked


@dataclass
class Ranking:
    """`table` is ranking.csv, `sets` has any rows of ranking_sets.csv, and `facts` are under `ranking` in run.json."""

    table: pd.DataFrame
    facts: dict[str, Any]
    sets: Sequence[Row] = ()

    @property
    def by_loss(self) -> bool:
        """Up to 0.4.0, the verdicts followed the rise in loss."""
        return "min_kl" not in self.facts

    @property
    def measure(self) -> Measure:
        return LOSS if self.by_loss else KL

    @property
    def threshold(self) -> float:
        return float(self.facts[f"min_{self.measure.column}"])

    @property
    def ablated(self) -> str:
        """Say what was done to a head to judge it, as in "when a head gives no output"."""
        return " or ".join(_MODES[mode] for mode in self.facts.get("checked_modes", self.facts["modes"]))

    @cached_property
    def heads(self) -> list[Row]:
        """The most needed come first. Each is its worst mode's row, with its `name`, `reliance` and all its `modes`.

        A row that has only an estimate is `unchecked`, and is a head's worst only if none of the others is checked.
        """
        table, column, by_head = self.table.fillna({"role": "", "matters": ""}), self.measure.column, defaultdict(list)
        table["reliance"] = table[column].fillna(table["estimate" if self.by_loss else "kl_estimate"])
        for row in table.assign(unchecked=table[f"{column}_low"].isna(), by_loss=self.by_loss).to_dict("records"):
            by_head["{kind}.{layer}.{head}".format_map(row)].append(row)
        heads = [
            max(modes, key=lambda row: (not row["unchecked"], row["reliance"])) | {"name": name, "modes": modes}
            for name, modes in by_head.items()
        ]
        return sorted(heads, key=lambda head: -head["reliance"])

    def with_verdict(self, answer: str) -> list[Row]:
        return [head for head in self.heads if head["relies"] == answer]

    def shown(self, row: Row) -> object:
        return f"≈ {self.measure.shown(row['reliance'])}" if row["unchecked"] else self.measure.of(row)

    def claim(self, head: Row) -> str:
        """Give a head's verdict, and the figure that it rests on."""
        copies = head["name"] == self.facts["copy_head"] and head["mode"] != "uniform"
        figure = f"{_HOW[head['mode']]}{' (copying intact)' * copies}, the {self.measure.name} is {self.shown(head)}"
        worse = " The change is for the worse." * (head["matters"] == YES)
        return f"{_CLAIMS[head['relies']]} {figure} nats per token.{worse}"

    def findings(self) -> Iterator[Finding]:
        on = self.facts.get("on")
        purpose = f"For the summaries' words of the class “{on['class']}”" if on else ""
        if len(self.with_verdict(UNDECIDED)) == len(self.heads):
            largest = [head["name"] for head in self.heads[:NAMED]]
            yield Finding(f"No head has a verdict{self._why_none()}.", "answer", standing=UNDECIDED)
            words = f" for the words of the class “{on['class']}”" if on else ""
            yield Finding(f"By a rough estimate, the model needs {listed(largest)} most{words}.", "answer", largest)
        else:
            yield from tallies(self.heads, f"{len(self.heads)} heads", purpose)
        yield from self._together()
        if not self.by_loss:
            yield Finding(self._concentration())
        # Those that are relied on come first, since a large but uncertain figure is often noise.
        shown = sorted(self.heads, key=lambda head: head["relies"] != YES)[:LISTED]
        yield rises_table(shown, len(self.heads), self.facts["copy_head"], self._cells)
        yield from self._other_modes()
        yield from self._by_role()
        yield Finding(" ".join(self._method()), "caveat")
        yield from rule_caveats(self.by_loss)
        yield from loss_caveats(self.facts)

    def _why_none(self) -> str:
        if self.facts["articles"] < MIN_KL_ARTICLES:
            return f", which takes at least {MIN_KL_ARTICLES} different articles"
        if self.facts["exact"] == 0:
            return ", which takes exact ablations"
        if self.facts.get("checked_modes") == ["uniform"]:
            return ": a head with uniform attention still has an output, so a “no” takes another --mode too"
        return ": that takes more --minutes or more articles"

    def _cells(self, head: Row) -> Row:
        cells = {row["mode"].capitalize(): self.shown(row) for row in head["modes"]} | {"Relies": head["relies"]}
        return cells | ({"For the worse": head["matters"]} if head["matters"] and not self.by_loss else {})

    def _concentration(self) -> str:
        shares = np.cumsum([head["reliance"] for head in self.heads])
        half, most = (int(np.searchsorted(shares, share * shares[-1])) + 1 for share in (0.5, 0.9))
        return (
            f"Of the sum of the single heads' KL divergences, half comes from {counted(half, 'head')} "
            f"({percent(half / len(shares))} of all), and nine tenths from {most}."
        )

    def _together(self) -> Iterator[Finding]:
        layers = sorted((row for row in self.sets if " " not in row["set"]), key=lambda row: -row["kl"])
        if not layers:
            return
        needed = [row["set"] for row in layers if row["relies"] == YES]
        claim = f"With all of a layer's heads ablated at once, it relies on {len(needed)} of the {len(layers)} layers"
        claim += f", most on {listed(needed[:NAMED])}." if needed else "."
        rows = [
            {"Ablated together": row["set"], "Heads": row["heads"], KL.heading: KL.of(row), "Relies": row["relies"]}
            for row in (*layers[:LISTED], *(row for row in self.sets if " " in row["set"]))
        ]
        yield Finding(claim, "answer", table=rows)

    def _other_modes(self) -> Iterator[Finding]:
        """A `no` holds for the modes that were checked, and another may move the predictions further."""
        rows = (row for head in self.with_verdict(NO) for row in head["modes"] if row["unchecked"])
        counts = Counter(row["mode"] for row in rows if row["reliance"] >= MARGIN * self.threshold)
        for mode, count in counts.items():
            yield Finding(
                f"For {count:,} of the heads that it does not rely on, the estimate is well above the threshold when "
                f"the head {_MODES[mode]}. --mode {mode} checks that."
            )

    def _by_role(self) -> Iterator[Finding]:
        holders = defaultdict[str, list[Row]](list)
        for head in self.heads:
            for role in head["role"].split():
                holders[role_name(role)].append(head)
        if not holders:
            return
        groups = sorted(holders.items(), key=lambda pair: -len(pair[1]))
        rows = [
            {"Role": role, "Heads": len(own), "Relied on": relied_on(own)}
            | {f"Median {self.measure.name}": self.measure.shown(float(np.median([each["reliance"] for each in own])))}
            for role, own in (*groups, ("no role", [head for head in self.heads if not head["role"]]))
            if own
        ]
        yield Finding("Reliance goes with the roles as follows. The figures are of single heads.", table=rows)

    def _method(self) -> Iterator[str]:
        facts, on = self.facts, self.facts.get("on")
        part = "a random sample of " if facts.get("sampled") else "the first "
        which = part * (facts["articles"] < facts["different"]) + counted(facts["articles"], "article")
        which += f" whose summaries have {counted(on['words'], 'word')} of “{on['class']}”" if on else ""
        copies = ", leaving out copies" * (facts["different"] < facts["offered"])
        yield f"Every head was estimated from gradients on {which}{copies}."
        alone = sum(any(row["exact_articles"] for row in head["modes"]) for head in self.heads)
        grouped = sum(head.get("group_size", 0) > 1 for head in self.heads)
        if alone or grouped:
            how = f"{alone} of them alone" + f" and {grouped} in groups" * bool(grouped)
            yield f"Exact ablation, in which a head {self.ablated}, checked {how}."
        if unseen := len(self.heads) - alone - grouped:
            yield f"For {unseen} there is only the estimate, which can miss a head that matters."
        if self.with_verdict(NO) and not self.by_loss:
            rare = rarest_seen(facts["articles"])
            yield f"An effect in fewer than {rare:.0%} of articles may be underrated."
        if facts.get("out_of_time"):
            yield "--minutes ended the run early, so another machine may give other figures."

    def figures(self) -> Iterator[CaptionedFigure]:
        faint = " A faint one has only a rough estimate." * any(head["unchecked"] for head in self.heads)
        caption = f"Each dot is a head, at its {self.measure.name} when ablated.{faint} Dashed: the least that counts."
        yield CaptionedFigure("specialisation", caption, reliance_figure(self.heads, self.threshold))
        caption = (
            "The heads that the model needs most, with 95% intervals. Of many heads, those at the top tend to be "
            "overestimated."
        )
        yield CaptionedFigure("most-needed", caption, _most_needed(self.heads[:TOP], self.measure, self.threshold))

    def metrics(self) -> dict[str, float]:
        """Give each head's figures in each mode, as MLflow names them."""
        keys = [key for key in ("kl_estimate", "kl", "estimate", "delta_nll") if key in self.table]
        rows = ((head["name"], row) for head in self.heads for row in head["modes"])
        return {f"{name}/{key}_{row['mode']}": row[key] for name, row in rows for key in keys}


def relied_on(heads: Sequence[Row]) -> str:
    """Count the heads that the model relies on. A count never stands alone for heads that were not decided."""
    verdicts = [head["relies"] for head in heads]
    if (unknown := verdicts.count(UNDECIDED)) == len(heads):
        return UNDECIDED
    return f"{verdicts.count(YES)}" + f" ({unknown} undecided)" * bool(unknown)


class RankSection(Section):
    TITLE = "Ranking"
    TABLES, PUBLISHED = COLUMNS, ("ranking", "ranking_sets")
    OVERVIEW = {"specialisation": "Specialisation against reliance.", "most-needed": "The heads that are needed most."}

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking(self.result.tables["ranking"], self.run["ranking"], self.table("ranking_sets"))

    def check(self, tables: Tables) -> None:
        self.result.check_listed(tables, "ranking", "ranking_articles")
        RankingFacts.check(self.run, self.result.folder / "run.json")

    def needs(self) -> list[Row]:
        return self.ranking.heads

    def findings(self) -> Iterator[Finding]:
        return self.ranking.findings()

    def figures(self) -> Iterator[CaptionedFigure]:
        return self.ranking.figures()

    def metrics(self) -> dict[str, float]:
        counts = {f"{name}_heads": len(self.ranking.with_verdict(answer)) for answer, name in VERDICT_METRICS.items()}
        return counts | {"max_kl": self.ranking.table["kl"].max()} | self.ranking.metrics()


def _most_needed(heads: Sequence[Row], measure: Measure, threshold: float) -> Figure:
    figure = Figure((10, 1.2 + 0.2 * len(heads)), layout="constrained")
    axes, places, rough = figure.subplots(), range(len(heads)), "kl_estimate" if measure is KL else "estimate"
    value, low, high = ([head[measure.column + end] for head in heads] for end in ("", "_low", "_high"))
    axes.hlines(places, low, high, color=COLOURS[0], linewidth=1)
    if not np.isnan(value).all():
        axes.plot(value, places, "o", color=COLOURS[0], ms=5, label="checked by exact ablation")
    axes.plot([head[rough] for head in heads], places, "x", color=COLOURS[1], ms=5, label="from gradients alone")
    axes.axvline(threshold, color="grey", linestyle="--", linewidth=1)
    axes.axvline(0, color="grey", linewidth=0.5)
    axes.set_xscale("symlog", linthresh=0.1)
    axes.xaxis.set_major_formatter("{x:g}")
    if np.nanmax([*high, *(head[rough] for head in heads)]) < 0.2:  # The axis is linear here, and needs more ticks.
        axes.set_xscale("linear")
    axes.set_yticks(places, [f"{head['name']} ({head['mode']})" for head in heads])
    axes.set(xlabel=f"{measure.name} (nats per token)", ylim=(len(heads) - 0.5, -0.5))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure
