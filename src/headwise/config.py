"""params.yaml as typed, validated settings. docs/settings.md describes each key."""

import difflib
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, ValidationError, model_validator
from pydantic_core import ErrorDetails

from headwise.errors import HeadwiseError, check_format

PARAMS_FORMAT = 1

Count = Annotated[int, Field(ge=0)]
Positive = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
# A name becomes part of a path, a DVC stage name and a command line, where a dot, a space or a quote would be syntax.
Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]*$")]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                close = difflib.get_close_matches(str(key), cls.model_fields, n=1)
                hint = f"Did you mean '{close[0]}'?" if close else f"Known: {', '.join(cls.model_fields)}."
                raise ValueError(f"unknown setting '{key}'. {hint}")
        return values


class Corpus(Settings):
    max_words: Positive = 400
    test_articles: Positive = 1000
    validation_articles: Positive = 100


class TaggerTraining(Settings):
    train: Annotated[list[str], Field(min_length=1)]
    validation: list[str] = []
    epochs: Positive = 8
    width: Positive = 128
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


class Architecture(Settings):
    vocabulary: Annotated[int, Field(ge=10)] = 50_000
    encoder_layers: Positive = 4
    decoder_layers: Positive = 4
    heads: Positive = 8
    width: Positive = 512
    feed_forward: Positive = 2048
    dropout: Fraction = 0.2

    @model_validator(mode="after")
    def _check_width(self) -> Self:
        if self.width % self.heads or self.width % 2:
            raise ValueError(f"width ({self.width}) must be even and a multiple of heads ({self.heads})")
        return self


class CopyWarmup(Settings):
    steps: Count = 0
    batch_size: Positive = 32
    window: Positive = 48
    span: Positive = 16

    @model_validator(mode="after")
    def _check_span(self) -> Self:
        if self.span > self.window:
            raise ValueError(f"span ({self.span}) must fit in window ({self.window})")
        return self


class Lesson(Settings):
    """A part of the length curriculum: some steps on the first words of each article."""

    steps: Positive
    max_words: Positive
    batch_tokens: Positive | None = None


class Training(Settings):
    steps: Positive = 200_000
    batch_tokens: Positive = 4096
    accumulate: Positive = 1
    max_summary_words: Positive = 100
    schedule: Literal["noam", "linear"] = "noam"
    learning_rate: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 2.0
    warmup_steps: Count = 8000
    adam_beta2: Fraction = 0.998
    weight_decay: Weight = 0.0
    max_grad_norm: Weight = 0.0
    label_smoothing: Fraction = 0.0
    validate_every: Positive = 10_000
    validation_articles: Positive = 1000
    data_seed: Seed | None = None
    compile: bool = False
    copy_warmup: CopyWarmup = CopyWarmup()
    curriculum: list[Lesson] = []

    @property
    def total_steps(self) -> int:
        return self.copy_warmup.steps + sum(lesson.steps for lesson in self.curriculum) + self.steps


class Decoding(Settings):
    """A setting that is left out keeps the checkpoint's own value."""

    beams: Positive | None = None
    min_length: Count | None = None
    max_length: Positive | None = None
    length_penalty: Annotated[float, Field(allow_inf_nan=False)] | None = None
    coverage_penalty: Weight | None = None
    block_ngrams: Count | None = None

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if self.min_length and self.max_length and self.min_length > self.max_length:
            raise ValueError(f"min_length ({self.min_length}) is above max_length ({self.max_length})")
        return self


class TrainedModel(Settings):
    """Trained once per seed: a copy transformer from scratch, or a checkpoint fine-tuned."""

    architecture: Architecture | None = None
    checkpoint: str | None = None
    training: Training
    decoding: Decoding

    @model_validator(mode="after")
    def _check_origin(self) -> Self:
        if (self.architecture is None) == (self.checkpoint is None):
            raise ValueError("give either architecture (to train from scratch) or checkpoint (to fine-tune)")
        return self


class PretrainedModel(Settings):
    """Audited as it is."""

    checkpoint: str
    articles: Positive | None = None
    decoding: Decoding = Decoding()


class Analysis(Settings):
    batch_size: Positive = 16
    partners: Positive = 20
    resamples: Annotated[int, Field(ge=100)] = 1000
    min_articles: Annotated[int, Field(ge=3)] = 30
    false_discovery_rate: Annotated[float, Field(gt=0, lt=1)] = 0.05
    positional_ratio: Share = 0.6
    pos_kl_excess: Weight = 0.1
    nep_ratio: Weight = 1.5
    sink_mass: Share = 0.9


class Params(Settings):
    format: Positive
    profile: Name
    seeds: list[Seed]
    corpus: Corpus
    tagging: Tagging
    models: dict[Name, TrainedModel]
    pretrained: dict[Name, PretrainedModel]
    analysis: Analysis

    @model_validator(mode="after")
    def _check_runs(self) -> Self:
        names = [f"{model}-{seed}" for model in self.models for seed in self.seeds] + list(self.pretrained)
        if not names:
            raise ValueError("nothing to study: list a model and a seed, or a pretrained model")
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise ValueError(f"seeds, models and pretrained name the run {repeated[0]} twice")
        return self


S = TypeVar("S", bound=Settings)


def validated(kind: type[S], values: object, where: object) -> S:
    """Check values against a settings class. The error names each wrong key and value."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems = "\n".join(f"  {_describe(problem)}" for problem in error.errors())
        raise HeadwiseError(f"{where} has wrong settings:\n{problems}") from None


def _describe(problem: ErrorDetails) -> str:
    key = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
    found = "" if isinstance(problem["input"], dict) else f" (found {problem['input']!r})"
    return f"{key or 'top level'}: {problem['msg'].removeprefix('Value error, ')}{found}"


def load_params(path: Path = Path("params.yaml")) -> Params:
    from ruamel.yaml import YAML, YAMLError  # YAML 1.2, as DVC reads it: 1e-3 is a number, a repeated key an error

    try:
        values = YAML(typ="safe").load(path)
    except FileNotFoundError:
        raise HeadwiseError(f"{path} not found. Work inside a study; `headwise init DIR` makes one.") from None
    except YAMLError as error:
        raise HeadwiseError(f"{path} is not valid YAML: {error}") from None
    if isinstance(values, dict) and "format" in values:
        check_format(values["format"], PARAMS_FORMAT, path)
    return validated(Params, values, path)
