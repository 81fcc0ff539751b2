"""Weights that are kept along the way, each a `checkpoint-N` folder that loads as a model."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from headwise.files import write_json
from headwise.models.loading import TRAINING_FILE
from headwise.models.weights import check_finite
from headwise.training.callbacks import Pace
from headwise.training.failures import judging_settings, writing
from headwise.training.trainee import Trainee


class KeepWeights(TrainerCallback):
    """They wait in `work` until training ends. Each is written before Trainer's own checkpoint of that step."""

    def __init__(self, trainee: Trainee, steps: list[int], work: Path, record: Mapping[str, Any], pace: Pace) -> None:
        self.trainee, self.record, self.pace = trainee, record, pace
        self.folders = {step: work / "kept" / f"checkpoint-{step}" for step in steps}

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step == 0:
            self.on_step_end(args, state, control)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not state.is_world_process_zero or not (folder := self.folders.get(state.global_step)):
            return
        with self.pace.paused():
            with judging_settings():
                check_finite(self.trainee.model, f"At step {state.global_step} the model")
            with writing(folder):
                shutil.rmtree(folder, ignore_errors=True)  # a stopped training had got further
                folder.mkdir(parents=True)
                self.trainee.save(folder)
                write_json(folder / TRAINING_FILE, {**self.record, "step": state.global_step})

    def copy_to(self, model: Path) -> None:
        """They stay in `work` too, so a training that is killed now loses none."""
        for folder in self.folders.values():
            shutil.copytree(folder, model / folder.name, copy_function=_link)


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # another disk, or one without hard links
        shutil.copyfile(source, target)
