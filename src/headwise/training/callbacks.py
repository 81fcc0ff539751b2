"""What Trainer calls at each step: the watch on progress and the loss, and the count of CPU time."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from transformers import TrainerCallback

from headwise.released import former_names
from headwise.training.failures import UnfitSettings


class ProgressCallback(TrainerCallback):
    """Advances the progress bar, validates after the last step, and stops at a loss that is not a number."""

    def __init__(self, advance: Callable[[int], None]) -> None:
        self.advance, self.shown = advance, 0

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.advance(state.global_step - self.shown)
        self.shown = state.global_step
        if state.global_step == state.max_steps:
            control.should_log = control.should_evaluate = control.should_save = True
        if control.should_save:  # a checkpoint does not hold the loss since the last point of the curve
            control.should_log = True

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if not all(math.isfinite(logs.get(name, 0)) for name in ("loss", "eval_loss")):
            raise UnfitSettings(f"The loss is not finite at step {state.global_step}. Lower learning_rate.")


class Pace(TrainerCallback):
    """Counts steps and their CPU time, with the making of batches and without validation, logs and checkpoints."""

    def __init__(self) -> None:
        self.steps, self.seconds, self.since = 0, 0.0, 0.0

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.steps, self.seconds = self.steps + 1, self.seconds + time.process_time() - self.since
        self._restart()

    def _restart(self, *_: Any, **__: Any) -> None:
        self.since = time.process_time()

    on_train_begin = on_log = on_evaluate = on_save = _restart

    @contextmanager
    def paused(self) -> Iterator[None]:
        started = time.process_time()
        yield
        self.since += time.process_time() - started


__getattr__ = former_names(__name__)
