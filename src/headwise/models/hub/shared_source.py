"""Make `generate` keep an article's cross-attention keys and values once, not once per beam.

By default it copies them for every beam and reorders the copies at every step, which is most of its time.
Here an article's beams become several queries onto the one copy. The search itself is still Hugging Face's.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn
from transformers import DynamicCache, EncoderDecoderCache


class _Cache(EncoderDecoderCache):
    def reorder_cache(self, beam_idx: Tensor) -> None:
        self.self_attention_cache.reorder_cache(beam_idx)


@contextmanager
def shared_source(cross_attention: Sequence[nn.Module], articles: int) -> Iterator[EncoderDecoderCache]:
    """Yield the cache to pass to `generate`."""
    rows = articles

    def fold(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
        nonlocal rows
        states = args[0] if args else kwargs.pop("hidden_states")
        rows = len(states)
        for name in ("key_value_states", "mask", "attention_mask"):
            if kwargs.get(name) is not None:
                kwargs[name] = kwargs[name][:: rows // articles]
        return (states.reshape(articles, -1, states.shape[-1]), *args[1:]), kwargs

    def unfold(module: nn.Module, args: Any, output: tuple[Any, ...]) -> tuple[Any, ...]:
        return (output[0].reshape(rows, -1, output[0].shape[-1]), *output[1:])

    with ExitStack() as hooks:
        for module in cross_attention:
            hooks.enter_context(module.register_forward_pre_hook(fold, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(unfold))
        yield _Cache(DynamicCache(), DynamicCache())
