"""How far each head's attention could move while the summary stayed the same."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from headwise.heads.head import Head
from headwise.jobs.intervention_report import Section
from headwise.report.drawing import COLOURS, CaptionedFigure
from headwise.results.findings import Estimate, Finding
from headwise.results.result_folder import Row, Tables
from headwise.results.stored import Columns, damaged
from headwise.statistics.effects import share_effect, skewed_effect

LONGEST_LABEL = 14
_BASELINES = {"uniform": "s", "permuted": "^", "learned": None}  # Each has its marker in the plot, or is left out.
_NUMBERS = "layer head epsilon steps max_change jsd searches"
_ATTACK = [*Head._fields, "group", "adversary", "epsilon"]  # Rows that agree in these differ only in their article.


class AttackSection(Section):
    TITLE = "Attack"
    TABLES = {
        "attack": Columns("id kind role group summary_before summary_after", _NUMBERS, "same_summary"),
        "attack_curve": Columns("id kind role group adversary", _NUMBERS, "same_summary"),
    }

    def check(self, tables: Tables) -> None:
        super().check(tables)
        attack, curve, result = tables["attack"], tables["attack_curve"], self.result
        tries = len({self.options["epsilon"], *self.options["curve"]}) + len(_BASELINES)
        result.check_rows(tables, "attack", max(len(attack), math.ceil(len(curve) / tries)), "attack_curve.csv")
        result.check_rows(tables, "attack_curve", len(attack) * tries, "attack.csv")
        main, keys = curve[curve["epsilon"] == self.options["epsilon"]], ["id", *Head._fields, "group"]
        if main[keys].to_numpy().tolist() != attack[keys].to_numpy().tolist():  # attack.npz counts on the order.
            raise damaged(f"{result.folder / 'attack.csv'} or attack_curve.csv", "their rows are in different orders")

    @cached_property
    def means(self) -> list[Row]:
        """Each head's means and counts over the articles, for every ε and for the baselines."""
        curve = _counted_once(self.result.tables["attack_curve"])
        curve = curve.assign(first_try=curve["survived"] & (curve["searches"] == 1))
        means = {"jsd": "mean", "jsd_unchanged": "mean", "max_change": "median", "id": "size"}
        means |= {"same_summary": "sum", "survived": "sum", "first_try": "sum"}
        means |= {"article_mass": "mean"} if "article_mass" in curve else {}
        table = curve.groupby(_ATTACK, dropna=False, sort=False).agg(means).rename(columns={"id": "articles"})
        return [
            row | {"name": "{kind}.{layer}.{head}".format_map(row)} for row in table.reset_index().to_dict("records")
        ]

    def _main_attacks(self) -> list[Row]:
        """Give those at the ε that was asked for, and not at the further ones of the plot."""
        return [row for row in self.means if row["epsilon"] == self.options["epsilon"]]

    def findings(self) -> Iterator[Finding]:
        attacks = self._main_attacks()
        rows = [
            {"Head": row["name"], "Survive": f"{row['survived']} of {row['articles']}"}
            | {"Divergence in those": Estimate(row["jsd_unchanged"], style=".2f"), "In all": f"{row['jsd']:.2f}"}
            | ({"Attention on the article": f"{row['article_mass']:.0%}"} if "article_mass" in row else {})
            for row in attacks
        ]
        who = "All these heads' attention at once" if " " in attacks[0]["group"] else "A head's attention"
        claim = (
            f"{who}{', on the article alone,' * ('article_mass' in attacks[0])} was moved within "
            f"ε = {self.options['epsilon']:g}. The table counts the summaries that survive that, and gives the mean "
            "divergence from the learned attention, on a scale from 0 to 0.69 nats."
        )
        yield Finding(claim, "answer", table=rows)
        for row in attacks:
            if unmoved := row["same_summary"] - row["survived"]:
                claim = f"For {row['name']}, {unmoved} more stayed the same, but only with the learned attention"
                yield Finding(f"{claim} at some steps.", "answer")

    def metrics(self) -> dict[str, float]:
        metrics, names = dict[str, float](), ("jsd", "jsd_unchanged", "same_summary", "survived")
        for row in self._main_attacks():
            shares = {share: row[share] / row["articles"] for share in ("same_summary", "survived")}
            metrics |= {f"{row['name']}/attack_{key}": (row | shares)[key] for key in names}
        attacks = _counted_once(self.result.tables["attack"].assign(adversary="optimised"))
        return metrics | {f"attack_{key}": float(attacks[key].mean()) for key in names}

    def published(self) -> Tables:
        return {"attacks": attack_effects(self.result.tables["attack_curve"])}

    def figures(self) -> Iterator[CaptionedFigure]:
        caption = (
            "How far attention can move while the top probabilities stay within ε (left), and how often the "
            "search then finds the same summary (right). A baseline stands at the median change that it causes."
        )
        yield CaptionedFigure("divergence", caption, _divergence(self.means))
        for example in self.examples("attack"):
            caption = (
                f"{example['head']} on article {example['id']}, whose divergence is the median. Rows are the "
                "summary's words, and columns the article's most attended words in either map."
            )
            yield CaptionedFigure(f"attack-{example['head']}", caption, _heat_maps(example))


