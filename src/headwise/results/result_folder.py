"""A job's folder of tables: a run.json that lists them, a CSV file each, and a report."""

import html
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from headwise.errors import HeadwiseError
from headwise.files import read_versioned, write_json
from headwise.results.columns import Columns
from headwise.results.ownership import check_replaceable, check_target
from headwise.results.run_facts import Facts, TableFacts, damaged
from headwise.results.staging import staged_folder
from headwise.results.stored import check_count, check_unchanged, read_object, read_table
from headwise.tables import write_csv

Row = dict[str, Any]
Tables = Mapping[str, pd.DataFrame]  # by file name, without .csv
Point = tuple[str, float, int]  # of a curve: its name, a value and the value's step


def notebook_frame(report: Path) -> str:
    page = html.escape(report.read_text(encoding="utf-8"))
    frame = 'name="notebook" sandbox="allow-scripts allow-downloads" width="100%" height="800"'
    return f'<iframe {frame} srcdoc="{page}"></iframe>'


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

    @classmethod
    def columns(cls) -> Mapping[str, Columns]:
        """By table."""
        return {}

    @classmethod
    def text_columns(cls) -> set[str]:
        """Read as text, even where they look like numbers."""
        return {name for columns in cls.columns().values() for name in columns.texts.split()}

    @classmethod
    @contextmanager
    def writing(cls, out: Path, run: Mapping[str, Any], tables: Tables, versions: Mapping[str, str]) -> Iterator[Path]:
        """A scratch folder with run.json and the tables. It replaces `out` once the block has added the rest."""
        with staged_folder(out, cls.WHAT) as folder:
            facts = {"format": cls.FORMAT, "holds": cls.WHAT, **run, "tables": list(tables), "versions": versions}
            write_json(folder / "run.json", facts)
            for name, table in tables.items():
                write_csv(table, folder / f"{name}.csv")
            yield folder

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {name: read_table(self.folder / f"{name}.csv", self.text_columns()) for name in self.run["tables"]}
        for name in ("run.json", *(f"{name}.csv" for name in tables)):
            check_unchanged(self.folder / name)
        for name, table in tables.items():
            self.columns().get(name, Columns()).check(self.folder / f"{name}.csv", table)
        self._check_whole(tables)
        return tables

    def _check_whole(self, tables: Tables) -> None:
        """Hold the tables against run.json and one another, since folders up to release 0.3.0 have no digests."""

    def check_listed(self, tables: Tables, *together: str) -> None:
        if missing := [name for name in together if name not in tables]:
            raise damaged(self.folder / "run.json", f"its tables lack {missing[0]}")

    def check_rows(self, tables: Tables, name: str, expected: int, source: str) -> None:
        check_count(self.folder / f"{name}.csv", len(tables[name]), expected, "rows", source)

    def metric_names(self) -> list[str]:
        """Those of metrics.json, which is written from the tables, and so is not yet there when they are first read."""
        file = self.folder / "metrics.json"
        return list(read_object(file)) if file.exists() else []

    def metrics(self) -> dict[str, float]:
        """Every figure that `headwise track` logs, besides the headline."""
        file = self.folder / "metrics.json"
        return read_object(file) if file.exists() else {}

    def headline(self) -> dict[str, float]:
        """The few figures that answer the job's question, the main one first. MLflow's table of runs shows them."""
        return {}

    def curves(self) -> Iterable[Point]:
        """Figures by step, which MLflow plots."""
        return ()

    def curves_by_run(self) -> Mapping[str, Iterable[Point]]:
        """In place of `curves`, for a folder of several runs, which run.json lists under `runs`."""
        return {}

    def table(self, name: str) -> list[Row]:
        """Its rows, with each head's `name`, and empty text for a missing one. A table that is absent has none."""
        frame = self.tables.get(name, pd.DataFrame())
        rows = frame.fillna({column: "" for column in self.text_columns() if column in frame}).to_dict("records")
        return [row | {"name": "{kind}.{layer}.{head}".format_map(row)} if "head" in row else row for row in rows]

    def _repr_html_(self) -> str:
        return notebook_frame(self.report)
