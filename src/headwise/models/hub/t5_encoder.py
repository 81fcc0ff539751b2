"""T5's and mT5's encoder attention, without a position bias for every pair of tokens.

The bias depends only on the distance between two tokens. transformers spells it out as [head, token, token], which for
4,000 words is 1 GB, and makes several copies. Here a long article's stays [head, distance].
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from headwise.models.hub.attention import attend

LONG = 1024  # tokens. Up to here, one whole bias that the layers share is small, and quicker.


@contextmanager
def bias_by_distance(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Those of the modules that are T5's encoder attention call the attention function, under any transformers."""
    chosen = (each for each in modules if type(each).__name__ in ("T5Attention", "MT5Attention"))
    own = {module: vars(module).get("forward") for module in chosen if not module.is_decoder}
    try:
        for module in own:
            vars(module)["forward"] = partial(_forward, module)
        yield
    finally:
        for module, forward in own.items():
            vars(module).pop("forward", None)
            vars(module).update({"forward": forward} if forward else {})


def _forward(
    module: Any,
    hidden_states: Tensor,
    mask: Tensor | None = None,
    position_bias: Tensor | None = None,
    output_attentions: bool | None = None,
    **_: Any,
) -> tuple[Tensor, Tensor, Tensor | None]:
    """The first layer makes the bias, and the stack hands it on."""
    bias = _bias(module, hidden_states.shape[1], hidden_states.device) if position_bias is None else position_bias
    query, key, value = (
        project(hidden_states).unflatten(-1, (module.n_heads, -1)).transpose(1, 2)
        for project in (module.q, module.k, module.v)
    )
    dropout = module.dropout if module.training else 0.0
    context, weights = attend(
        module, query, key, value, mask, dropout, 1.0, bias, is_causal=False, output_attentions=output_attentions
    )
    return module.o(context.flatten(2)), bias, weights


def _bias(module: Any, tokens: int, device: torch.device) -> Tensor:
    if tokens <= LONG:
        return module.compute_bias(tokens, tokens, device).contiguous()
    first_key, first_query = module.compute_bias(tokens, 1, device), module.compute_bias(1, tokens, device)
    return torch.cat([first_key[:, :, 1:, 0].flip(-1), first_query[:, :, 0]], -1)
