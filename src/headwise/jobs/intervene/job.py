"""What an intervention declares, and how the declarations are found.

An intervention is a folder under jobs/ whose intervention.py sets `JOB` to a subclass of `InterventionJob`, and whose
templates/section.html is its part of the page. Reading any result imports every intervention.py, so such a file
imports torch and matplotlib only inside its methods.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from headwise.results.columns import Columns
from headwise.results.result_folder import Row, Tables

if TYPE_CHECKING:
    from headwise.config import Intervention
    from headwise.heads.head import Head
    from headwise.jobs.intervene.choice import Roles
    from headwise.jobs.intervene.context import InterventionContext
    from headwise.jobs.intervene.folder import InterventionResults
    from headwise.models.summarizer import Summarizer
    from headwise.report.drawing import CaptionedFigure


@dataclass
class JobOutput:
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # by file name, without .csv
    examples: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # for the report, in examples.json
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # in NAME.npz
    facts: dict[str, Any] = field(default_factory=dict)  # in run.json
    write: Callable[[Path], None] | None = None  # any further files, into the folder


@dataclass(frozen=True)
class InterventionJob(ABC):
    """An instance says what to do, in fields that JSON can hold. The static methods read what was done."""

    NAME: ClassVar[str]  # its folder under jobs/
    TABLES: ClassVar[Mapping[str, Columns]]  # all that it may write
    ORDER: ClassVar[int] = 100  # its place in a run and on the page
    PUBLISHED: ClassVar[Sequence[str]] = ()  # tables that quote no text, which a study may publish
    OVERVIEW: ClassVar[Mapping[str, str]] = {}  # figures beside the verdicts, with their captions on a study's page
    NEEDS_TAGS: ClassVar[bool] = False
    READS_REFERENCES: ClassVar[bool] = False

    @classmethod
    def planned(
        cls, heads: Sequence[Head], roles: Roles, summarizer: Summarizer, settings: Intervention
    ) -> Self | None:
        """What a study does with the chosen heads. None leaves the job out."""
        return None

    def check(self, summarizer: Summarizer) -> None:  # noqa: B027
        """Refuse what cannot be done to this model, before any job starts."""

    @abstractmethod
    def run(self, context: InterventionContext) -> JobOutput: ...

    @staticmethod  # noqa: B027
    def check_tables(found: InterventionResults, tables: Tables) -> None:
        """Refuse tables that do not fit run.json or one another. `found.tables` is not ready yet."""

    @staticmethod
    def headline(found: InterventionResults) -> str:
        return ""

    @staticmethod
    def answer(found: InterventionResults) -> list[str]:
        """The sentences of the headline that a reader should see first."""
        return []

    @staticmethod
    def needs(found: InterventionResults) -> list[Row]:
        """For the model's map, per head that it ablated: `name`, `role`, `reliance` and `relies`."""
        return []

    @staticmethod
    def verdicts(found: InterventionResults) -> list[Row]:
        """Per head that it judges: `name`, `role`, `relies`, `claim`, and a list of sentences as `evidence`."""
        return []

    @staticmethod
    def evidence(found: InterventionResults) -> Iterable[tuple[str, str]]:
        """Sentences to set beside the verdicts, each after its head's name."""
        return ()

    @staticmethod
    def figures(found: InterventionResults) -> Iterable[CaptionedFigure]:
        return ()

    @staticmethod
    def metrics(found: InterventionResults) -> dict[str, float]:
        """For metrics.json and MLflow. Those without a head in their name must mean the same in every seed."""
        return {}

    @staticmethod
    def aggregates(found: InterventionResults) -> Tables:
        """Further tables to publish, made from those that have a row per article."""
        return {}


@cache
def intervention_jobs() -> tuple[type[InterventionJob], ...]:
    folders = sorted(file.parent.name for file in Path(__file__).parents[1].glob("*/intervention.py"))
    jobs = (import_module(f"headwise.jobs.{folder}.intervention").JOB for folder in folders)
    return tuple(sorted(jobs, key=lambda job: job.ORDER))
