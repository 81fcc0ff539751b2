"""The examples that a study's model learns from."""

from headwise.config import TrainedModel
from headwise.corpus.splits import load_split
from headwise.ops.study import Study
from headwise.training.census import Examples


def training_examples(study: Study, settings: TrainedModel) -> tuple[Examples, Examples]:
    """Those to train on, and those to validate on."""
    validation = load_split(study.splits, "validation", settings.training.validation_articles)
    return load_split(study.splits, "train"), validation
