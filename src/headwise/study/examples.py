"""The examples that a study's model learns from."""

from headwise.config import TrainedModel
from headwise.corpus.splits import load_records, load_split
from headwise.study.runs import Study
from headwise.study.tags import study_taggers
from headwise.training.census import Examples
from headwise.training.guides import TaggedExamples


def training_examples(study: Study, settings: TrainedModel) -> tuple[Examples, Examples]:
    """Those to train on, and those to validate on."""
    validation = load_split(study.splits, "validation", settings.training.validation_articles)
    train = load_split(study.splits, "train")
    if not settings.needs_tags:
        return train, validation
    # The tag cache makes this a look-up for every seed and model but the first.
    count = max(each.articles for each in settings.training.supervision if each.tag is not None)
    texts = [record.text(study.params.corpus.max_words) for record in load_records(study.splits, "train", count)]
    return TaggedExamples(train, study_taggers(study).tag(texts, "training articles")), validation
