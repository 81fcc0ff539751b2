"""An audit's folder, read back. docs/formats.md describes its files."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from headwise.errors import HeadwiseError
from headwise.files import read_json_lines, read_versioned
from headwise.report.result_folder import names_to_replace, notebook_frame
from headwise.tables import read_csv

AUDIT_FORMAT = 1
AUDIT_FILES: tuple[str, ...] = (
    "run.json",
    "articles.jsonl",
    "scores.parquet",
    "heads.csv",
    "viewer.json",
    "report.html",
    "figures",
)
AUDIT_FILES += ("positions.csv", "rows.npz", "speed.json", "norm")  # which an audit may lack


class Audit:
    """`heads`, `scores` and `articles` are DataFrames, and `run` is run.json. A notebook shows the report."""

    def __init__(self, folder: Path, scores: pd.DataFrame | None = None) -> None:
        self.folder, self._scores = Path(folder), scores
        self.run: dict[str, Any] = read_versioned(self.folder / "run.json", AUDIT_FORMAT)

    @cached_property
    def heads(self) -> pd.DataFrame:
        heads = read_csv(self.folder / "heads.csv", dtype={"role": str})
        return heads.fillna({"role": ""}).copy()

    @cached_property
    def live_heads(self) -> pd.DataFrame:
        """Less the pruned ones, which still attend but reach nothing."""
        return self.heads[~self.heads["pruned"].astype(bool)] if "pruned" in self.heads else self.heads

    @cached_property
    def scores(self) -> pd.DataFrame:
        return pd.read_parquet(self.folder / "scores.parquet") if self._scores is None else self._scores

    @cached_property
    def articles(self) -> pd.DataFrame:
        return pd.DataFrame(row for _, row in read_json_lines(self.folder / "articles.jsonl"))

    @cached_property
    def positions(self) -> pd.DataFrame | None:
        """Per encoder layer, how often a state is nearest to its own word."""
        return read_csv(file) if (file := self.folder / "positions.csv").is_file() else None

    @cached_property
    def norm_weighted(self) -> "Audit | None":
        """The same audit with each weight scaled by the size of its value, if that was asked for."""
        return Audit(self.folder / "norm") if (self.folder / "norm").is_dir() else None

    def trained_with(self, section: str) -> dict[str, Any]:
        """What that section of the model's settings said, if Headwise trained it."""
        return self.run["model"].get("training", {}).get("settings", {}).get(section, {})

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    def __repr__(self) -> str:
        return f"<Audit of {self.run['model']['name']} on {self.run['articles']} articles, in {self.folder}>"

    def _repr_html_(self) -> str:
        return notebook_frame(self.report)


def check_audit_target(out: Path) -> None:
    """An audit replaces an earlier audit, and nothing else."""
    names = names_to_replace(out)
    if foreign := sorted(names - set(AUDIT_FILES) if {"run.json", "heads.csv"} <= names else names):
        raise HeadwiseError(f"{out} holds {foreign[0]}, which is no part of an audit. Name a new or empty folder.")
