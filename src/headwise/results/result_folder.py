"""What the folders of interventions and comparisons share: a run.json that lists their tables, and a report."""

import html
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from headwise.errors import HeadwiseError
from headwise.files import read_versioned
from headwise.heads.head import Head
from headwise.results.ownership import check_replaceable, check_target
from headwise.results.run_facts import Facts, TableFacts, damaged
from headwise.results.stored import check_unchanged, read_object, read_table

Row = dict[str, Any]
_TEXTS = dict.fromkeys(
    ("role", "from", "configuration", "run", "first", "second", "matched_role", "heads_per_seed", "per_seed"), str
)


def notebook_frame(report: Path) -> str:
    page = html.escape(report.read_text(encoding="utf-8"))
    return f'<iframe sandbox="allow-scripts allow-downloads" width="100%" height="800" srcdoc="{page}"></iframe>'


def names_to_replace(out: Path) -> set[str]:
    """What would be lost if a result were written to `out`."""
    check_target(out)
    return {item.name for item in out.iterdir()} - {".DS_Store"} if out.is_dir() else set()


class ResultFolder:
    """`tables` are DataFrames by file name, and `run` is run.json. A notebook shows the report."""

    WHAT: ClassVar[str]
    FORMAT: ClassVar[int]
    FACTS: ClassVar[type[Facts]] = TableFacts

    def __init__(self, folder: Path) -> None:
        self.folder, self.report = Path(folder), Path(folder) / "report.html"
        self.run: dict[str, Any] = read_versioned(self.folder / "run.json", self.FORMAT)
        if self.run.get("holds") != self.WHAT:
            raise HeadwiseError(f"{folder} holds no {self.WHAT}, as its run.json shows.")
        self.FACTS.check(self.run, self.folder / "run.json")

    @classmethod
    def check_target(cls, out: Path) -> None:
        """A result replaces an earlier one of its kind, and nothing else."""
        check_replaceable(out, cls.WHAT)

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {name: read_table(self.folder / f"{name}.csv", _TEXTS) for name in self.run["tables"]}
        for name in ("run.json", *(f"{name}.csv" for name in tables)):
            check_unchanged(self.folder / name)
        self._check_whole(tables)
        return tables

    def _check_whole(self, tables: dict[str, pd.DataFrame]) -> None:
        """Hold the tables against run.json and one another, since folders up to release 0.3.0 have no digests."""

    def _check_listed(self, tables: dict[str, pd.DataFrame], *together: str) -> None:
        if missing := [name for name in together if name not in tables]:
            raise damaged(self.folder / "run.json", f"its tables lack {missing[0]}")

    def _metric_names(self) -> list[str]:
        """Those of metrics.json, which is written from the tables, and so is not yet there when they are first read."""
        file = self.folder / "metrics.json"
        return list(read_object(file)) if file.exists() else []

    def table(self, name: str) -> list[Row]:
        """Its rows, with each head's `name`, and empty text for a missing one. A table that is absent has none."""
        frame = self.tables.get(name, pd.DataFrame())
        rows = frame.fillna({column: "" for column in _TEXTS if column in frame}).to_dict("records")
        return [
            row | {"name": str(Head(row["kind"], row["layer"], row["head"]))} if "head" in row else row for row in rows
        ]

    def _repr_html_(self) -> str:
        return notebook_frame(self.report)
