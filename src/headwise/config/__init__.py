"""params.yaml as typed, validated settings. docs/settings.md describes each key."""

from headwise.config.base import Count, Fraction, Name, Positive, Seed, Settings, Share, Weight, validated
from headwise.config.interventions import Intervention, Interventions
from headwise.config.loading import Loading
from headwise.config.models import (
    Architecture,
    CopyWarmup,
    Decoding,
    Lesson,
    Lora,
    PretrainedModel,
    TrainedModel,
    Training,
)
from headwise.config.params import (
    PARAMS_FORMAT,
    Analysis,
    Corpus,
    Params,
    TaggerChoice,
    TaggerTraining,
    Tagging,
    load_params,
)

__all__ = [
    "Analysis",
    "Architecture",
    "CopyWarmup",
    "Corpus",
    "Count",
    "Decoding",
    "Fraction",
    "Intervention",
    "Interventions",
    "Lesson",
    "Loading",
    "Lora",
    "Name",
    "PARAMS_FORMAT",
    "Params",
    "Positive",
    "PretrainedModel",
    "Seed",
    "Settings",
    "Share",
    "TaggerChoice",
    "TaggerTraining",
    "Tagging",
    "TrainedModel",
    "Training",
    "Weight",
    "load_params",
    "validated",
]
