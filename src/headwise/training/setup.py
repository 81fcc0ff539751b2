"""Builds a model for training, and the batches that it will learn from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from headwise.config import Architecture, TrainedModel
from headwise.config.limits import MAX_COUNT
from headwise.corpus.records import kept_columns
from headwise.errors import HeadwiseError
from headwise.models.lengths import MAX_TOKENS
from headwise.models.word.copy_transformer import CopyTransformer, VariantTransformer
from headwise.models.word.recurrent import RecurrentModel
from headwise.models.word.summarizer import CopySummarizer
from headwise.models.word.vocabulary import Vocabulary
from headwise.text.sentences import one_sentence_per_line
from headwise.training.batches import BatchSource, SummaryBatches, TrainingSchedule
from headwise.training.census import Census, Examples, rows_of, take_census
from headwise.training.supervision import supervise
from headwise.training.trainee import Trainee

_VARIANT_SETTINGS = ("attention", "recurrent", "memory_hops", "coattention", "pruning")
_LONGEST_CHECKED = 16  # So many of the longest rows are checked, since an article and its summary must fit together.


@dataclass(frozen=True)
class Setup:
    census: Census  # It is of the training articles.
    course: TrainingSchedule
    validation: SummaryBatches
    trainee: Trainee


def set_up(
    settings: TrainedModel, train: Examples, validation: Examples, *, seed: int, data_seed: int, max_words: int | None
) -> Setup:
    training, architecture = settings.training, settings.architecture
    most = MAX_COUNT if settings.checkpoint else MAX_TOKENS["article"]  # A pretrained model cuts at its own limit.
    max_words = min(max_words or most, most)
    limits = (max_words, training.max_summary_words)
    census = take_census(train, *limits, "training", queries=architecture is not None and architecture.coattention)
    validation_census = take_census(validation, *limits, "validation")
    trainee = _initialise(settings, census, max_words, seed)
    summarizer = trainee.summarizer
    summarizer.make_savable()
    summarizer.decoding_settings(settings.decoding)  # A wrong decoding setting is refused before training.
    reads_query = isinstance(summarizer, CopySummarizer) and summarizer.model.reads_query
    source = BatchSource(
        train, census, summarizer.training_batch, *limits, reads_query, columns=summarizer.prompt_columns()
    )
    held_out = replace(source, examples=validation, census=validation_census)
    _check_rows(source, "training")
    _check_rows(held_out, "validation")
    guides = supervise(summarizer, training.supervision, train, *limits)
    course = TrainingSchedule(replace(source, guides=guides), training, data_seed)
    batches = SummaryBatches(held_out, max_words, training.batch_tokens, [0])
    return Setup(census, course, batches, trainee)


def build_model(architecture: Architecture, vocabulary: Vocabulary, **config: Any) -> CopySummarizer:
    """Build a model with random weights. `config` may give `label_smoothing` and `max_words`."""
    values = architecture.model_dump(exclude={"vocabulary", "residual_scale"})
    variant = {name: value for name in _VARIANT_SETTINGS if (value := values.pop(name))}
    kind = RecurrentModel if architecture.recurrent else VariantTransformer if variant else CopyTransformer
    model = kind(kind.config_class(len(vocabulary), **values, **variant, **config))
    if isinstance(model, CopyTransformer):
        model.scale_residuals(architecture.residual_scale)
    return CopySummarizer(model, vocabulary)


def _check_rows(source: BatchSource, what: str) -> None:
    """Refuse a row that is too long or lacks a column now, and not only when its batch comes up."""
    for number, row in enumerate(rows_of(source.examples) if source.columns else (), 1):
        place = f"Row {number} of the {what} articles"
        if empty := [name for name, text in kept_columns(row, source.columns, place) if not text]:
            raise HeadwiseError(f"{place}: the column {empty[0]!r}, which the prompt names, is empty.")
    census = source.census
    longest = np.argsort(-(census.article_lengths + census.summary_lengths))[:_LONGEST_CHECKED]
    for index in sorted({*census.long_rows, *longest.tolist()}):
        row = source.examples[index]
        article, summary = source.article(row["article"], row), one_sentence_per_line(row["summary"])
        try:
            source.collate([article], [summary], source.max_words, source.max_summary_words)
        except HeadwiseError as error:
            raise HeadwiseError(f"Row {index + 1} of the {what} articles: {error}") from None


def _initialise(settings: TrainedModel, census: Census, max_words: int, seed: int) -> Trainee:
    torch.manual_seed(seed)
    smoothing = settings.training.label_smoothing
    if settings.architecture is None:
        if smoothing:
            raise HeadwiseError("label_smoothing applies to a model trained from scratch. Leave it out to fine-tune.")
        from headwise.training.fine_tuning import from_checkpoint

        return from_checkpoint(settings, seed)
    vocabulary = Vocabulary.most_frequent(census.counts, settings.architecture.vocabulary)
    return Trainee(build_model(settings.architecture, vocabulary, label_smoothing=smoothing, max_words=max_words))
