"""Trainer reads its checkpoints back to resume and to end on the best, and only warns of weights that it misses."""

from pathlib import Path
from typing import Any

import torch
from transformers import Trainer

from headwise.errors import HeadwiseError


class RestoringTrainer(Trainer):
    """Restores every weight, or stops. Neither method has a public hook: tests/test_restoring.py notices a change."""

    def _save(self, output_dir: str | None = None, state_dict: dict[str, Any] | None = None) -> None:
        """transformers 5 saves some families, such as Mixtral, under older names that Trainer does not read back."""
        folder, model = Path(output_dir or str(self.args.output_dir)), self.accelerator.unwrap_model(self.model)
        if self.args.should_save:
            model.save_pretrained(folder, state_dict=state_dict, save_original_format=False)
            torch.save(self.args, folder / "training_args.bin")

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        """Tied weights are one tensor, which is stored under one of its names. A fixed table need not be stored."""
        model: Any = self.model
        tensors, missing = model.state_dict(keep_vars=True), set(load_result.missing_keys)
        restored = {tensor.data_ptr() for name, tensor in tensors.items() if name not in missing}
        unsaved = set(model._keys_to_ignore_on_save or ())
        if lost := sorted(name for name in missing - unsaved if tensors[name].data_ptr() not in restored):
            raise HeadwiseError(
                f"A checkpoint in {self.args.output_dir} lacks {len(lost)} of the model's weights, such as {lost[0]}. "
                "Delete that folder to train from the start."
            )
