"""What every intervention works with: the model, the articles, the settings and the heads' roles."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from headwise.config import Decoding, Intervention
from headwise.corpus.records import Record
from headwise.files import digest
from headwise.heads.head import Head
from headwise.jobs.audit.folder import Audit
from headwise.jobs.intervene.choice import Roles, is_cross
from headwise.jobs.sharing import SharedWork, chunked
from headwise.models.summarizer import Forced, Summarizer
from headwise.models.summary import Summary
from headwise.statistics.effects import by_unit
from headwise.statistics.over_articles import Columns
from headwise.tagging.taggers import Taggers
from headwise.tagging.tagset import Tags
from headwise.text.copies import units_of
from headwise.text.words import Text


@dataclass(frozen=True)
class InterventionContext:
    summarizer: Summarizer
    records: Sequence[Record]
    texts: Sequence[Text]
    decoding: Decoding
    settings: Intervention
    roles: Roles  # of the specialised heads, if an audit named them
    work: SharedWork
    audit: Audit | None = None
    taggers: Taggers | None = None
    tags: Sequence[Tags] = ()  # of the articles, if a job needs them
    _summaries: dict[int, Summary] = field(default_factory=dict)

    @cached_property
    def units(self) -> np.ndarray:
        """A number for each article, which its copies share. Only what the model reads is compared."""
        return units_of([text.text for text in self.texts])

    @property
    def unit_count(self) -> int:
        return len(set(self.units))

    def by_unit(self, values: Columns) -> Columns:
        """Every mean, interval and test starts from this, so that copies of an article count once."""
        return by_unit(values, self.units)

    def different_articles(self) -> list[int]:
        """The first of each article's copies."""
        return sorted(np.unique(self.units, return_index=True)[1].tolist())

    def forced(self, article: int, references: Sequence[str | None]) -> Forced:
        """The summary whose loss is measured."""
        return references[article] or self.written(article).forced

    def summary(self, article: int) -> str:
        return self.written(article).text

    def written(self, article: int) -> Summary:
        """The unedited model's, decoded alone as the edited ones are."""
        if article not in self._summaries:
            self._summaries[article] = self.summarizer.search([self.texts[article]], self.decoding)[0]
        return self._summaries[article]

    def first(self, count: int | None) -> "InterventionContext":
        return replace(self, records=self.records[:count], texts=self.texts[:count], tags=self.tags[:count])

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
