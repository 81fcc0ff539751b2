"""A model before training, and the batches that it will learn from."""

from dataclasses import dataclass
from typing import Any

import torch

from headwise.config import Architecture, TrainedModel
from headwise.errors import HeadwiseError
from headwise.models.loading import load_model
from headwise.models.summarizer import Trainable
from headwise.models.word.copy_transformer import CopyTransformer, VariantTransformer
from headwise.models.word.recurrent import RecurrentModel
from headwise.models.word.summarizer import CopySummarizer
from headwise.models.word.vocabulary import Vocabulary
from headwise.text.sentences import one_sentence_per_line
from headwise.training.batches import BatchSource, SummaryBatches, TrainingSchedule
from headwise.training.census import Census, Examples, take_census
from headwise.training.guides import supervise

_VARIANT_SETTINGS = ("attention", "recurrent", "memory_hops", "coattention", "pruning")


@dataclass(frozen=True)
class Setup:
    summarizer: Trainable
    census: Census  # of the training articles
    course: TrainingSchedule
    validation: SummaryBatches


def set_up(
    settings: TrainedModel, train: Examples, validation: Examples, *, seed: int, data_seed: int, max_words: int
) -> Setup:
    training, architecture = settings.training, settings.architecture
    limits = (max_words, training.max_summary_words)
    census = take_census(train, *limits, "training", queries=architecture is not None and architecture.coattention)
    validation_census = take_census(validation, *limits, "validation")
    summarizer = _initialise(settings, census, max_words, seed)
    summarizer.make_savable()
    summarizer.decoding_settings(settings.decoding)  # a wrong one should not wait for training to end
    _check_lengths(summarizer, train, census, limits, "training")
    _check_lengths(summarizer, validation, validation_census, limits, "validation")
    reads_query = isinstance(summarizer, CopySummarizer) and summarizer.model.reads_query
    guides = supervise(summarizer, training.supervision, train, *limits)
    course = TrainingSchedule(
        BatchSource(train, census, summarizer.training_batch, *limits, reads_query, guides), training, data_seed
    )
    held_out = BatchSource(validation, validation_census, summarizer.training_batch, *limits, reads_query)
    return Setup(summarizer, census, course, SummaryBatches(held_out, max_words, training.batch_tokens, [0]))


def build_model(architecture: Architecture, vocabulary: Vocabulary, **config: Any) -> CopySummarizer:
    """With random weights. `config` may give `label_smoothing` and `max_words`."""
    values = architecture.model_dump(exclude={"vocabulary"})
    variant = {name: value for name in _VARIANT_SETTINGS if (value := values.pop(name))}
    model = RecurrentModel if architecture.recurrent else VariantTransformer if variant else CopyTransformer
    return CopySummarizer(model(model.config_class(len(vocabulary), **values, **variant, **config)), vocabulary)


def _check_lengths(
    summarizer: Trainable, examples: Examples, census: Census, limits: tuple[int, int], what: str
) -> None:
    """A row that is too long would otherwise be refused only when its batch comes up."""
    for index in census.long_rows:
        row = examples[index]
        try:
            summarizer.training_batch([row["article"]], [one_sentence_per_line(row["summary"])], *limits)
        except HeadwiseError as error:
            raise HeadwiseError(f"Row {index + 1} of the {what} articles: {error}") from None


def _initialise(settings: TrainedModel, census: Census, max_words: int, seed: int) -> Trainable:
    torch.manual_seed(seed)
    smoothing = settings.training.label_smoothing
    if settings.architecture is None:
        if smoothing:
            raise HeadwiseError("label_smoothing applies to a model trained from scratch. Leave it out to fine-tune.")
        return load_model(str(settings.checkpoint))
    vocabulary = Vocabulary.most_frequent(census.counts, settings.architecture.vocabulary)
    return build_model(settings.architecture, vocabulary, label_smoothing=smoothing, max_words=max_words)
