"""The model under training."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from headwise.models.summarizer import Trainable
from headwise.training.lora import save_adapter
from headwise.training.losses import Loss, own_loss


@dataclass(frozen=True)
class Trainee:
    """A summarizer, and how it is trained and stored."""

    summarizer: Trainable
    loss: Loss = own_loss
    adapted: Any = None  # under LoRA, PEFT's wrapper of the summarizer's model
    facts: dict[str, Any] = field(default_factory=dict)  # for training.json

    @property
    def model(self) -> Any:
        return self.summarizer.model if self.adapted is None else self.adapted

    def save(self, folder: Path) -> None:
        if self.adapted is None:
            self.summarizer.save(folder)
        else:
            save_adapter(self.adapted, self.summarizer, folder)
