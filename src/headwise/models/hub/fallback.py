"""Taps for modules that never call transformers' attention interface, such as T5's under transformers 4.

Such a module multiplies queries by keys, takes one softmax, and multiplies by the values. Those calls are caught
while it runs.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from headwise.heads.edits import apply_edits
from headwise.heads.recorded import rows_of
from headwise.models.hub.attention import Tap, fold_beams, is_allowed, unfold_beams

_SOFTMAX = (nn.functional.softmax, torch.softmax, Tensor.softmax)


class _Catch(TorchFunctionMode):
    def __init__(self, tap: Tap, dtype: torch.dtype) -> None:
        super().__init__()
        self.tap, self.dtype, self.softmaxes = tap, dtype, 0

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.matmul and args[1].dim() == 4 and (beams := len(args[0]) // len(args[1])) > 1:
            return unfold_beams(fold_beams(args[0], beams) @ args[1], beams)
        weights = func(*args, **(kwargs or {}))
        if func not in _SOFTMAX:
            return weights
        self.softmaxes += 1
        self.tap.note_step(*weights.shape[2:])
        if edits := self.tap.live_edits():
            weights = apply_edits(weights, edits, self.tap.site(is_allowed(args[0][:, 0], self.dtype)))
        if self.tap.listener:
            self.tap.listener(partial(rows_of, weights[0]), weights.shape[2])
        return weights


@contextmanager
def caught(taps: Mapping[nn.Module, Tap]) -> Iterator[None]:
    """A hook is not called after a KeyboardInterrupt, so the end of the block also ends any catching."""
    running, catches = ExitStack(), list[_Catch]()

    def before(module: nn.Module, args: Any) -> None:
        if (tap := taps[module]).edits or tap.listener or tap.kind != "encoder":
            catches.append(running.enter_context(_Catch(tap, next(module.parameters()).dtype)))

    def after(module: nn.Module, args: Any, output: Any) -> None:
        running.close()
        if catches and (count := catches.pop().softmaxes) != 1 and output is not None:
            raise RuntimeError(f"{type(module).__name__} took {count} softmaxes, where attention takes one.")

    with ExitStack() as hooks, running:
        for module in taps:
            hooks.enter_context(module.register_forward_pre_hook(before))
            hooks.enter_context(module.register_forward_hook(after, always_call=True))
        yield
