"""Time the steps of Headwise's own Trainer, loader and optimiser included."""

import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import TrainerCallback

from headwise.config import Training
from headwise.models.word.summarizer import CopySummarizer
from headwise.training.batches import BatchSource, SummaryBatches, TrainingSchedule
from headwise.training.census import take_census
from headwise.training.trainer import build_trainer


class _Clock(TrainerCallback):
    def __init__(self, untimed: int, steps: int) -> None:
        self.untimed, self.steps, self.times = untimed, steps, dict[int, float]()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step in (self.untimed, self.steps):
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            self.times[state.global_step] = time.perf_counter()
        control.should_training_stop = state.global_step == self.steps


def generated_rows(count: int, source_words: int, summary_words: int) -> list[dict[str, str]]:
    """Articles of the words w0 to w59999, by Zipf's law. A summary is its article's start."""
    words = np.random.default_rng(0).zipf(1.2, (count, source_words)) % 60_000
    texts = [[f"w{word}" for word in article] for article in words]
    return [{"article": " ".join(text), "summary": " ".join(text[:summary_words])} for text in texts]


def articles_per_second(
    summarizer: CopySummarizer, rows: Sequence[Mapping[str, Any]], batch: int, untimed: int, steps: int, **settings: Any
) -> float:
    """Every article must have 400 words, so that each batch has `batch` of them."""
    rows = rows[: len(rows) // batch * batch]
    training = Training(batch_tokens=batch * 400, **settings)
    material = BatchSource(rows, take_census(rows, 400, 100, "training"), summarizer.training_batch, 400, 100)
    course, unused = TrainingSchedule(material, training, 1), SummaryBatches(material, 400, 400, [0])
    with tempfile.TemporaryDirectory() as work:
        trainer = build_trainer(summarizer.model, course, unused, training, 1, Path(work))
        trainer.add_callback(clock := _Clock(untimed, steps))
        trainer.train()
    return batch * (steps - untimed) / (clock.times[steps] - clock.times[untimed])
