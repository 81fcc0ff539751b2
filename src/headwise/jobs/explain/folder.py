"""An explanation's folder, read back. docs/explain.md describes its files."""

from collections.abc import Mapping
from functools import cached_property

import pandas as pd

from headwise.jobs.facts import KindFacts, Named, Versions
from headwise.results.columns import Columns
from headwise.results.result_folder import ResultFolder, Row, Tables
from headwise.results.run_facts import TableFacts
from headwise.text.words import Text, split_words

_COLUMNS = {
    "words": Columns("word token source_word", "position start end log_prob source_start source_share"),
    "heads": Columns("word kind attended_word", "position layer head effect estimate exact", "checked"),
    "sources": Columns("word source_word read_by", "position source_start share"),
    "rivals": Columns("word token", "position rank log_prob", "written"),
}


class ExplanationFacts(TableFacts):
    model: Named
    kinds: list[KindFacts]
    id: str
    article: str
    summary: str
    word: int
    versions: Versions


class Explanation(ResultFolder):
    """`words` has a row for each word of the summary, and `heads` one for each word and head."""

    WHAT, FORMAT = "explanations", 1
    FACTS = ExplanationFacts

    @classmethod
    def columns(cls) -> Mapping[str, Columns]:
        return _COLUMNS

    @property
    def words(self) -> pd.DataFrame:
        return self.tables["words"]

    @property
    def heads(self) -> pd.DataFrame:
        return self.tables["heads"]

    @cached_property
    def article(self) -> Text:
        """As far as the model read it."""
        return split_words(self.run["article"])

    @cached_property
    def summary(self) -> Text:
        return split_words(self.run["summary"])

    def rows_of(self, name: str, word: int) -> list[Row]:
        """A table's rows about one word."""
        return self._by_word[name].get(word, [])

    @cached_property
    def _by_word(self) -> dict[str, dict[int, list[Row]]]:
        found: dict[str, dict[int, list[Row]]] = {name: {} for name in _COLUMNS}
        for name, rows in found.items():
            for row in self.table(name):
                rows.setdefault(row["position"], []).append(row)
        return found

    def headline(self) -> dict[str, float]:
        log_probs = self.words["log_prob"]
        return {"mean_log_prob": float(log_probs.mean()), "least_log_prob": float(log_probs.min())}

    def _check_whole(self, tables: Tables) -> None:
        self.check_listed(tables, *_COLUMNS)
        self.check_rows(tables, "words", len(self.summary), "run.json")
