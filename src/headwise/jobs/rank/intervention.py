"""Ranking, as its command and `audit --rank` find it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, get_args

from headwise.config.interventions import Mode
from headwise.errors import HeadwiseError
from headwise.jobs.ablate.sentences import rounded_up
from headwise.jobs.intervene.folder import InterventionResults
from headwise.jobs.intervene.job import InterventionJob, JobOutput
from headwise.jobs.intervene.standing import NO, UNDECIDED, YES
from headwise.jobs.rank.ranking import Ranking, with_specialisation
from headwise.jobs.rank.tables import COLUMNS, RankingFacts
from headwise.results.result_folder import Row, Tables

if TYPE_CHECKING:
    from headwise.jobs.intervene.context import InterventionContext
    from headwise.models.summarizer import Summarizer
    from headwise.report.drawing import CaptionedFigure

MINUTES = 10  # if neither a time nor a number of articles is given
MODES: tuple[Mode, ...] = get_args(Mode)


@dataclass(frozen=True)
class RankJob(InterventionJob):
    exact: int | None = None
    minutes: float | None = None

    NAME, ORDER = "rank", 50
    TABLES = COLUMNS
    PUBLISHED = ("ranking",)
    OVERVIEW = {"specialisation": "Specialisation against reliance.", "most-needed": "The heads that are needed most."}
    READS_REFERENCES = True

    rounded_up = staticmethod(rounded_up)  # for its template

    def __post_init__(self) -> None:
        if self.exact is not None and (type(self.exact) is not int or self.exact < 0):
            raise HeadwiseError(f"exact is a number of articles, 0 or more; found {self.exact!r}.")
        if self.minutes is not None and not (isinstance(self.minutes, int | float) and 0 < self.minutes <= 1e6):
            raise HeadwiseError(f"minutes must be above 0, and at most a million; found {self.minutes!r}.")

    def check(self, summarizer: Summarizer) -> None:
        from headwise.models.head_outputs import check_mixers

        check_mixers(summarizer, "Ranking")

    def run(self, context: InterventionContext) -> JobOutput:
        from headwise.jobs.rank.run import rank

        output = rank(context, self.exact, self.minutes or (MINUTES if self.exact is None else None))
        if context.audit:
            output.tables["ranking"] = with_specialisation(output.tables["ranking"], context.audit.heads)
        return output

    @staticmethod
    def ranking(found: InterventionResults) -> Ranking:
        return Ranking(found.tables["ranking"], found.run["ranking"])

    @staticmethod
    def check_tables(found: InterventionResults, tables: Tables) -> None:
        RankingFacts.check(found.run, found.folder / "run.json")
        facts = found.run["ranking"]
        found.check_listed(tables, *COLUMNS)
        found.check_rows(tables, "ranking", facts["heads"] * len(facts["modes"]), "run.json")
        found.check_rows(tables, "ranking_articles", tables["ranking"]["exact_articles"].sum(), "ranking.csv")

    @staticmethod
    def headline(found: InterventionResults) -> str:
        return RankJob.ranking(found).headline()

    @staticmethod
    def answer(found: InterventionResults) -> list[str]:
        return RankJob.ranking(found).answer()

    @staticmethod
    def needs(found: InterventionResults) -> list[Row]:
        return RankJob.ranking(found).heads

    @staticmethod
    def verdicts(found: InterventionResults) -> list[Row]:
        return RankJob.ranking(found).verdicts()

    @staticmethod
    def figures(found: InterventionResults) -> Iterable[CaptionedFigure]:
        from headwise.jobs.rank.figures import ranking_figures

        return ranking_figures(RankJob.ranking(found))

    @staticmethod
    def metrics(found: InterventionResults) -> dict[str, float]:
        answers = [head["relies"] for head in RankJob.ranking(found).heads]
        names = {YES: "relied_on", NO: "not_relied_on", UNDECIDED: "undecided"}
        metrics: dict[str, float] = {f"{name}_heads": answers.count(answer) for answer, name in names.items()}
        for row in found.table("ranking"):
            metrics |= {f"{row['name']}/{key}_{row['mode']}": row[key] for key in ("estimate", "delta_nll")}
        return metrics


JOB = RankJob
