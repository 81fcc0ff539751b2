"""What the folders of interventions and comparisons share: a run.json that lists their tables, and a report."""

import html
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from headwise.attention.heads import Head
from headwise.errors import HeadwiseError
from headwise.files import check_target, read_versioned
from headwise.tables import read_csv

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

    def __init__(self, folder: Path) -> None:
        self.folder, self.report = Path(folder), Path(folder) / "report.html"
        self.run: dict[str, Any] = read_versioned(self.folder / "run.json", self.FORMAT)
        if self.run.get("holds") != self.WHAT:
            raise HeadwiseError(f"{folder} holds no {self.WHAT}.")

    @classmethod
    def check_target(cls, out: Path) -> None:
        """A result replaces an earlier one of its kind, and nothing else."""
        names = names_to_replace(out)
        try:
            own = {f"{name}.csv" for name in cls(out).run["tables"]}
            own |= {"run.json", "report.html", "metrics.json", "examples.json", "attack.npz", "figures"}
        except (HeadwiseError, AttributeError):
            own = set()
        if foreign := sorted(names - own):
            raise HeadwiseError(f"{out} holds {foreign[0]}, which is no part of earlier {cls.WHAT}. Name a new folder.")

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {name: read_csv(self.folder / f"{name}.csv", dtype=_TEXTS) for name in self.run["tables"]}

    def table(self, name: str) -> list[Row]:
        """Its rows, with each head's `name`, and empty text for a missing one. A table that is absent has none."""
        frame = self.tables.get(name, pd.DataFrame())
        rows = frame.fillna({column: "" for column in _TEXTS if column in frame}).to_dict("records")
        return [
            row | {"name": str(Head(row["kind"], row["layer"], row["head"]))} if "head" in row else row for row in rows
        ]

    def _repr_html_(self) -> str:
        return notebook_frame(self.report)