def _counted_once(curve: pd.DataFrame) -> pd.DataFrame:
    """Keep one row for each article, so that its copies do not count twice. Add the `jsd` where a summary survived."""
    curve = curve.drop_duplicates(["unit", *_ATTACK])
    return curve.assign(jsd_unchanged=curve["jsd"].where(curve["survived"]))


def attack_effects(curve: pd.DataFrame) -> pd.DataFrame:
    """Give a row for each head and adversary, over the articles. Each interval stands alone."""
    keys, rows = [*Head._fields, "role", "group", "adversary", "epsilon"], []
    for key, each in _counted_once(curve).groupby(keys, dropna=False, sort=False):
        effects = skewed_effect("jsd", each[["jsd"]].to_numpy(float), within=(0, math.log(2)))
        for share in ("same_summary", "survived"):
            effects |= share_effect(share, each[[share]].to_numpy(float))
        rows.append(
            dict(zip(keys, key, strict=True))
            | {"articles": len(each), "jsd_unchanged": each["jsd_unchanged"].mean()}
            | {name: values[0] for name, values in effects.items()}
        )
    return pd.DataFrame(rows)


def _divergence(attacks: Sequence[Row]) -> Figure:
    figure = Figure((10, 3.6), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True)
    markers = {name: marker for name, marker in _BASELINES.items() if marker} | {"after retries": "*"}
    keys = [
        Line2D([], [], marker=marker, ls="", color="black", mfc="none", label=name) for name, marker in markers.items()
    ]
    for number, name in enumerate(dict.fromkeys(row["name"] for row in attacks)):
        rows, colour = [row for row in attacks if row["name"] == name], COLOURS[number % len(COLOURS)]
        keys.append(Line2D([], [], marker="o", color=colour, label=name))
        _curve(panels[0], rows, [row["jsd"] for row in rows], colour)
        _curve(panels[1], rows, [row["first_try"] / row["articles"] for row in rows], colour)
        for row in (row for row in rows if row["survived"] > row["first_try"]):
            panels[1].plot(row["epsilon"], row["survived"] / row["articles"], "*", color=colour, ms=9, mfc="none")
    panels[0].axhline(np.log(2), color="grey", linestyle="--", linewidth=1)
    panels[0].set(ylabel="Jensen–Shannon divergence (nats)", ylim=(0, 0.73))
    panels[1].set(ylabel="summaries that survive the first try", ylim=(-0.04, 1.04))
    figure.legend(handles=keys, loc="outside upper center", ncols=min(7, len(keys)), frameon=False)
    return figure


def _curve(axes: Axes, rows: Sequence[Row], values: Sequence[float], colour: str) -> None:
    pairs = list(zip(rows, values, strict=True))
    attacked = sorted((row["epsilon"], value) for row, value in pairs if row["adversary"] == "optimised")
    axes.plot(*np.transpose(attacked), "o-", color=colour, ms=4)
    for row, value in pairs:
        if marker := _BASELINES.get(row["adversary"]):
            axes.plot(max(row["max_change"], 1e-6), value, marker, color=colour, mfc="none")
    axes.set(xscale="log", xlabel="ε: the largest change in a top probability")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params("x", which="minor", labelbottom=False)


def _heat_maps(example: dict[str, Any]) -> Figure:
    rows, columns = ([word[:LONGEST_LABEL] for word in example[side]] for side in ("rows", "columns"))
    figure = Figure((11, 1.7 + 0.115 * len(rows)), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for axes, name in zip(panels, ("learned", "adversarial"), strict=True):
        weights = np.array(example[name] or [[0.0] * len(columns)])
        image = axes.imshow(weights, cmap="Blues", norm=PowerNorm(0.5, 0, 1), aspect="auto", interpolation="none")
        axes.set_xticks(range(len(columns)), columns, rotation=90, size=7)
        axes.set_yticks(range(len(rows)), rows, size=7)
        axes.set_title(name + (f": {example['jsd']:.2f} nats away" if name == "adversarial" else ""))
    figure.colorbar(image, ax=panels, label="attention", pad=0.01, aspect=40)
    return figure
