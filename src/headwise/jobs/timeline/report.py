"""A timeline's folder, and what it says of when the roles appear."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import pandas as pd

from headwise.config import Analysis
from headwise.effects.verdicts import NO, UNDECIDED, YES
from headwise.jobs.timeline.report_figures import is_logarithmic, run_figure, strength_label
from headwise.metrics.registry import HEAD_METRICS, WITH_NULL, described
from headwise.metrics.roles import (
    FAMILIES,
    favours_token,
    reads_article,
    respelled,
    role_name,
    role_names,
    role_strength,
    tested_families,
)
from headwise.report.drawing import CaptionedFigure
from headwise.report.formatting import counted, cut_notes, for_script, listed
from headwise.results.findings import Estimate, Finding
from headwise.results.result_folder import Point, ResultFolder, Row, Tables
from headwise.results.stored import Columns, Facts, TableFacts, Versions, with_intervals

MOVED_HEADS, NAMED_HEADS = 10, 3  # Of the heads that moved furthest, the page lists so many and the answer so many.
_COLUMNS = {
    "timeline": Columns(
        "run kind role top_piece taken_out top_words top_word_shares",
        f"step layer head {with_intervals('distance', 'delta_nll')} kl exact_articles",
        "copy_head pruned",
    ),
    "steps": Columns("run checkpoint", "step loss"),
    "curves": Columns("run curve", "step value"),
    "roles": Columns("run kind family role", "layer head first_step last_step from_step after_step"),
    "order": Columns("first second", "seeds before together after"),
}
_PER_HEAD = [*HEAD_METRICS, *(f"{name}_excess" for name in WITH_NULL), "distance", "delta_nll", "kl"]
_OF_ANY_HEAD = ["copy_score", "previous_score", "duplicate_score", "induction_score"]
_FORCED = {"references": "the references", "given": "the given summaries", "own": "the last checkpoint's own summaries"}


class _RunFacts(Facts):
    source: str
    steps: list[int]
    heads: int
    fine_tuned: bool
    followed: list[str]


class TimelineFacts(TableFacts):
    runs: dict[str, _RunFacts]
    articles: int
    settings: dict[str, Any]
    order: dict[str, Any] | None
    notes: list[str]
    versions: Versions


class Timeline(ResultFolder):
    """One or several runs, each a seed of one model. `tables["timeline"]` has a row for each run, step and head."""

    WHAT, FORMAT, FACTS = "timelines", 2, TimelineFacts

    @classmethod
    def columns(cls) -> Mapping[str, Columns]:
        return _COLUMNS

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Format 1 spelled tokens otherwise, had no verdicts, and counted 0 heads for some untested roles."""
        tables = super().tables
        if self.run["format"] > 1:
            return tables
        tested = tested_families(tables["timeline"].fillna({"role": ""}).to_dict("records"), self.analysis)
        untested = {f"{family}_heads" for family in FAMILIES if family not in tested} & set(tables["steps"])
        steps = tables["steps"].assign(**dict.fromkeys(untested, math.nan))
        timeline = respelled(tables["timeline"]).assign(kl_low=math.nan, kl_high=math.nan, relies_on_attention=None)
        return tables | {"timeline": timeline, "steps": steps}

    def _check_whole(self, tables: Tables) -> None:
        self.check_listed(tables, *_COLUMNS)
        runs = self.run["runs"].values()
        self.check_rows(tables, "steps", sum(len(run["steps"]) for run in runs), "run.json")
        self.check_rows(tables, "timeline", sum(len(run["steps"]) * run["heads"] for run in runs), "run.json")

    @property
    def analysis(self) -> Analysis:
        return Analysis(**self.run["settings"]["analysis"])

    @property
    def runs(self) -> list[str]:
        return list(self.run["runs"])

    def of(self, run: str, table: str = "timeline") -> pd.DataFrame:
        """Give a run's rows. Those of heads gain a `name`, such as cross.1.0."""
        rows = self.tables[table][self.tables[table]["run"] == run]
        if "head" not in rows:
            return rows
        names = ["{}.{}.{}".format(*key) for key in rows[["kind", "layer", "head"]].to_numpy()]
        return rows.assign(name=names, role=rows["role"].fillna(""))

    @cached_property
    def heads(self) -> dict[str, dict[str, pd.DataFrame]]:
        """Each head's rows by rising step, by run and by the head's name."""
        return {run: dict(list(self.of(run).groupby("name", sort=False))) for run in self.runs}

    @cached_property
    def holders(self) -> dict[str, dict[str, Row]]:
        """By run and role, the first head that keeps the role. Of several, it is the one that ends strongest."""
        holders: dict[str, dict[str, Row]] = {}
        for run, heads in self.heads.items():
            roles = with_inherited(self.of(run, "roles"), {run: self.run["runs"][run]["steps"][0]})
            roles["strength"] = [heads[row.name][role_strength(row.role)].iloc[-1] for row in roles.itertuples()]
            roles = roles.dropna(subset="from_step").sort_values(["from_step", "strength"], ascending=[True, False])
            holders[run] = {row["family"]: row for row in roles.drop_duplicates("family").to_dict("records")}
        return holders

    @cached_property
    def families(self) -> list[str]:
        """The roles that a head ever holds. Those that arise come first, in their order, and those that end last."""

        def place(family: str) -> tuple[bool, bool, float, str]:
            first = [own[family] for own in self.holders.values() if family in own]
            onset = sum(row["from_step"] for row in first) / max(1, len(first))
            return not first, all(pd.isna(row["after_step"]) for row in first), onset, family

        return sorted(set(self.tables["roles"]["family"]), key=place)

    @cached_property
    def moved(self) -> pd.DataFrame:
        """Each head's last distance in each run, furthest first. It is empty for seeds that share no base model."""
        bases = {run["base"] for run in self.run["runs"].values()}
        if len(self.runs) > 1 and (len(bases) > 1 or None in bases):
            return pd.DataFrame()
        ends = {run: {name: own["distance"].iloc[-1] for name, own in self.heads[run].items()} for run in self.runs}
        distances = pd.DataFrame(ends).dropna()
        return distances.loc[distances.mean(axis=1).sort_values(ascending=False).index]

    @property
    def origin(self) -> str:
        """Name what the distances are measured from."""
        starts = {(run["steps"][0], run["fine_tuned"]) for run in self.run["runs"].values()}
        if len(starts) > 1:
            return "the first checkpoint"
        return "the base model" if starts == {(0, True)} else f"step {starts.pop()[0]:,}"

    def curves_by_run(self) -> dict[str, list[Point]]:
        return {run: self._run_curves(run) + self._head_curves(run) for run in self.runs}

    def _run_curves(self, run: str) -> list[Point]:
        """These mean the same in every seed: the loss, the heads in each role, and each metric's best head."""
        live, analysis = self.of(run).query("not pruned"), self.analysis
        reading = live.loc[[reads_article(head, analysis) for head in live.to_dict("records")]]
        on_tags = reading.loc[[not favours_token(roles) for roles in reading["role"]]]
        of_tags = ["pos_kl_excess", "nep_excess"] if (live["nep_null"] > 0).any() else ["pos_kl_excess"]
        curves = self.of(run, "steps").set_index("step").filter(regex="^loss$|_heads$")
        for rows, names in ((live, _OF_ANY_HEAD), (reading, ["neighbor_ratio"]), (on_tags, of_tags)):
            curves = curves.join(rows.groupby("step")[names].max().add_prefix("best_"))
        return _points(curves.assign(mean_distance=live.groupby("step")["distance"].mean()))

    def _head_curves(self, run: str) -> list[Point]:
        """The heads that were ablated each have these, under names such as cross.1.0/copy_score."""
        points = []
        for name in self.run["runs"][run]["followed"]:
            by_step = self.heads[run][name].set_index("step").reindex(columns=_PER_HEAD)
            points += _points(by_step.add_prefix(f"{name}/"))
        return points

    def findings(self) -> Iterator[Finding]:
        yield from self._roles()
        losses = [self.of(run, "steps")["loss"].map("{:.2f}".format) for run in self.runs]
        first, last = (_per_seed([each.iloc[end] for each in losses]) for end in (0, -1))
        loss = (
            f"The loss of {_FORCED[self.run['summaries']]}, in nats per token: {first} at the start, {last} at the end."
        )
        yield from (Finding(claim, "answer") for claim in (*self._order(), *self._movement(), loss))
        yield from self._reliance()
        yield from (Finding(claim, "caveat") for claim in dict.fromkeys(self._caveats()))

    def _roles(self) -> Iterator[Finding]:
        if not self.families:
            yield Finding("No head has a role at any checkpoint.", "answer")
            return
        onsets, counts = ([{"Role": role_name(family)} for family in self.families] for _ in range(2))
        for run, holders in self.holders.items():
            for family, onset, count in zip(self.families, onsets, counts, strict=True):
                held, heading = self.of(run, "steps")[f"{family}_heads"], f"In {run}"
                count[heading] = f"{held.iloc[0]} → {held.iloc[-1]}"
                if family in holders:
                    onset[heading] = f"{_when(holders[family])} ({holders[family]['name']})"
                else:
                    onset[heading] = "does not last" if held.any() else "never"
        arising = ({name for name, row in own.items() if pd.notna(row["after_step"])} for own in self.holders.values())
        in_all = set.intersection(*arising)
        names = listed(role_name(family) for family in self.families if family in in_all)
        lasting = "in training and last" + (" in every seed" if len(self.runs) > 1 else "")
        claim = f"Roles that appear {lasting}: {names}." if names else f"No roles appear {lasting}."
        yield Finding(claim, "answer", table=onsets)
        yield Finding("The heads in each role, at the first checkpoint and at the last:", table=counts)

    def _order(self) -> Iterator[str]:
        if (order := self.run["order"]) is None:
            if len(self.runs) > 1:
                yield "There is no order to compare: that takes two roles that appear and last in every seed."
            return
        seeds, pairs, level = len(order["seeds"]), self.tables["order"], self.analysis.false_discovery_rate
        agreed = [
            f"{role_name(first)} before {listed(map(role_name, rows['second']))}"
            for first, rows in pairs[pairs["before"] == seeds].groupby("first", sort=False)
        ]
        seen = f"All {seeds} seeds have {'; '.join(agreed)}." if agreed else "No role precedes another in every seed."
        figures = f"Kendall's W {order['w']:.2f}, p = {order['p']:.2g}"
        if order["p"] <= level:
            yield f"{seen} The seeds agree on the order more than shuffled orders would ({figures})."
        elif order["smallest_p"] > level:
            yield (
                f"{seen} Whether the seeds agree on the order cannot be told: with so few seeds, roles and "
                f"checkpoints, even full agreement would give p = {order['smallest_p']:.2g}."
            )
        else:
            yield f"{seen} Shuffled orders could well agree as much as the seeds do ({figures})."

    def _movement(self) -> Iterator[str]:
        if self.moved.empty:
            return
        means = self.moved.mean(axis=1)
        named = listed(f"{name} ({value:.2f})" for name, value in means.head(NAMED_HEADS).items())
        claim = f"Attention moved furthest from {self.origin} in {named}. The median head moved {means.median():.2f}"
        claim += ", where 0 is unchanged and 0.83 has nothing in common."
        if len(self.runs) > 1 and len(means) > MOVED_HEADS:
            shared = set.intersection(*(set(self.moved[run].nlargest(MOVED_HEADS).index) for run in self.runs))
            claim += f" Of each seed's {MOVED_HEADS} furthest heads, all seeds share {len(shared)}."
        yield claim

    def _reliance(self) -> Iterator[Finding]:
        table, ablated = [], pd.DataFrame()
        for run, heads in self.heads.items():
            if len(ends := self.of(run).drop_duplicates("name", keep="last").dropna(subset="kl")):
                ablated, name = ends, ends.at[ends["kl"].idxmax(), "name"]
                first, last = (Estimate.of(heads[name].iloc[end], "kl", ".3f") for end in (0, -1))
                table.append({"Run": run, "Head": name, "KL divergence at the start": first, "At the end": last})
                verdicts = self.of(run).groupby("step")["relies_on_attention"]
                if (counts := verdicts.agg(_relied_on)).iloc[-1]:
                    table[-1]["Heads whose attention it relies on"] = f"{counts.iloc[0]} → {counts.iloc[-1]}"
        if table:
            articles = int(ablated["exact_articles"].max())
            sizes = f"{counted(len(ablated), 'head')} ablated on {counted(articles, 'article')}"
            names = _per_seed([str(row["Head"]) for row in table])
            yield Finding(f"Of {sizes}, the predictions at the end move most for {names}.", "answer", table=table)

    def _caveats(self) -> Iterator[str]:
        run, taggers, needed = self.run, self.run["taggers"], self.analysis.min_articles
        models = [each["model"] for each in run["runs"].values()]
        trainings = [model.get("training", {}).get("settings", {}).get("training", {}) for model in models]
        if run["corpus"].get("generated"):
            yield "The articles are generated text. These figures say nothing about real news."
        articles = counted(run["articles"], "article")
        yield f"Every checkpoint read the same {articles}, and was made to write {_FORCED[run['summaries']]}."
        if run["units"] < run["articles"]:
            yield f"Only {run['units']:,} of the articles differ. Copies count as one."
        yield "A role is a threshold on a metric, so a head near it can gain or lose the role by a small change."
        if len(models) > 1 and all(each["fine_tuned"] for each in run["runs"].values()):
            yield "The seeds start from one model. Their agreement says nothing of another pretraining."
        if warmup := max(each.get("copy_warmup", {}).get("steps", 0) for each in trainings):
            yield f"Training began with {warmup:,} steps of copy warm-up, which shapes the heads under study."
        if any(each.get("supervision") for each in trainings):
            yield "Training drew some heads toward a target: their role was taught."
        if taggers:
            yield f"Parts of speech: {taggers['pos']}. Entities: {taggers['ner']}."
        else:
            yield "Without taggers, part-of-speech and entity roles were not looked for."
        measured = self.tables["steps"].dropna(axis=1, how="all")
        sought = ("copying", "piece", "pos", "entity") if taggers else ("copying", "piece")
        if untested := [role_name(family) for family in sought if f"{family}_heads" not in measured]:
            advice = f" To test all, take {needed} different articles." if run["units"] < needed else ""
            yield f"These roles could not be tested, and have no count: {', '.join(untested)}.{advice}"
        yield from (
            note for each in (run, run["corpus"], run.get("model", {}), *models) for note in each.get("notes", [])
        )
        yield from cut_notes(run["counts"], run["settings"]["max_words"])

    def figures(self) -> Iterator[CaptionedFigure]:
        for number, (run, holders) in enumerate(self.holders.items(), 1):
            heads = {row["role"]: self.heads[run][row["name"]] for row in holders.values()}
            figure = run_figure(self.of(run, "steps"), self.of(run, "curves"), heads)
            roles = ", and the first head to keep each role. A filled dot has the role" if holders else ""
            yield CaptionedFigure(f"run-{number}", f"{run}: the loss{roles}.", figure)

    def page(self) -> dict[str, Any]:
        return {"changes": list(self._changes()), "furthest": self.moved.index[:MOVED_HEADS], "data": self._explorer()}

    def _changes(self) -> Iterator[Row]:
        """Give every role that a head does not hold from first to last, with its metric at both ends."""
        for row in self.table("roles"):
            if pd.isna(step := row["from_step"]):
                step, story = row["last_step"], f"lost after step {row['last_step']:,}"
            elif pd.notna(row["after_step"]):
                story = f"{'regained' if row['first_step'] < step else 'gained'} {_when(row)}"
            else:
                continue
            values = self.heads[row["run"]][row["name"]][role_strength(row["role"])]
            ends = {"start": values.iloc[0], "end": values.iloc[-1], "metric": strength_label(row["role"])}
            # The date is that of the family. A head may come to favour its present tag or token much later.
            held = role_name(row["family"]) + f" (last: {role_name(row['role'])})" * (row["role"] != row["family"])
            yield row | ends | {"story": story, "step": step, "held": held}

    def _explorer(self) -> dict[str, Any]:
        """Give what explorer.js plots. It opens on the head that is first to keep a role."""
        table, runs = self.tables["timeline"], []
        offered = described() | {
            "distance": (f"Distance from {self.origin}", "The Jensen–Shannon distance of its attention then and now."),
            "delta_nll": ("Rise in loss when ablated", "In nats per token, when the head attends uniformly."),
            "kl": ("KL divergence when ablated", "How far the predictions move when the head attends uniformly."),
        }
        metrics = [[name, *texts] for name, texts in offered.items() if name in table and table[name].notna().any()]
        columns = [name + end for name, *_ in metrics for end in ("", "_low", "_high") if name + end in table]
        for run, holders in self.holders.items():
            heads = {
                name: {"role": list(map(role_names, own["role"]))}
                | {key: _numbers(own[key]) for key in columns if own[key].notna().any()}
                for name, own in self.heads[run].items()
            }
            first = (
                [holders[each]["name"], role_strength(holders[each]["role"])]
                for each in self.families
                if each in holders
            )
            steps, loss = self.run["runs"][run]["steps"], _numbers(self.of(run, "steps")["loss"])
            axis = {"steps": steps, "log": is_logarithmic(steps)}
            runs.append({"name": run, "loss": loss, "heads": heads, "opening": next(first, [next(iter(heads))])} | axis)
        return {"runs": runs, "metrics": metrics}


