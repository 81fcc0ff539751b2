"""What an audit's run.json and articles.jsonl must say. Keys that not every release wrote have defaults."""

from typing import Any, Self

from pydantic import model_validator

from headwise.jobs.facts import InputSettings, KindFacts, Named, Resampling, TaggerNames, Versions
from headwise.results.run_facts import Facts


class _Model(Named):
    architecture: str
    parameters: int
    training: dict[str, Any] = {}
    prompt: str | None = None
    notes: list[str] = []


class _Rouge(Facts):
    rouge1: float
    rouge2: float
    rougeL: float
    rougeLsum: float


class _Intervals(Facts):
    rouge1: list[float]
    rouge2: list[float]
    rougeL: list[float]
    rougeLsum: list[float]


class _MeanRouge(_Rouge):
    intervals: _Intervals


class _Analysis(Resampling):
    min_articles: int
    positional_ratio: float
    pos_kl_excess: float
    nep_ratio: float
    sink_mass: float


class _AuditSettings(InputSettings):
    analysis: _Analysis


class _Counts(Facts):
    articles_cut_at_max_words: int
    words_past_max_words: int
    articles_cut_at_model_limit: int
    words_past_model_limit: int
    summary_words_past_model_limit: int
    empty_summaries: int


class _Class(Facts):
    articles: int
    units: int
    words: int
    word_share: float
    summary_share: float | None = None
    top_words: dict[str, int]
    notes: list[str]
    definition: dict[str, Any]


class AuditFacts(Facts):
    model: _Model
    kinds: list[KindFacts]
    corpus: dict[str, Any]
    articles: int
    units: int | None = None
    taggers: TaggerNames | None
    settings: _AuditSettings
    rouge: _MeanRouge | None
    lead_rouge: _MeanRouge | None
    article_shares: dict[str, float | None]
    summary_shares: dict[str, float | None]
    counts: _Counts
    versions: Versions
    pruned_heads: list[str] | None = None
    view: str | None = None
    classes: dict[str, _Class] = {}

    @model_validator(mode="after")
    def _says_its_view(self) -> Self:
        if self.pruned_heads is not None and self.view is None:  # one release brought both
            raise ValueError("it lacks view")
        return self


class ArticleFacts(Facts):
    """A line of articles.jsonl."""

    id: str
    unit: int | None = None
    text: str
    offsets: list[Any]
    pos: list[str] | None
    ner: list[str] | None
    classes: dict[str, list[int]] = {}
    summary: str
    reference: str | None
    rouge: _Rouge | None
    lead_rouge: _Rouge | None
