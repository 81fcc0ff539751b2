"""An intervention's folder, read back. docs/interventions.md describes its files."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from headwise.jobs.intervene.facts import ArticleRunFacts, InterventionFacts
from headwise.jobs.intervene.job import InterventionJob, intervention_jobs
from headwise.released import former_names, with_former_methods
from headwise.results.columns import Columns
from headwise.results.result_folder import ResultFolder, Tables
from headwise.results.stored import read_object

__getattr__ = former_names(__name__)


@with_former_methods
class InterventionResults(ResultFolder):
    WHAT, FORMAT = "interventions", 1
    FACTS = InterventionFacts

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        if self.run["articles"]:
            ArticleRunFacts.check(self.run, self.folder / "run.json")

    @cached_property
    def examples(self) -> dict[str, list[dict[str, Any]]]:
        return read_object(self.folder / "examples.json")

    @property
    def units(self) -> int:
        """The articles, with copies counted once. A folder of an earlier release counts them all."""
        return int(self.run.get("units", self.run["articles"]))

    @property
    def jobs(self) -> list[type[InterventionJob]]:
        """Those that wrote tables here."""
        return [job for job in intervention_jobs() if job.TABLES.keys() & self.run["tables"]]

    @classmethod
    def columns(cls) -> Mapping[str, Columns]:
        return {name: columns for job in intervention_jobs() for name, columns in job.TABLES.items()}

    def _check_whole(self, tables: Tables) -> None:
        for job in self.jobs:
            job.check_tables(self, tables)
