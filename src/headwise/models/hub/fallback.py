"""Taps for modules that never call transformers' attention interface: LED's, LongT5's encoder, T5's decoder in 4.x.

Such a module multiplies queries by keys, takes a softmax, and multiplies by the values. Those calls are caught
while it runs.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from headwise.heads.edits import Site, apply_edits
from headwise.heads.recorded import rows_of
from headwise.models.hub.attention import fold_beams, is_allowed, unfold_beams
from headwise.models.hub.bands import block_band, sliding_band
from headwise.models.hub.taps import Tap

_SOFTMAX = (nn.functional.softmax, torch.softmax, Tensor.softmax)


class _Catch(TorchFunctionMode):
    """One call of a module that makes its whole matrix."""

    expected = 1  # softmaxes
    projection: str | None = None  # of the values, where its output is not simply [batch, key, width]

    def __init__(self, tap: Tap, module: Any, args: Any, kwargs: Mapping[str, Any]) -> None:
        super().__init__()
        self.tap, self.module, self.args, self.kwargs, self.softmaxes = tap, module, args, kwargs, 0
        self.dtype = next(module.parameters()).dtype
        self.values: list[Tensor] = []

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.matmul and args[1].dim() == 4 and (beams := len(args[0]) // len(args[1])) > 1:
            return unfold_beams(fold_beams(args[0], beams) @ args[1], beams)
        found = func(*args, **(kwargs or {}))
        if func not in _SOFTMAX:
            return found
        self.softmaxes += 1
        return self.tapped(found, args[0])

    def tapped(self, weights: Tensor, scores: Tensor) -> Tensor:
        """Show the weights to the tap, and give back those that the module is to use, in their own layout."""
        shape = weights.shape
        if len(shape) == 3:  # articles and heads share an axis
            weights, scores = (each.unflatten(0, (-1, self.module.num_heads)) for each in (weights, scores))
        self.tap.note_step(*weights.shape[2:])
        if edits := self.tap.live_edits():
            weights = apply_edits(weights, edits, self.tap.site(is_allowed(scores[:, 0], self.dtype)))
        if self.tap.listener:
            allowed = is_allowed(scores[0, 0], self.dtype) if self.tap.kind == "decoder" else None
            window = None if allowed is None else lambda queries: allowed[queries]
            self.tap.show(partial(rows_of, weights[0]), weights.shape[2], window)
        return weights.reshape(shape)


class _LongT5Catch(_Catch):
    projection = "v"  # which is called for the tokens, and again for any transient global keys

    def tapped(self, weights: Tensor, scores: Tensor) -> Tensor:
        band = block_band(weights, scores, tokens := self.args[0].shape[1])
        if edits := self.tap.live_edits():
            band = band.edited(edits)
            weights = band.weights.unflatten(2, (weights.shape[1], -1)).transpose(1, 2)
        if self.tap.listener:
            self.tap.values(torch.cat(self.values, 1))
            self.tap.show(band.rows, tokens, band.allowed)
        return weights


class _LedCatch(_Catch):
    """Global tokens attend to all others, in a second softmax. Its rows take the place of theirs in the first."""

    projection = "value"

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.is_padding, self.is_global = self.kwargs["is_index_masked"], self.kwargs["is_index_global_attn"]
        most = int(self.is_global.sum(1).max())
        self.global_keys = self.is_global.int().argsort(dim=1, descending=True, stable=True)[:, :most]
        self.expected = 2 if most else 1

    def tapped(self, weights: Tensor, scores: Tensor) -> Tensor:
        edits, shape, global_rows = self.tap.live_edits(), weights.shape, None
        if self.softmaxes == 1:
            band = sliding_band(weights, scores, self.global_keys, self.is_padding)
            self.band = band.edited(edits) if edits else band
            weights = self.band.weights.transpose(1, 2)
        else:
            site = Site(~self.is_padding[:, None].expand(-1, shape[1], -1), None)
            global_rows = apply_edits(weights.unflatten(0, (len(self.is_padding), -1)), edits, site)
            weights = global_rows.reshape(shape)
        if self.tap.listener and self.softmaxes == self.expected:
            tokens = int((~self.is_padding[0]).sum())
            self.tap.values(self.values[0].transpose(0, 1)[:, :tokens])
            self.tap.show(partial(self._rows, global_rows, tokens), tokens, partial(self._allowed, tokens))
        return weights

    def _allowed(self, tokens: int, queries: Tensor) -> Tensor:
        return (self.band.allowed(queries) | self.is_global[0, queries, None])[:, :tokens]

    def _rows(self, global_rows: Tensor | None, tokens: int, queries: Tensor) -> Tensor:
        rows = self.band.rows(queries := queries.to(self.is_global.device))
        if global_rows is not None:
            among = self.is_global[0, queries]
            rows[:, among] = global_rows[0][:, self.is_global[0].cumsum(0)[queries[among]] - 1]
        return rows[..., :tokens]


_BANDED = {
    "LongT5LocalAttention": _LongT5Catch,
    "LongT5TransientGlobalAttention": _LongT5Catch,
    "LEDEncoderSelfAttention": _LedCatch,
}


@contextmanager
def caught(taps: Mapping[nn.Module, Tap]) -> Iterator[None]:
    """A hook is not called after a KeyboardInterrupt, so the end of the block also ends any catching."""
    running, catches = ExitStack(), list[_Catch]()

    def before(module: nn.Module, args: Any, kwargs: Any) -> None:
        if (tap := taps[module]).edits or tap.listener or tap.kind != "encoder":
            catches.append(catch := _BANDED.get(type(module).__name__, _Catch)(tap, module, args, kwargs))
            if tap.listener and catch.projection:
                projection = module.get_submodule(catch.projection)
                running.enter_context(projection.register_forward_hook(lambda *call: catch.values.append(call[2])))
            running.enter_context(catch)

    def after(module: nn.Module, args: Any, output: Any) -> None:
        running.close()
        if not catches or (catch := catches.pop()).softmaxes == catch.expected or output is None:
            return
        if catch.softmaxes or catch.tap.edits or catch.tap.listener:  # else a repeated pass recalled its output
            raise RuntimeError(f"{type(module).__name__} took {catch.softmaxes} softmaxes, and not {catch.expected}.")

    with ExitStack() as hooks, running:
        for module in taps:
            hooks.enter_context(module.register_forward_pre_hook(before, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(after, always_call=True))
        yield


def _is_not_about_padding(record: logging.LogRecord) -> bool:
    """LED reports every length of article that it pads to whole windows."""
    return "automatically padded" not in record.getMessage()


logging.getLogger("transformers.models.led.modeling_led").addFilter(_is_not_about_padding)
