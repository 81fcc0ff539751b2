"""A timeline's folder, read back. docs/timeline.md describes its files."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from headwise.config import Analysis
from headwise.jobs.facts import Versions
from headwise.metrics.registry import HEAD_METRICS, WITH_NULL
from headwise.metrics.roles import FAMILIES, favours_token, reads_article
from headwise.results.columns import Columns, with_intervals
from headwise.results.result_folder import Point, ResultFolder, Tables
from headwise.results.run_facts import Facts, TableFacts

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
_PER_HEAD = (*HEAD_METRICS, *(f"{name}_excess" for name in WITH_NULL), "distance", "delta_nll", "kl")
_OF_ANY_HEAD = ("copy_score", "previous_score", "duplicate_score", "induction_score")
_OF_READING_HEADS = ("neighbor_ratio",)
_OF_TAG_HEADS = ("pos_kl_excess", "nep_excess")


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

    WHAT, FORMAT = "timelines", 1
    FACTS = TimelineFacts

    @classmethod
    def columns(cls) -> Mapping[str, Columns]:
        return _COLUMNS

    @property
    def runs(self) -> list[str]:
        return list(self.run["runs"])

    @property
    def families(self) -> list[str]:
        """The roles that were looked for."""
        return [family for family in FAMILIES if f"{family}_heads" in self.tables["steps"]]

    def followed(self, run: str) -> list[str]:
        """The heads that were ablated at every checkpoint."""
        return list(self.run["runs"][run]["followed"])

    def of(self, run: str, table: str = "timeline") -> pd.DataFrame:
        """A run's rows. Those of heads gain a `name`, such as cross.1.0."""
        rows = self.tables[table][self.tables[table]["run"] == run]
        if "head" not in rows:
            return rows
        names = ["{}.{}.{}".format(*key) for key in rows[["kind", "layer", "head"]].to_numpy()]
        return rows.assign(name=names, role=rows["role"].fillna(""))

    def curves_by_run(self) -> dict[str, list[Point]]:
        return {run: [*self.run_curves(run), *self.head_curves(run, self.followed(run))] for run in self.runs}

    def run_curves(self, run: str) -> list[Point]:
        """Those that mean the same in every seed: the loss, the heads in each role, and each metric's best head."""
        heads, analysis = self.of(run), Analysis(**self.run["settings"]["analysis"])
        live = heads[~heads["pruned"]]
        reading = live.loc[[reads_article(head, analysis) for head in live.to_dict("records")]]
        on_tags = reading.loc[[not favours_token(roles) for roles in reading["role"]]]
        curves = self.of(run, "steps").set_index("step")[["loss", *(f"{family}_heads" for family in self.families)]]
        for rows, names in ((live, _OF_ANY_HEAD), (reading, _OF_READING_HEADS), (on_tags, _OF_TAG_HEADS)):
            curves = curves.join(rows.groupby("step")[list(names)].max().add_prefix("best_"))
        return _points(curves.assign(mean_distance=live.groupby("step")["distance"].mean()))

    def head_curves(self, run: str, heads: Iterable[str] | None = None) -> list[Point]:
        """Named as cross.1.0/copy_score. By default every head's."""
        rows = self.of(run)
        rows = rows if heads is None else rows[rows["name"].isin(list(heads))]
        return [
            point
            for name, own in rows.groupby("name", sort=False)
            for point in _points(own.set_index("step").reindex(columns=list(_PER_HEAD)).add_prefix(f"{name}/"))
        ]

    def _check_whole(self, tables: Tables) -> None:
        self.check_listed(tables, *_COLUMNS)
        runs = self.run["runs"].values()
        self.check_rows(tables, "steps", sum(len(run["steps"]) for run in runs), "run.json")
        self.check_rows(tables, "timeline", sum(len(run["steps"]) * run["heads"] for run in runs), "run.json")


def _points(by_step: pd.DataFrame) -> list[Point]:
    cells = ((str(name), float(value), int(step)) for name in by_step for step, value in by_step[name].items())
    return [point for point in cells if math.isfinite(point[1])]
