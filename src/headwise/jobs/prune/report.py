"""What a pruning costs, and what it does and does not save."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pandas as pd
from jinja2.filters import do_filesizeformat as size
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from headwise.jobs.intervention_report import LISTED, Section, loss_caveats
from headwise.metrics.roles import role_name
from headwise.metrics.rouge import ROUGE
from headwise.report.drawing import COLOURS, CaptionedFigure
from headwise.report.formatting import counted, percent, signed
from headwise.report.model_map import KL
from headwise.results.findings import Estimate, Finding
from headwise.results.result_folder import Row, Tables
from headwise.results.stored import Columns, Facts, with_intervals

NEED = "need"  # This names the order that was chosen.
EQUAL = "equal budget"  # In this control, every key/value group drops the same share of the prompt.
CHECKPOINT = "model"  # The pruned model is saved in this subfolder.
_LINES: dict[str, tuple[str, dict[str, Any]]] = {
    NEED: ("least needed first", {"color": COLOURS[0], "zorder": 3}),
    EQUAL: ("an equal budget for all", {"color": COLOURS[1]}),
}


class _Pruning(Facts):
    choosing_ids: list[str]


class _PruningFacts(Facts):
    pruning: _Pruning


_CURVE = Columns(
    "order",
    f"articles decoded_articles nll {with_intervals('delta_nll')}",
    all_or_none=(
        " ".join(f"{name} {with_intervals(f'delta_{name}')}" for name in ROUGE),
        with_intervals("kl"),
        "heads_removed share_removed",
        "groups_removed cache_bytes",
    ),
)


class PruneSection(Section):
    TITLE = "Pruning"
    TABLES = {"pruned": Columns("kind role", "layer head round estimate kl need"), "curve": _CURVE}
    THINGS, AXIS = "heads", "share of heads removed"
    PUBLISHED = ("pruned", "curve")
    OVERVIEW = {"pruning": "What removing heads costs."}

    @classmethod
    def is_in(cls, run: Row) -> bool:
        return super().is_in(run) and ("cache" in run.get("pruning", ())) == (cls is CacheSection)

    def check(self, tables: Tables) -> None:
        super().check(tables)
        _PruningFacts.check(self.run, self.result.folder / "run.json")

    def _last_points(self) -> list[Row]:
        """Give the last row of each order: first the chosen one's, and then the controls'."""
        return list({row["order"]: row for row in self.table("curve")}.values())

    def _along(self, curve: pd.DataFrame) -> pd.Series:
        """Give each point's place on the figure's axis."""
        return curve["share_removed"]

    def _split(self) -> str:
        choosing, tested = len(self.run["pruning"]["choosing_ids"]), self.table("curve")[0]["articles"]
        return f"chosen on {choosing} of the articles and tested on the other {tested}"

    def findings(self) -> Iterator[Finding]:
        yield from (Finding(claim, "answer") for claim in (self._removed(), *self._effects()))
        share = percent(self.run["pruning"]["zeroed_weights"] / self.run["model"]["parameters"])
        yield Finding(
            f"model/ has the checkpoint with those heads' output weights set to 0, {share} of all weights. It shows "
            "what the model does without them. It is no smaller and no faster: the heads are still stored and "
            "computed.",
            "answer",
        )
        yield from loss_caveats(self.run)

    def _removed(self) -> str:
        before, own = self.table("curve")[0]["heads_removed"], self._last_points()[0]
        heads = sum(kind["layers"] * kind["heads"] for kind in self.run["kinds"])
        total = f"{own['heads_removed']} of {heads} heads ({percent(own['share_removed'])})"
        if not before:
            return f"Removed {total}, {self._split()}."
        return (
            f"Removed {own['heads_removed'] - before} more of the heads, {self._split()}. With the {before} of an "
            f"earlier pruning, {total} are gone. Changes are from the model as it was given."
        )

    def _effects(self) -> Iterator[str]:
        given, (own, *controls) = self.table("curve")[0], self._last_points()

        def beside(column: str, shown: Callable[[float], str]) -> str:
            measured = sorted((row[column], row["order"]) for row in controls if not math.isnan(row[column]))
            random = [value for value, order in measured if order != EQUAL]
            span = " to ".join(dict.fromkeys(map(shown, (random[0], random[-1]))))
            equal = "".join(
                f", and an equal budget for all {shown(value)}" for value, order in measured if order == EQUAL
            )
            return f"As many random {self.THINGS} gave {span} ({counted(len(random), 'order')}){equal}."

        if (empty := own["empty_summaries"]) == (decoded := own["decoded_articles"]) > 0:
            yield f"The pruned model no longer summarizes: all {empty:.0f} of its summaries are empty. Raise --keep."
            return
        if empty > 0:
            yield (
                f"The pruned model writes an empty summary for {empty:.0f} of {decoded} articles, "
                f"against {given['empty_summaries']:.0f} before."
            )
        if "kl" in own:
            yield f"The predictions move by a KL divergence of {KL.of(own)} nats per token. {beside('kl', KL.shown)}"
        for name, label, unit, digits in (("nll", "The loss per token", "nats", 3), ("rouge1", "ROUGE-1", "points", 1)):
            if name in own:
                fewer = f", on {decoded} of them" * (name != "nll" and decoded < own["articles"])
                change = Estimate.of(own, f"delta_{name}", f"+.{digits}f")
                others = beside(f"delta_{name}", partial(signed, digits=digits))
                yield f"{label} moves from {given[name]:.{digits}f} by {change} {unit}{fewer}. {others}"
        if "rouge1" not in own:
            yield "ROUGE was not measured, and the loss alone does not show that the summaries are as good."
        elif own["delta_nll"] < 0:
            yield "A lower loss does not mean better summaries: go by ROUGE, and read some."

    def metrics(self) -> dict[str, float]:
        own, changes = self._last_points()[0], (f"delta_{name}" for name in ("nll", *ROUGE))
        names = "heads_removed", "groups_removed", "cache_bytes", "kl", *changes
        return {f"pruned/{name}": own[name] for name in names if name in own}

    def figures(self) -> Iterator[CaptionedFigure]:
        curve = self.result.tables["curve"]
        labels = {"kl": "KL divergence (nats per token)", "nll": "loss (nats per token)", "rouge1": "ROUGE-1"}
        measures, whole = [name for name in labels if name in curve], curve.iloc[:1]
        figure = Figure((3.6 * len(measures), 3.2), layout="constrained")
        for axes, name in zip(figure.subplots(1, len(measures), squeeze=False)[0], measures, strict=True):
            keys = {}
            for order, points in curve.iloc[1:].groupby("order", sort=False):
                points = pd.concat([whole, points]).dropna(subset=name)
                label, style = _LINES.get(order, ("random orders", {"color": "grey", "linewidth": 1}))
                (keys[label],) = axes.plot(self._along(points), points[name], "o-", ms=4, **style)
                if order == NEED:
                    change = name if name == "kl" else f"delta_{name}"
                    ends = (whole[name].item() + points[f"{change}_{end}"] for end in ("low", "high"))
                    axes.fill_between(self._along(points), *ends, color=COLOURS[0], alpha=0.15, linewidth=0)
            axes.set(xlabel=self.AXIS, ylabel=labels[name])
            axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
        if len(curve) > 1:
            figure.legend(keys.values(), keys, loc="outside upper center", ncols=3, frameon=False)
            caption = (
                f"{self.OVERVIEW['pruning']} It is measured on other articles than those that chose the {self.THINGS}. "
                "The band is the 95% interval of the change from the model as it was given. Too few articles give none."
            )
            yield CaptionedFigure("pruning", caption, figure)


class CacheSection(PruneSection):
    TABLES = {"groups": Columns("members role", "layer kv_group kl_estimate rank", "keeps_article"), "curve": _CURVE}
    THINGS, AXIS = "groups", "bytes of the cache, against the whole one's"
    PUBLISHED = ("groups", "curve")
    OVERVIEW = {"pruning": "What shrinking the cache costs."}

    def _along(self, curve: pd.DataFrame) -> pd.Series:
        return curve["cache_bytes"] / curve["cache_bytes"].iloc[0]

    def findings(self) -> Iterator[Finding]:
        given, own, groups = self.table("curve")[0], self._last_points()[0], self.table("groups")
        if not own["groups_removed"]:
            yield Finding(
                f"All {len(groups)} key/value groups keep the article, so the plan changes nothing.", "answer"
            )
            return
        held, whole = (row["cache_bytes"] for row in (own, given))
        saving = (
            f"{own['groups_removed']} of {len(groups)} key/value groups drop the article, {self._split()}. At a "
            f"summary's end the cache holds {size(held)} instead of {size(whole)}, which is {percent(held / whole)}."
        )
        use = "To write with it, give cache.json to `headwise summarize --cache` or to `headwise.pruned_cache`."
        yield from (Finding(claim, "answer") for claim in (saving, *self._effects(), use))
        if rows := self._by_role():
            yield Finding("This many groups have a head with each role.", table=rows)
        yield from loss_caveats(self.run)

    def _by_role(self) -> list[Row]:
        groups = self.result.tables["groups"]
        held = groups.assign(role=groups["role"].fillna("").str.split()).explode("role").dropna(subset="role")
        counts = held.groupby("role")["keeps_article"].agg(["size", "sum"]).sort_values("size", ascending=False)
        return [
            {"Role": role_name(role), "Keep the article": kept, "Drop it": size - kept}
            for role, size, kept in counts.head(LISTED).itertuples()
        ]
