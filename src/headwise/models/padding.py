"""Lists of ids as the padded tensors that models take."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from headwise.models.summarizer import IGNORED


def padded(rows: Sequence[Sequence[int]], value: int) -> Tensor:
    table = np.full((len(rows), max(map(len, rows))), value, dtype=np.int64)
    for index, row in enumerate(rows):
        table[index, : len(row)] = row
    return torch.from_numpy(table)


def model_inputs(
    sources: Sequence[Sequence[int]], targets: Sequence[Sequence[int]] | None, pad: int, device: object = "cpu"
) -> dict[str, Tensor]:
    lengths = torch.tensor([len(source) for source in sources])
    inputs = {
        "input_ids": padded(sources, pad),
        "attention_mask": (torch.arange(int(lengths.max())) < lengths[:, None]).long(),
    }
    if targets is not None:
        inputs["labels"] = padded(targets, IGNORED)
    return {name: tensor.to(str(device)) for name, tensor in inputs.items()}
