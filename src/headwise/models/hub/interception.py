"""Head edits inside Hugging Face's attention modules.

A forward hook sees the weights only after they were used, and `head_mask` can only scale them.
So the softmax call itself is intercepted, while a module that has edits is running.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from headwise.heads.edits import HeadEdit, Site, apply_edits

_SOFTMAX = (nn.functional.softmax, torch.softmax, Tensor.softmax)


class StepCounter:
    """The decoding steps that a decoder's current call computes."""

    def __init__(self, decoder: nn.Module) -> None:
        self.steps = torch.arange(0)
        decoder.register_forward_pre_hook(self._count, with_kwargs=True)

    def _count(self, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        cache, ids = kwargs.get("past_key_values"), kwargs["input_ids"]
        done = 0 if cache is None else cache.get_seq_length()
        self.steps = torch.arange(done, done + ids.shape[1], device=ids.device)


class Interceptor(TorchFunctionMode):
    """Applies `edits` to one module's softmax. An encoder's module has no steps, and so no `counter`."""

    def __init__(self, module: nn.Module, counter: StepCounter | None) -> None:
        super().__init__()
        self.edits: dict[int, HeadEdit] = {}
        self.counter, self.active, self.calls = counter, False, 0
        module.register_forward_pre_hook(self._before)
        module.register_forward_hook(self._after, always_call=True)

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func not in _SOFTMAX:
            return result
        self.calls += 1
        allowed = args[0][:, 0] > -1e30  # masked scores are near the smallest float
        steps = None if self.counter is None else self.counter.steps
        # Under `shared_source` an article's beams are rows of one matrix, all at the same step.
        steps = None if steps is None else steps.repeat(result.shape[2] // len(steps))
        return apply_edits(result, self.edits, Site(allowed, steps))

    def close(self) -> None:
        """Leave the mode. Hooks do so after an exception too, but not after a KeyboardInterrupt."""
        if self.active:
            self.active = False
            self.__exit__(None, None, None)

    def _before(self, module: nn.Module, args: Any) -> None:
        if self.edits:
            self.active, self.calls = True, 0
            self.__enter__()

    def _after(self, module: nn.Module, args: Any, output: Any) -> None:
        was_active = self.active
        self.close()
        if was_active and output is not None and self.calls != 1:
            raise RuntimeError(f"{type(module).__name__} called softmax {self.calls} times, so the edit missed it.")
