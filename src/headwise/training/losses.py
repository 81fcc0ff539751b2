"""A batch's mean loss per summary token."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from headwise.models.summarizer import IGNORED
from headwise.training.batches import Batch

Loss = Callable[[nn.Module, Batch], Tensor]


def own_loss(model: nn.Module, batch: Batch) -> Tensor:
    """An encoder-decoder's labels are the summary, and it works out their loss itself."""
    return model(**batch)["loss"]


def decoder_only_loss(model: Any, batch: Batch) -> Tensor:
    """Only the positions that predict a label reach the output layer, whose logits would outweigh all else in memory.

    The model's own forward pass still runs, so its scale or soft cap on the logits applies.
    """
    following = nn.functional.pad(batch["labels"][:, 1:], (0, 1), value=IGNORED)
    counted = following != IGNORED
    output_layer = getattr(model, "module", model).get_output_embeddings()  # torchrun's processes wrap the model
    with output_layer.register_forward_pre_hook(lambda _, given: (given[0][counted][None], *given[1:])):
        logits = model(
            input_ids=batch["input_ids"], attention_mask=batch["attention_mask"], use_cache=False, return_dict=True
        )["logits"]
    return nn.functional.cross_entropy(logits[0].float(), following[counted])
