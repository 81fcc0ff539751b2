"""A model before training, and the batches that it will learn from."""

from dataclasses import dataclass

import torch

from headwise.config import TrainedModel
from headwise.errors import HeadwiseError
from headwise.models.copy_summarizer import CopySummarizer
from headwise.models.copy_transformer import CopyTransformer, CopyTransformerConfig
from headwise.models.loading import load_model
from headwise.models.summarizer import Trainable
from headwise.models.vocabulary import Vocabulary
from headwise.training.batches import Course, Material, SummaryBatches
from headwise.training.census import Census, Examples, take_census


@dataclass(frozen=True)
class Setup:
    summarizer: Trainable
    census: Census  # of the training articles
    course: Course
    validation: SummaryBatches


def set_up(
    settings: TrainedModel, train: Examples, validation: Examples, *, seed: int, data_seed: int, max_words: int
) -> Setup:
    training = settings.training
    limits = (max_words, training.max_summary_words)
    census, validation_census = take_census(train, *limits, "training"), take_census(validation, *limits, "validation")
    summarizer = _initialise(settings, census, max_words, seed)
    summarizer.decoding_settings(settings.decoding)  # a wrong one should not wait for training to end
    course = Course(Material(train, census, summarizer.training_batch, *limits), training, data_seed)
    held_out = Material(validation, validation_census, summarizer.training_batch, *limits)
    return Setup(summarizer, census, course, SummaryBatches(held_out, max_words, training.batch_tokens, [0]))


def _initialise(settings: TrainedModel, census: Census, max_words: int, seed: int) -> Trainable:
    torch.manual_seed(seed)
    if settings.architecture is None:
        if settings.training.label_smoothing:
            raise HeadwiseError("label_smoothing applies to the copy transformer only. Leave it out to fine-tune.")
        return load_model(str(settings.checkpoint))
    vocabulary = Vocabulary.most_frequent(census.counts, settings.architecture.vocabulary)
    config = CopyTransformerConfig(
        vocab_size=len(vocabulary),
        label_smoothing=settings.training.label_smoothing,
        max_words=max_words,
        **settings.architecture.model_dump(exclude={"vocabulary"}),
    )
    return CopySummarizer(CopyTransformer(config), vocabulary)
