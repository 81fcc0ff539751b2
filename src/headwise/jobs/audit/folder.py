"""An audit's folder, read back. docs/formats.md describes its files."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from headwise.config import Analysis, validated
from headwise.console import say
from headwise.errors import HeadwiseError
from headwise.files import read_versioned
from headwise.heads.head import Kind
from headwise.jobs.audit.facts import AuditFacts
from headwise.jobs.audit.files import read_articles, read_heads, read_positions, read_rows, read_scores
from headwise.jobs.rank.tables import COLUMNS, RankingFacts
from headwise.metrics.roles import favours_token, reads_article
from headwise.results.file_list import has_changed
from headwise.results.ownership import check_replaceable
from headwise.results.result_folder import notebook_frame
from headwise.results.stored import check_unchanged, read_object, read_table
from headwise.tagging.classes.definitions import WordClass, load_classes
from headwise.text.copies import units_of

AUDITS, AUDIT_FORMAT = "audits", 1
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
        if "holds" in self.run:
            raise HeadwiseError(f"{folder} is not an audit's folder: its run.json is that of {self.run['holds']}.")
        AuditFacts.check(self.run, self.folder / "run.json")
        self._note_edits("run.json")

    @cached_property
    def heads(self) -> pd.DataFrame:
        heads = read_heads(self.folder / "heads.csv", self.run)
        self._note_edits("heads.csv")
        return heads

    @cached_property
    def live_heads(self) -> pd.DataFrame:
        """Less the pruned ones, which still attend but reach nothing."""
        return self.heads[~self.heads["pruned"].astype(bool)] if "pruned" in self.heads else self.heads

    @cached_property
    def reading_heads(self) -> pd.DataFrame:
        """The live heads with enough attention on words for their tag metrics and offsets to mean something."""
        rows = self.live_heads.to_dict("records")
        return self.live_heads.loc[[head["role"] != "sink" and reads_article(head, self.analysis) for head in rows]]

    @cached_property
    def tag_heads(self) -> pd.DataFrame:
        """Those of the reading heads whose POS-KL and NEP speak of tags, and not of one token."""
        return self.reading_heads.loc[[not favours_token(roles) for roles in self.reading_heads["role"]]]

    @cached_property
    def analysis(self) -> Analysis:
        """A setting that is newer than the audit has its default."""
        stated = {key: value for key, value in self.run["settings"]["analysis"].items() if key in Analysis.model_fields}
        return validated(Analysis, stated, self.folder / "run.json")

    @property
    def classes(self) -> dict[str, dict[str, Any]]:
        """The user's classes by name, each with its `definition` and what it matched."""
        return self.run.get("classes", {})

    @cached_property
    def word_classes(self) -> tuple[WordClass, ...]:
        """Those classes, to mark other articles with."""
        return load_classes([{name: facts["definition"]} for name, facts in self.classes.items()])

    @cached_property
    def writing_kind(self) -> Kind | None:
        """The heads through which the summary reads the article: cross-attention, or all of a decoder-only model's."""
        kinds = (Kind(**kind) for kind in self.run["kinds"])
        return next((kind for kind in kinds if kind.region == ("summary", "article")), None)

    @property
    def decoder_only(self) -> bool:
        return self.writing_kind is not None and self.writing_kind.decoder_only

    @cached_property
    def scores(self) -> pd.DataFrame:
        if self._scores is not None:
            return self._scores
        scores = read_scores(self.folder / "scores.parquet", self.run, self.articles["id"].tolist())
        self._note_edits("scores.parquet")
        return scores

    @cached_property
    def articles(self) -> pd.DataFrame:
        articles = read_articles(self.folder / "articles.jsonl", self.run)
        self._note_edits("articles.jsonl")
        return articles

    @cached_property
    def units(self) -> np.ndarray:
        """A number for each article, which its copies share."""
        stored = "unit" in self.articles
        return self.articles["unit"].to_numpy() if stored else units_of(self.articles["text"].tolist())

    @cached_property
    def rows(self) -> dict[str, np.ndarray]:
        """The attention rows that were kept for matching heads."""
        return read_rows(self.folder / "rows.npz", self.run)

    @cached_property
    def viewer(self) -> dict[str, Any]:
        return read_object(self.folder / "viewer.json")

    @cached_property
    def speed(self) -> dict[str, Any]:
        """Empty for an audit by the first release."""
        return read_object(file) if (file := self.folder / "speed.json").is_file() else {}

    @cached_property
    def positions(self) -> pd.DataFrame | None:
        """Per encoder layer, how often a state is nearest to its own word."""
        return read_positions(self.folder / "positions.csv", self.run)

    @cached_property
    def ranking(self) -> pd.DataFrame | None:
        """How much the model needs each head, if that was asked for."""
        if "ranking" not in self.run:
            return None
        RankingFacts.check(self.run, self.folder / "run.json")
        check_unchanged(file := self.folder / "ranking.csv")
        COLUMNS["ranking"].check(file, table := read_table(file, COLUMNS["ranking"].texts.split()))
        return table

    @cached_property
    def norm_weighted(self) -> "Audit | None":
        """The same audit with each weight scaled by the size of its value, if that was asked for."""
        asked = self.run["settings"]["analysis"].get("norm_weighted") and self.run.get("view") != "norm"
        return Audit(self.folder / "norm") if asked else None

    def check_roles(self) -> None:
        """Refuse a damaged table of heads now, before a model is loaded for its sake."""
        _ = self.heads

    def check_tables(self) -> None:
        """Refuse damaged heads, articles or scores now, before slow work on the other files."""
        _ = self.heads, self.scores

    def _note_edits(self, name: str) -> None:
        """A whole file may have been edited on purpose, to give a head a role, say."""
        if has_changed(file := self.folder / name):
            say(f"Warning: {file} has changed since the audit wrote it, and is read as it is now.", once=True)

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
    check_replaceable(out, AUDITS)
