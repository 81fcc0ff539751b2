"""Train a Flair tagger from CoNLL files."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch

from headwise.config import TaggerTraining
from headwise.console import progress
from headwise.files import write_json
from headwise.tagging.accuracy import score_tagger
from headwise.tagging.conll import LabelledSentence, is_generated, read_conll
from headwise.tagging.flair_embeddings import HashedWordEmbeddings
from headwise.tagging.flair_library import (
    Corpus,
    Dictionary,
    ModelTrainer,
    Sentence,
    SequenceTagger,
    TrainerPlugin,
    flair,
)
from headwise.tagging.flair_tagger import FlairTagger, to_sentence
from headwise.tagging.loading import TAGGER_CARD, TAGGER_FORMAT, TAGGER_MODEL
from headwise.tagging.tagset import Task

BATCH_SIZE = 32
LEARNING_RATE = 1e-2

warnings.filterwarnings("ignore", ".*GradScaler", FutureWarning, "flair")


def train_tagger(task: Task, settings: TaggerTraining, out: Path) -> dict[str, Any]:
    """Write a tagger folder, and return its card: what it was trained on, and its score on the validation files."""
    sentences = [sentence for file in settings.train for sentence in read_conll(Path(file), task)]
    held_out = [sentence for file in settings.validation for sentence in read_conll(Path(file), task)]
    labels = Dictionary(add_unk=False)
    for label in sorted({label for sentence in sentences for label in sentence.labels}):
        labels.add_item(label)

    flair.set_seed(settings.seed)
    model = SequenceTagger(
        HashedWordEmbeddings(), labels, task, hidden_size=settings.width, use_crf=False, locked_dropout=0.2
    )
    corpus = Corpus([_labelled(sentence, task) for sentence in sentences], sample_missing_splits=False)
    with tempfile.TemporaryDirectory() as logs, progress(f"training the {task} tagger", settings.epochs) as advance:
        ModelTrainer(model, corpus).fine_tune(
            logs,
            learning_rate=LEARNING_RATE,
            mini_batch_size=BATCH_SIZE,
            max_epochs=settings.epochs,
            optimizer=torch.optim.AdamW,
            fused=True,
            save_final_model=False,
            plugins=[_EpochCounter(advance)],
        )
    out.mkdir(parents=True, exist_ok=True)
    model.save(out / TAGGER_MODEL)
    card = {
        "format": TAGGER_FORMAT,
        "task": task,
        "trained_on": [Path(file).name for file in settings.train],
        "generated_text": any(is_generated(Path(file)) for file in settings.train),
        "validation": score_tagger(FlairTagger(str(out / TAGGER_MODEL), task), held_out, task) if held_out else None,
    }
    write_json(out / TAGGER_CARD, card)
    return card


def _labelled(sentence: LabelledSentence, task: Task) -> Sentence:
    built = to_sentence(sentence.words)
    for token, label in zip(built, sentence.labels, strict=True):
        token.add_label(task, label)
    return built


class _EpochCounter(TrainerPlugin):
    def __init__(self, advance: Any) -> None:
        super().__init__()
        self.advance = advance

    @TrainerPlugin.hook
    def after_training_epoch(self, **_: Any) -> None:
        self.advance(1)