def with_inherited(roles: pd.DataFrame, starts: Mapping[str, int]) -> pd.DataFrame:
    """A role that a run has at its first step does not arise later, though it may flicker or pass to another head."""
    start = roles["run"].map(starts)
    at_start = (roles["first_step"] == start).groupby([roles["run"], roles["family"]]).transform("any")
    inherited = (at_start & roles["from_step"].notna()).astype(bool)
    return roles.assign(
        from_step=roles["from_step"].mask(inherited, start), after_step=roles["after_step"].mask(inherited)
    )


def _relied_on(verdicts: pd.Series) -> str:
    """Count one step's heads that the model relies on. It is empty if no head has a verdict."""
    counts = verdicts.value_counts()
    if YES not in counts and NO not in counts:
        return ""
    return f"{counts.get(YES, 0)}" + (f" ({counts[UNDECIDED]} undecided)" if UNDECIDED in counts else "")


def _when(role: Row) -> str:
    if pd.isna(role["after_step"]):
        return f"already at step {role['from_step']:,.0f}"
    return f"between steps {role['after_step']:,.0f} and {role['from_step']:,.0f}"


def _per_seed(values: list[str]) -> str:
    """List each seed's value, or give one if all have it."""
    return listed(values if len(set(values)) > 1 else values[:1])


def _points(by_step: pd.DataFrame) -> list[Point]:
    cells = ((str(name), float(value), int(step)) for name in by_step for step, value in by_step[name].items())
    return [point for point in cells if math.isfinite(point[1])]


def _numbers(values: pd.Series) -> list[float | None]:
    return [for_script(value) if math.isfinite(value) else None for value in values.tolist()]
