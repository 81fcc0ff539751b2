"""What each kind of run.json must say. Keys that not every release wrote have defaults."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from headwise.errors import HeadwiseError
from headwise.heads.head import Side


class Facts(BaseModel):
    model_config = ConfigDict(strict=True)

    @classmethod
    def check(cls, values: object, place: object) -> None:
        try:
            cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"]))
            fault = f"it lacks {key}" if problem["type"] == "missing" else f"{key or 'top level'}: {problem['msg']}"
            raise damaged(place, fault) from None


def damaged(file: Path | object, fault: str) -> HeadwiseError:
    return HeadwiseError(
        f"{file} is not as Headwise wrote it: {fault}. Restore it, or run its command again into a new folder."
    )


class _Named(Facts):
    name: str


class _Model(_Named):
    architecture: str
    parameters: int
    training: dict[str, Any] = {}


class _Kind(_Named):
    model_config = ConfigDict(extra="forbid")

    queries: Side
    keys: Side
    layers: int
    heads: int


class _Versions(Facts):
    headwise: str


class _Taggers(Facts):
    pos: str
    ner: str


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


class _Resampling(Facts):
    resamples: int
    false_discovery_rate: float


class _Analysis(_Resampling):
    min_articles: int
    positional_ratio: float
    pos_kl_excess: float
    nep_ratio: float
    sink_mass: float


class _Settings(Facts):
    max_words: int
    decoding: dict[str, Any] | None


class _AuditSettings(_Settings):
    analysis: _Analysis


class _Counts(Facts):
    articles_cut_at_max_words: int
    articles_cut_at_model_limit: int
    words_past_model_limit: int
    summary_words_past_model_limit: int
    empty_summaries: int


class AuditFacts(Facts):
    model: _Model
    kinds: list[_Kind]
    corpus: dict[str, Any]
    articles: int
    taggers: _Taggers
    settings: _AuditSettings
    rouge: _MeanRouge | None
    lead_rouge: _MeanRouge | None
    article_shares: dict[str, float | None]
    summary_shares: dict[str, float | None]
    counts: _Counts
    versions: _Versions
    pruned_heads: list[str] | None = None
    view: str | None = None

    @model_validator(mode="after")
    def _says_its_view(self) -> Self:
        if self.pruned_heads is not None and self.view is None:  # one release brought both
            raise ValueError("it lacks view")
        return self


class ArticleFacts(Facts):
    """A line of articles.jsonl."""

    id: str
    text: str
    offsets: list[Any]
    pos: list[str]
    ner: list[str]
    summary: str
    reference: str | None
    rouge: _Rouge | None
    lead_rouge: _Rouge | None


class TableFacts(Facts):
    tables: list[str]


class ComparisonFacts(TableFacts):
    runs: dict[str, str]
    generated: bool
    settings: _Resampling
    notes: list[str]
    versions: _Versions


class InterventionFacts(TableFacts):
    """All that is said of a model whose budget is no articles."""

    model: _Named
    articles: int
    versions: _Versions


class _Interventions(Facts):
    min_delta_nll: float
    epsilon: float
    curve: list[float]
    strength: float
    decoded_articles: int | None


class _InterventionSettings(_Settings):
    interventions: _Interventions


class TrialFacts(Facts):
    """What is also said once there are articles."""

    kinds: list[_Kind]
    copy_head: str | None
    corpus: dict[str, Any]
    articles_cut: int
    loss_of: str
    audit_articles: int | None
    taggers: _Taggers | None
    settings: _InterventionSettings
