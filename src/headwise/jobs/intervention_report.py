"""What the reports of the interventions share. All write one kind of folder, in which each job has a section."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, ClassVar

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from headwise.effects.controls import FIRST_CONTROLS
from headwise.effects.verdicts import MIN_ARTICLES, NO, UNDECIDED, YES
from headwise.metrics.families.positions import NEIGHBOR
from headwise.metrics.roles import role_names
from headwise.report.drawing import CaptionedFigure
from headwise.report.formatting import listed
from headwise.report.model_map import KL, colours_of, head_colour, measure_of
from headwise.results.findings import Finding
from headwise.results.result_folder import ResultFolder, Row, Tables
from headwise.results.stored import Columns, read_object
from headwise.statistics.effects import ALPHA, controls_needed
from headwise.statistics.over_articles import ROUNDING_ERROR

# The tables of heads repeat these measures of an audit. Each has its label in the figure.
SPECIALISATION = {
    "pos_kl_excess": "POS-KL above chance",
    "nep_excess": "NEP above chance",
    NEIGHBOR.name: NEIGHBOR.label.lower(),
    "copy_score": "copy score",
}
VERDICT_METRICS = {YES: "relied_on", NO: "not_relied_on", UNDECIDED: "undecided"}
NAMED, LISTED, LABELLED = 3, 10, 4  # A sentence names so many heads, a finding's table lists, and a figure labels.
MOST_ARTICLES = 10_000  # No larger number of articles that a verdict would take is quoted.


class Section:
    """One job's part of an interventions folder. Its part of the page is the templates/section.html beside it."""

    TITLE: ClassVar[str]  # The top bar calls the section by this, and it is the section's id in lower case.
    TABLES: ClassVar[Mapping[str, Columns]]
    PUBLISHED: ClassVar[Sequence[str]] = ()  # These tables quote no text, so a study may publish them.
    OVERVIEW: ClassVar[Mapping[str, str]] = {}  # These figures go beside the findings, with a caption for a study.

    def __init__(self, result: ResultFolder) -> None:
        self.result, self.run, self.table = result, result.run, result.table
        self.options: dict[str, Any] = result.run["settings"]["interventions"]
        self.template = f"jobs/{type(self).__module__.split('.')[-2]}/templates/section.html"

    @classmethod
    def is_in(cls, run: Row) -> bool:
        return bool(cls.TABLES.keys() & run["tables"])

    def examples(self, name: str) -> list[dict[str, Any]]:
        return list(read_object(self.result.folder / "examples.json").get(name, ()))

    def check(self, tables: Tables) -> None:
        """Refuse tables that do not fit run.json or one another."""
        self.result.check_listed(tables, *self.TABLES)

    def findings(self) -> Iterable[Finding]:
        return ()

    def figures(self) -> Iterable[CaptionedFigure]:
        return ()

    def metrics(self) -> dict[str, float]:
        """Give the figures of metrics.json. Those without a head in their name must mean the same in every seed."""
        return {}

    def needs(self) -> list[Row]:
        """Give a row for each ablated head, with its `name`, `role`, `reliance` and the verdict `relies`.

        `reliance` is the head's `kl` under its worst mode. In a row that is marked `by_loss`, it is the rise in loss.
        """
        return []

    def published(self) -> Tables:
        return {name: self.result.tables[name] for name in self.PUBLISHED if name in self.result.tables}


def tallies(heads: Sequence[Row], among: str, purpose: str = "") -> Iterator[Finding]:
    """Count the verdicts on these heads and on those with a role, and name the heads that the model needs most."""

    def tally(some: Sequence[Row]) -> str:
        yes, no, unknown = ([row["relies"] for row in some].count(answer) for answer in (YES, NO, UNDECIDED))
        if not yes and not unknown:
            return "relies on none alone"
        if not yes and not no:
            return "may or may not rely on any: none is decided"
        return (
            (f"relies on {yes}" if yes else "is not shown to rely on any")
            + f" and does not rely on {no}" * bool(no)
            + f"; for {unknown} it cannot be told" * bool(unknown)
        )

    measure, none = measure_of(heads), all(row["relies"] == NO for row in heads)
    together = " Heads can stand in for each other, so it may still rely on several together." * none
    opening = f"{purpose}, of" if purpose else "Of"
    yield Finding(f"{opening} {among}, the model {tally(heads)}.{together}", "answer")
    if (specialised := [row for row in heads if row["role"]]) and not none:
        yield Finding(f"Of the {len(specialised)} with a role, it {tally(specialised)}.", "answer")
    if needed := sorted((row for row in heads if row["relies"] == YES), key=lambda row: -row["reliance"]):
        most = listed(f"{row['name']} ({measure.shown(row['reliance'])})" for row in needed[:NAMED])
        claim = f"It relies most on {most}, by the {measure.name} per token when the head is ablated."
        yield Finding(claim, "answer", [row["name"] for row in needed])
    if specialised and (plain := [row["name"] for row in needed if not row["role"]]):
        have = "that head has" if len(plain) == 1 else "they have"
        yield Finding(f"It needs {listed(plain, NAMED)}, though {have} no role.", "answer", plain)


