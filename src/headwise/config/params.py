"""The settings of a study as a whole."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Self

from pydantic import Discriminator, Field, Tag, model_validator

from headwise.config.base import Count, Name, Positive, Seed, Settings, Share, Weight, validated
from headwise.config.checks import Explanations, FaithfulnessCheck
from headwise.config.interventions import Interventions
from headwise.config.limits import MAX_COUNT, MAX_ENTRIES
from headwise.config.machines import Machines
from headwise.config.models import PretrainedModel, TrainedModel
from headwise.config.timeline import TimelineSettings
from headwise.config.yaml_file import read_yaml
from headwise.errors import HeadwiseError, check_format

PARAMS_FORMAT = 1


class Corpus(Settings):
    max_words: Positive = 400
    test_articles: Positive = 1000
    validation_articles: Positive = 100


class TaggerTraining(Settings):
    train: Annotated[list[str], Field(min_length=1)]
    validation: list[str] = []
    epochs: Annotated[int, Field(ge=1, le=10_000)] = 8
    width: Annotated[int, Field(ge=1, le=4096)] = 128
    seed: Seed = 1


# Told apart by type, so that an error speaks of the one that was meant. `_describe` leaves bracketed tags out.
TaggerChoice = Annotated[
    Annotated[str, Tag("[name]")] | Annotated[TaggerTraining, Tag("[training]")],
    Discriminator(lambda value: "[training]" if isinstance(value, dict | TaggerTraining) else "[name]"),
]


class Tagging(Settings):
    """Each half is `lexicon`, a hub name or a folder, or the settings of a Flair tagger to train."""

    pos: TaggerChoice
    ner: TaggerChoice
    allow_demo_tagger: bool = False


class Analysis(Settings):
    batch_size: Positive = 16
    partners: Positive = 20
    resamples: Annotated[int, Field(ge=100, le=100_000)] = 1000
    min_articles: Annotated[int, Field(ge=3, le=MAX_COUNT)] = 30
    false_discovery_rate: Annotated[float, Field(gt=0, lt=1)] = 0.05
    positional_ratio: Share = 0.6
    pos_kl_excess: Weight = 0.1
    nep_ratio: Weight = 1.5
    sink_mass: Share = 0.9
    article_mass: Share = 0.1
    copy_score: Share = 0.1
    repeat_score: Share = 0.4
    piece_share: Share = 0.25
    piece_ratio: Weight = 3
    class_ratio: Weight = 1.5
    norm_weighted: bool = False
    match_articles: Count = 32
    show: Annotated[list[str | Count], Field(max_length=30)] = []  # ids of articles that the viewer holds too


class Params(Settings):
    format: Positive
    profile: Name
    seeds: Annotated[list[Seed], Field(max_length=MAX_ENTRIES)]
    corpus: Corpus
    tagging: Tagging
    models: dict[Name, TrainedModel]
    pretrained: dict[Name, PretrainedModel]
    analysis: Analysis
    classes: str | list[str] | None = None  # files of the user's word classes, or examples' names
    interventions: Interventions = Interventions()
    timeline: TimelineSettings = TimelineSettings()
    faithfulness: FaithfulnessCheck = FaithfulnessCheck()
    explain: Explanations = Explanations()
    machines: Machines = Machines()
    publish: Annotated[str, Field(pattern=r"\.csv$")] | None = None
    publish_tables: Annotated[str, Field(min_length=1)] | None = None

    @model_validator(mode="after")
    def _check_runs(self) -> Self:
        names = [f"{model}-{seed}" for model in self.models for seed in self.seeds] + list(self.pretrained)
        if not names:
            raise ValueError("nothing to study: list a model and a seed, or a pretrained model")
        if repeated := sorted(name for name, count in Counter(names).items() if count > 1):
            raise ValueError(f"seeds, models and pretrained name the run {repeated[0]} twice")
        if unknown := sorted(self.interventions.per_model.keys() - {*self.models, *self.pretrained}):
            raise ValueError(f"interventions.per_model names {unknown[0]}, which is not under models or pretrained")
        if self.explain.riskiest > self.faithfulness.articles:
            raise ValueError(
                "explain.riskiest takes summaries from the faithfulness check: raise faithfulness.articles"
            )
        return self


def load_params(path: Path = Path("params.yaml")) -> Params:
    if not path.exists():
        raise HeadwiseError(f"{path} not found. Work inside a study; `headwise init DIR` makes one.")
    values = read_yaml(path)
    if isinstance(values, dict) and "format" in values:
        check_format(values["format"], PARAMS_FORMAT, path)
    return validated(Params, values, path)
