"""What every intervention starts from, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from headwise.config import Decoding, Intervention
from headwise.corpus.records import Record
from headwise.files import digest
from headwise.heads.head import Head
from headwise.jobs.intervene.choice import Roles, is_cross
from headwise.jobs.sharing import SharedWork, chunked
from headwise.models.summarizer import Summarizer
from headwise.text.words import Text


@dataclass(frozen=True)
class Trial:
    summarizer: Summarizer
    records: Sequence[Record]
    texts: Sequence[Text]
    decoding: Decoding
    settings: Intervention
    roles: Roles  # of the specialised heads, if an audit named them
    work: SharedWork
    _summaries: dict[int, str] = field(default_factory=dict)

    def summary(self, article: int) -> str:
        """The unedited model's, decoded alone as the edited ones are."""
        if article not in self._summaries:
            self._summaries[article] = self.summarizer.summarize_exactly(self.texts[article], self.decoding)
        return self._summaries[article]

    def first(self, count: int | None) -> "Trial":
        return replace(self, records=self.records[:count], texts=self.texts[:count])

    def each_article(self) -> list[Sequence[int]]:
        return chunked(range(len(self.texts)), 1)

    def seed(self, *purpose: object) -> int:
        """A draw depends on the setting and on what it is for, never on what was drawn before."""
        return int(digest(self.settings.seed, purpose)[:15], 16)

    def random(self, *purpose: object) -> np.random.Generator:
        return np.random.default_rng(self.seed(*purpose))

    def describe(self, head: Head) -> dict[str, Any]:
        return {**head._asdict(), "role": " ".join(self.roles.get(head, ()))}

    def cross_heads(self) -> list[Head]:
        return [head for kind in self.summarizer.kinds if is_cross(kind) for head in kind.all_heads()]


@dataclass
class Outcome:
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)  # by file name, without .csv
    examples: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # for the report
    crafted: dict[str, np.ndarray] = field(default_factory=dict)  # by the row of attack.csv