def rises_table(shown: Sequence[Row], total: int, copy_head: str | None, cells: Callable[[Row], Row]) -> Finding:
    """Show some of the `total` ablated heads, each with its `cells` and any role."""
    with_roles, names = any(head["role"] for head in shown), [head["name"] for head in shown]
    rows = [
        {"Head": head["name"], **cells(head)} | ({"Role": role_names(head["role"])} if with_roles else {})
        for head in shown
    ]
    claim = f"Ablating a head gives this {measure_of(shown).name}, in nats per token."
    claim += f" These are {len(shown)} of the {total} heads." * (len(shown) < total)
    claim += " A figure after ≈ is only rough." * any("≈" in str(cell) for row in rows for cell in row.values())
    claim += f" Only the mode uniform reaches the copying of {copy_head}." * (copy_head in names)
    return Finding(claim, heads=names, table=rows)


def roughly(articles: float) -> str:
    """Round up the number of articles that a verdict would take. It is empty where there is none."""
    if math.isnan(articles):
        return ""
    step = 10 ** max(1, len(str(int(articles))) - 2)
    return (
        f"more than {MOST_ARTICLES:,}" if articles > MOST_ARTICLES else f"about {math.ceil(articles / step) * step:,}"
    )


def rule_caveats(by_loss: bool) -> Iterator[Finding]:
    """Say which rule judged a result of an earlier release."""
    if by_loss:
        yield Finding(
            "These verdicts follow the rise in loss, as they did up to Headwise 0.4.0. Today's follow how far the "
            "predictions move (kl), so the two cannot be compared. Run it again for those.",
            "caveat",
        )


def loss_caveats(facts: Row) -> Iterator[Finding]:
    """Say what the loss is of, where that is not simply the references."""
    if facts["loss_of"] != "references":
        yield Finding(
            "There are no references, and nearly any change raises the loss of a model's own summaries. "
            "So it cannot be told whether a change is for the worse.",
            "caveat",
        )
    if changed := facts.get("reformatted_references"):
        yield Finding(
            f"For the loss, the references were put in the format that the model expects: {changed['format']}. "
            f"A reference costs it {changed['loss']:.0f} nats that way, and {changed['loss_as_given']:.0f} as given. "
            "--reference-format given leaves them as they are.",
            "caveat",
        )


def shortages(possible: Mapping[str, int], asked: int | None, family: int, controls: str) -> Iterator[str]:
    """Say why a test cannot give a `yes`, where it cannot. `possible` counts the controls of each thing tested."""
    needed = controls_needed(family)
    if asked and asked < needed <= max(possible.values()):
        cause = f"With --controls {asked} there are too few {controls} for the test. The default draws enough."
        yield f"{cause} {_chance_of_yes(asked, family)}"
    for count in dict.fromkeys(count for count in possible.values() if count < needed):
        tested = listed(name for name in possible if possible[name] == count)
        cause = f"The model has too few heads to test {tested}: they give only {count} {controls}."
        yield f"{cause} {_chance_of_yes(min(count, asked or count), family)}"


def _chance_of_yes(controls: int, family: int) -> str:
    jointly = math.ceil(family / ALPHA / (1 + controls) - ROUNDING_ERROR)
    if jointly > family:
        return "No effect can be shown to stand out."
    return f"An effect can stand out only if {jointly} of the table's {family} do."


