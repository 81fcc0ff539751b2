"""A faithfulness check's folder, read back. docs/faithfulness.md describes its files."""

from collections.abc import Mapping
from typing import Any, Literal

from headwise.jobs.facts import Named, Versions
from headwise.results.columns import Columns
from headwise.results.result_folder import ResultFolder, Row, Tables
from headwise.results.run_facts import TableFacts

# Each score, and the features that it is made from. `all` is the risk, and the others show what it owes to the heads.
SCORES = {
    "all": ("overlap", "probability", "heads"),
    "without_heads": ("overlap", "probability"),
    "heads": ("heads",),
    "overlap": ("overlap",),
    "probability": ("probability",),
}
GAIN = "gain_from_heads"
MARKED = 0.5  # a word's risk

_RISKS = "risk " + " ".join(f"risk_{name}" for name in SCORES if name != "all")
_COLUMNS = {
    "words": Columns("id word", f"start end {_RISKS}", "only_in_cut_part"),
    "summaries": Columns(
        "id summary riskiest_word", f"{_RISKS} words marked_words article_words read_words", "support_may_be_cut"
    ),
    "heads": Columns("kind", "layer head share"),
    "evaluation": Columns("level score", "auroc low high cases positives groups"),
}


class FaithfulnessFacts(TableFacts):
    model: Named
    method: Literal["fitted", "probe", "label_free"]
    probe: dict[str, Any] | None
    summaries: int
    words: int
    articles: int
    notes: list[str]
    versions: Versions


class Faithfulness(ResultFolder):
    WHAT, FORMAT = "faithfulness checks", 1
    FACTS = FaithfulnessFacts

    @classmethod
    def columns(cls) -> Mapping[str, Columns]:
        return _COLUMNS

    def _check_whole(self, tables: Tables) -> None:
        self.check_listed(tables, *_COLUMNS)
        for name in ("words", "summaries"):
            self.check_rows(tables, name, self.run[name], "run.json")

    def headline(self) -> dict[str, float]:
        words = self.tables["words"]
        measured = {f"{row['level']}_auroc": row["auroc"] for row in self._measured() if row["score"] == "all"}
        risks = {"mean_risk": self.tables["summaries"]["risk"].mean(), "marked_words": (words["risk"] >= MARKED).mean()}
        return risks | measured

    def metrics(self) -> dict[str, float]:
        return {f"{row['level']}_auroc/{row['score']}": row["auroc"] for row in self._measured()}

    def _measured(self) -> list[Row]:
        return self.table("evaluation")
