"""What an intervention's run.json must say."""

from typing import Any

from headwise.jobs.facts import InputSettings, KindFacts, Named, TaggerNames, Versions
from headwise.results.run_facts import Facts, TableFacts


class InterventionFacts(TableFacts):
    """All that is said of a model whose budget is no articles."""

    model: Named
    articles: int
    units: int = 0
    versions: Versions


class _Interventions(Facts):
    min_delta_nll: float
    controls: int
    epsilon: float
    curve: list[float]
    retries: int
    strength: float
    decoded_articles: int | None


class _InterventionSettings(InputSettings):
    interventions: _Interventions


class ArticleRunFacts(Facts):
    """What is also said once there are articles."""

    kinds: list[KindFacts]
    copy_head: str | None
    corpus: dict[str, Any]
    articles_cut: int
    loss_of: str
    audit_articles: int | None
    taggers: TaggerNames | None
    settings: _InterventionSettings