def standing(row: Row, family: int, controls: str) -> str:
    """Say whether an effect stands out from its `controls`, such as "random sets", or what it would take to tell.

    `row` is one of `standing_table`, with `units`, `controls` and `possible_controls`. `family` counts the tests.
    """
    answer, as_large, count, possible = (
        row[key] for key in ("stands_out", "as_large", "controls", "possible_controls")
    )
    if not count:
        return f"There are no {controls} to hold that against."
    if math.isnan(as_large):
        return f"That was not tested against the {controls}."
    reached = f"{as_large or 'none'} of {count} {controls} {'does' if as_large <= 1 else 'do'} as much"
    if answer != UNDECIDED:
        return f"That {'stands' if answer == YES else 'does not stand'} out: {reached}."
    needed = (1 + as_large) * (controls_needed(family) + 1) - 1
    untold = f"{reached.capitalize()}. Whether it stands out cannot be told"
    if row["units"] < MIN_ARTICLES:
        return f"{untold}: that would take at least {MIN_ARTICLES} different articles."
    if row["q"] <= ALPHA + ROUNDING_ERROR:
        return f"{untold}: that would take more articles, since its lead differs too much between these."
    if math.isnan(possible):
        return f"{untold} from so few {controls}."
    if as_large > ALPHA * count and possible >= FIRST_CONTROLS:
        return f"{untold}: that would take more articles{f', or more {controls} (--controls)' * (count < possible)}."
    if possible < needed:
        return f"{untold}: the model has too few heads, which give only {possible} {controls}."
    return f"{untold}: that would take up to {needed} {controls} (--controls)."


def reliance_figure(heads: Sequence[Row], threshold: float, labelled: int = LABELLED) -> Figure:
    """Plot specialisation against reliance. A head whose `reliance` is `unchecked` is drawn faint."""
    known = {key for head in heads for key in SPECIALISATION if not math.isnan(head.get(key, math.nan))}
    measures = {key: label for key, label in SPECIALISATION.items() if key in known} or {"layer": "layer"}
    figure, measure = Figure((10, 3.6), layout="constrained"), measure_of(heads)
    if measure is KL:  # A log axis has no place for 0, so what is next to nothing lies along its foot.
        heads = [head | {"reliance": max(head["reliance"], threshold / 10_000)} for head in heads]
    panels = figure.subplots(1, len(measures), sharey=True, squeeze=False)[0]
    markers = dict(zip(dict.fromkeys(head["kind"] for head in heads), "osD^vP", strict=False))
    for axes, (key, label) in zip(panels, measures.items(), strict=True):
        for (_, kind, colour, faint), alike in groupby(sorted(heads, key=_look), _look):
            style = {"color": colour, "mec": "#7d8791", "mew": 0.3, "ms": 4.5, "alpha": 0.4 if faint else 1}
            axes.plot(*zip(*((head[key], head["reliance"]) for head in alike), strict=True), markers[kind], **style)
        _label(axes, sorted(heads, key=lambda head: -head["reliance"])[:labelled], key)
        axes.axhline(threshold, color="grey", linestyle="--", linewidth=1)
        if measure is KL:
            axes.set_yscale("log")
        else:
            axes.set_yscale("symlog", linthresh=0.01)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.set_xlabel(label)
        axes.margins(x=0.05, y=0.1)
        axes.locator_params("x", integer=key == "layer", min_n_ticks=1 if key == "layer" else 2)
    panels[0].set_ylabel(f"{measure.name} (nats per token)")
    keys = [
        Line2D([], [], marker=marker, ls="", color="black", mfc="none", label=kind) for kind, marker in markers.items()
    ]
    drawn = {head_colour(head["role"]) for head in heads}
    roles = [each for each in colours_of(head["role"] for head in heads).items() if each[1] in drawn]
    keys += [Line2D([], [], marker="o", ls="", color=colour, label=name) for name, colour in roles]
    figure.legend(handles=keys, loc="outside upper center", ncols=min(8, len(keys)), frameon=False)
    return figure


def _look(head: Row) -> tuple[bool, str, str, bool]:
    """Heads with a role sort last, and so are drawn on top."""
    return bool(head["role"]), head["kind"], head_colour(head["role"]), bool(head.get("unchecked"))


def _label(axes: Axes, heads: Sequence[Row], key: str) -> None:
    """The names go above the panel in two rows, since the heads at the top often lie too close together."""
    drawn = sorted((head for head in heads if not math.isnan(head[key])), key=lambda head: head[key])
    for place, head in enumerate(drawn):
        axes.annotate(
            head["name"],
            (head[key], head["reliance"]),
            ((place + 1) / (len(drawn) + 1), 1.02 + 0.05 * (place % 2)),
            textcoords="axes fraction",
            ha="center",
            size=7,
            arrowprops={"arrowstyle": "-", "color": "grey", "linewidth": 0.5},
        )
