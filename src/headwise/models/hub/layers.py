"""Which modules of a decoder-only model attend, found by watching a pass. No family is known by name."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask
from transformers.pytorch_utils import Conv1D

from headwise.models.hub.attention import NAME, attend
from headwise.models.hub.wrapping import implementation

BATCH = 2
_WATCHED = "headwise_watched"
_SOFTMAX = (nn.functional.softmax, torch.softmax, Tensor.softmax)
_OUTPUTS = ("o_proj", "out_proj", "c_proj", "dense")


@dataclass(frozen=True)
class AttentionLayers:
    modules: list[nn.Module]  # in the order of the pass
    heads: list[int]
    implementation: str  # `eager` for a model that does not call transformers' attention interface
    blocks: list[nn.Module]  # all the model's layers, with attention or without
    unread: bool  # some of its attention takes a form that cannot be recorded

    @property
    def numbers(self) -> list[int]:
        """Each attention module's place among the blocks."""
        places = {module: number for number, block in enumerate(self.blocks) for module in block.modules()}
        return [places.get(module, -1) for module in self.modules]


def find_layers(model: Any, run: Callable[[], object], positions: int) -> AttentionLayers:
    """`run` makes a pass over BATCH rows of this many positions."""
    calls: list[tuple[nn.Module, int]] = []
    sparse: list[bool] = []

    def watched(module: nn.Module, query: Tensor, *args: Any, **kwargs: Any) -> Any:
        calls.append((module, query.shape[1]))
        sparse.append(kwargs.get("block_indices") is not None)  # the check at loading is too short to show it
        return attend(module, query, *args, **kwargs)

    AttentionInterface.register(_WATCHED, watched)
    AttentionMaskInterface.register(_WATCHED, sdpa_mask)
    try:
        # A model that never calls the interface may fail in any way on a name that it does not know.
        with implementation(model, _WATCHED), suppress(Exception):
            run()
    finally:
        AttentionInterface.register(_WATCHED, attend)  # or it would keep the model alive
    name = NAME if calls else "eager"
    softmaxes = _softmax_calls(model, run, positions)
    calls = calls or [(module, shape[1]) for module, shape in softmaxes if shape[2:] == (positions, positions)]
    modules = [module for module, _ in calls]
    stacks = (each for each in model.modules() if isinstance(each, nn.ModuleList))
    blocks = next((list(stack) for stack in stacks if modules and set(modules) <= set(stack.modules())), [])
    unread = any(sparse) or any(module not in modules for module, _ in softmaxes)
    return AttentionLayers(modules, [heads for _, heads in calls], name, blocks, unread)


def _softmax_calls(model: Any, run: Callable[[], object], positions: int) -> list[tuple[nn.Module, torch.Size]]:
    """Those with a row and a column for each position. A router's has no axis for heads, alone or with the batch."""
    running, calls = list[nn.Module](), list[tuple[nn.Module, torch.Size]]()

    def has_heads(weights: Tensor) -> bool:
        return weights.dim() == 4 or (weights.dim() == 3 and len(weights) > BATCH)

    class Watch(TorchFunctionMode):
        def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
            found = func(*args, **(kwargs or {}))
            if func is nn.functional.scaled_dot_product_attention:
                calls.append((running[-1], torch.Size()))
            elif func in _SOFTMAX and has_heads(found) and found.shape[-2] == positions <= found.shape[-1]:
                calls.append((running[-1], found.shape))
            return found

    with implementation(model, "eager"), ExitStack() as hooks:
        for module in model.modules():
            hooks.enter_context(module.register_forward_pre_hook(lambda module, _: running.append(module)))
            hooks.enter_context(module.register_forward_hook(lambda module, *_: running.remove(module)))
        with Watch():
            run()
    return calls


def mixer_of(attention: nn.Module) -> nn.Module | None:
    """The output projection."""
    return next((getattr(attention, name) for name in _OUTPUTS if hasattr(attention, name)), None)


def output_weight(attention: nn.Module) -> Tensor | None:
    """What mixes the heads' contexts, as [width, values]. None where that is no plain matrix."""
    mixer = mixer_of(attention)
    return mixer.weight.T if isinstance(mixer, Conv1D) else mixer.weight if type(mixer) is nn.Linear else None
