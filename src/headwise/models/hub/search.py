"""Hugging Face's `generate`, with an article's cross-attention keys and values kept once instead of once per beam.

By default it copies them for every beam and reorders the copies at every step, which is most of its time.
"""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import DynamicCache, EncoderDecoderCache, GenerationConfig
from transformers.modeling_outputs import BaseModelOutput

from headwise.models.hub.taps import PassState
from headwise.models.hub.wrapping import Wrapper, replaced

_PREPARE = "prepare_inputs_for_generation"


class _SharedSource(EncoderDecoderCache):
    def reorder_cache(self, beam_idx: Tensor) -> None:
        self.self_attention_cache.reorder_cache(beam_idx)


def generate(wrapper: Wrapper, states: list[Tensor], settings: Mapping[str, Any], share: bool) -> list[list[int]]:
    """From the encoder's `states` for each article, its tokens after the start token, up to and with any end token.

    Without `share`, every beam has its own copy of the article.
    """
    model, config = wrapper.model, GenerationConfig(**settings)
    mask = pad_sequence([each.new_ones(len(each), dtype=torch.long) for each in states], batch_first=True)
    given = {
        "encoder_outputs": BaseModelOutput(pad_sequence(states, batch_first=True)),
        "attention_mask": mask,
    }
    if share and settings.get("num_beams", 1) > 1:  # one step without beams fills the cache
        keyword = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
        filled = EncoderDecoderCache(DynamicCache(), DynamicCache())
        with replaced(wrapper.state, "edits_apply", False):
            model(**given, decoder_input_ids=mask[:, :1], use_cache=True, **{keyword: filled})
        given[keyword] = _SharedSource(DynamicCache(), filled.cross_attention_cache)
    # Or the model's own generation config would fill in what `settings` leave out.
    with replaced(model, "generation_config", config), telling_written(model, wrapper.state, 1):
        return ended(model.generate(**given, generation_config=config)[:, 1:].tolist(), settings)


def ended(rows: list[list[int]], settings: Mapping[str, Any]) -> list[list[int]]:
    """Each row up to and with its first end token."""
    ends = set(torch.tensor(settings.get("eos_token_id", [])).flatten().tolist())
    return [ids[: next((place for place, token in enumerate(ids, 1) if token in ends), len(ids))] for ids in rows]


@contextmanager
def telling_written(model: Any, state: PassState, start: int) -> Iterator[None]:
    """While `generate` runs, `state` holds each hypothesis's tokens from `start` on. No hook shows them in time."""
    prepare, own = model.prepare_inputs_for_generation, vars(model).get(_PREPARE)

    @wraps(prepare)
    def tell(input_ids: Tensor, *args: Any, **kwargs: Any) -> Any:
        state.written, state.last_step = input_ids[:, start:], input_ids.shape[1] - start
        return prepare(input_ids, *args, **kwargs)

    vars(model)[_PREPARE] = tell
    try:
        with replaced(state, "written", None):
            yield
    finally:
        del vars(model)[_PREPARE]
        vars(model).update({_PREPARE: own} if own else {})
