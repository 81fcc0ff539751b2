"""Time a few training steps, on a batch that grows from one row while time and memory allow."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from transformers import TrainerCallback

from headwise.config import Training
from headwise.study.forecast.cost import Cost, cost_of, now, peak_memory, timed, total
from headwise.training.batches import Batch, CopyBatches, SummaryBatches
from headwise.training.trainee import Trainee
from headwise.training.trainer import build_trainer

BATCHES = 12  # that are made, to learn their sizes
ENOUGH_SECONDS = 1.5  # of whole batches


@dataclass(frozen=True)
class StepCosts:
    batch: Cost  # of making an average batch, and its forward and backward pass
    update: Cost  # the optimizer's
    validation: Cost  # of one article
    memory: float  # the process's peak on the largest batch


@dataclass(frozen=True)
class _Step:
    tokens: int
    passes: Cost
    update: Cost
    memory: int


def time_steps(
    trainee: Trainee, source: CopyBatches | SummaryBatches, settings: Training, work: Path, seconds: float, free: float
) -> StepCosts:
    """In about `seconds`, and never on a batch that would take more than the `free` bytes."""
    batches, making = timed(lambda: [source[index] for index in range(BATCHES)])
    largest = max(batches, key=_tokens)
    rows = len(largest["labels"])
    # The first step makes the optimizer's state, and the second is the first like any other.
    growing = [_first(largest, count) for count in (1, *(2**power for power in range((rows - 1).bit_length())))]
    course = [*growing, largest, *batches * 3]
    short = settings.model_copy(update={"accumulate": 1, "validate_every": 10**9, "steps": 10**6, "compile": False})
    trainer = build_trainer(trainee.model, course, batches, short, 0, work, trainee.loss)
    trainer.add_callback(watch := _Stopwatch(course, len(growing), seconds, free))
    trainer.train()

    steps = watch.steps[1:]
    measured = watch.steps[len(growing) :] or steps[-1:]
    per_token = total(step.passes for step in measured) / sum(step.tokens for step in measured)
    tokens = fmean(map(_tokens, batches))
    held_out = course[len(steps)]
    trainee.model.eval()
    forward = cost_of(trainer.prediction_step, trainer.model, dict(held_out)) / _tokens(held_out)
    making = Cost(0.0, making.cpu_seconds) if torch.cuda.is_available() else making  # there, other processes do it
    return StepCosts(
        per_token * tokens + making / BATCHES,
        total(step.update for step in steps) / len(steps),
        (forward * tokens + making / BATCHES) / fmean(len(batch["labels"]) for batch in batches),
        _memory_at(steps, _tokens(largest)),
    )


def _tokens(batch: Batch) -> int:
    return batch["input_ids"].numel() + batch["labels"].numel()


def _first(batch: Batch, rows: int) -> Batch:
    return {name: tensor[:rows] if tensor.ndim else tensor for name, tensor in batch.items()}


def _memory_at(steps: Sequence[_Step], tokens: int) -> float:
    """Along the line from the smallest batch so far to the largest."""
    small, large = steps[0], max(steps, key=lambda step: step.tokens)
    if tokens <= large.tokens or large.tokens == small.tokens:
        return steps[-1].memory
    return large.memory + (large.memory - small.memory) * (tokens - large.tokens) / (large.tokens - small.tokens)


class _Stopwatch(TrainerCallback):
    """The first `growing` batches of the course are parts of one."""

    def __init__(self, course: Sequence[Batch], growing: int, seconds: float, free: float) -> None:
        self.sizes, self.growing, self.seconds, self.free = list(map(_tokens, course)), growing, seconds, free
        self.steps: list[_Step] = []

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.began = now()

    def on_pre_optimizer_step(self, *_: Any, **__: Any) -> None:
        self.passed = now()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        tokens = self.sizes[len(self.steps)]
        self.steps.append(_Step(tokens, self.passed - self.began, now() - self.passed, peak_memory()))
        control.should_training_stop = len(self.steps) == len(self.sizes) or self._has_seen_enough()
        self.began = now()

    def _has_seen_enough(self) -> bool:
        if len(steps := self.steps[1:]) < 2:
            return False
        coming = self.sizes[len(self.steps)]
        spent = total(step.passes + step.update for step in steps) + steps[-1].passes * (coming / steps[-1].tokens)
        whole = total(step.passes for step in self.steps[self.growing :])
        return spent.effort > self.seconds or whole.effort > ENOUGH_SECONDS or _memory_at(steps, coming) > self.free
