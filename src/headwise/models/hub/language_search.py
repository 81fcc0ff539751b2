"""Decoding with a decoder-only model. Greedy search runs in batches, and gives what `generate` gives one at a time.

Each prompt is read alone, so no arithmetic goes to padding. The summaries are then written together, in a cache that
is never copied, and a finished one leaves the batch.
"""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache, GenerationConfig, LogitsProcessorList, NoRepeatNGramLogitsProcessor
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from headwise.models.hub.search import ended, telling_written
from headwise.models.hub.taps import PromptPlaces
from headwise.models.hub.wrapping import Wrapper, agree, replaced

Prompted = tuple[list[int], range]  # a prompt's tokens, and where the article lies in them


class _RoomyLayer(DynamicLayer):
    """One layer's keys and values for a batch, with room for the summaries. Prompts are padded on the left."""

    def __init__(self, like: Any, rows: int, length: int, room: int) -> None:
        super().__init__()
        self.length, self.is_initialized = length, True
        self.dtype, self.device = like.keys.dtype, like.keys.device
        self.stores = [each.new_zeros(rows, each.shape[1], length + room, each.shape[3]) for each in _parts(like)]
        self.keys, self.values = self._filled()

    def put(self, row: int, prompt: Any) -> None:
        for store, part in zip(self.stores, _parts(prompt), strict=True):
            store[row, :, self.length - part.shape[2] : self.length] = part[0]

    def drop(self, row: int) -> None:
        """The last row takes its place."""
        for store in self.stores:
            store[row] = store[-1]
        self.stores = [store[:-1] for store in self.stores]
        self.keys, self.values = self._filled()

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        start, self.length = self.length, self.length + keys.shape[2]
        for store, new in zip(self.stores, (keys, values), strict=True):
            store[:, :, start : self.length] = new
        self.keys, self.values = self._filled()
        return self.keys, self.values

    def _filled(self) -> list[Tensor]:
        return [store[:, :, : self.length] for store in self.stores]


def _parts(layer: Any) -> tuple[Tensor, Tensor]:
    return layer.keys, layer.values


def branch(cache: DynamicCache) -> DynamicCache:
    """A cache to go on from, which leaves this one as it is."""
    own = copy(cache)
    own.layers = list(map(copy, cache.layers))
    return own


class Decoder:
    """Passes of one wrapped model. Each tells the taps where the prompt ends."""

    def __init__(self, wrapper: Wrapper) -> None:
        self.model, self.state = wrapper.model, wrapper.state
        self._takes = set(inspect.signature(self.model.forward).parameters)

    @contextmanager
    def at(self, prompt: Prompted, written: Tensor, last_step: int | None = None) -> Iterator[None]:
        with (
            replaced(self.state, "prompt", PromptPlaces(len(prompt[0]), prompt[1])),
            replaced(self.state, "written", written),
            replaced(self.state, "last_step", written.shape[1] if last_step is None else last_step),
        ):
            yield

    def logits(self, ids: Tensor, last: int, cache: DynamicCache | None = None, **inputs: Tensor) -> Tensor:
        """At the `last` positions only: the article's would take more memory than all the rest."""
        options: dict[str, Any] = {"logits_to_keep": last} if "logits_to_keep" in self._takes else {}
        options |= {} if cache is None else {"cache" if "cache" in self._takes else "past_key_values": cache}
        return self.model(input_ids=ids, use_cache=cache is not None, **options, **inputs).logits[:, -last:].float()

    def tensor(self, rows: Sequence[Sequence[int]]) -> Tensor:
        return torch.tensor(rows, dtype=torch.long, device=self.model.device)

    def forced(self, prompt: Prompted, fed: list[int], cache: DynamicCache | None = None) -> Tensor:
        """The logits after the prompt and after each `fed` token. `cache` is what `read` made of the prompt."""
        if cache is None:
            return self.forced_copies(prompt, fed, 1)[0]
        with self.at(prompt, self.tensor([fed])):
            return self.logits(self.tensor([prompt[0][-1:] + fed]), len(fed) + 1, branch(cache))[0]

    def forced_copies(self, prompt: Prompted, fed: list[int], copies: int) -> Tensor:
        with self.at(prompt, self.tensor([fed] * copies)):
            return self.logits(self.tensor([prompt[0] + fed] * copies), len(fed) + 1)

    @torch.no_grad()
    def read(self, prompt: Prompted) -> DynamicCache:
        """The keys and values of all but its last token, which is the summary's first step."""
        with self.at(prompt, self.tensor([[]]), -1):
            self.logits(self.tensor([prompt[0][:-1]]), 1, cache := DynamicCache())
        return cache

    @cached_property
    def has_plain_cache(self) -> bool:
        """Whether keys and values are all that it remembers, and a padded batch gives what each prompt gives alone."""
        kinds = {type(layer) for layer in DynamicCache(config=self.model.config).layers}
        if not kinds <= {DynamicLayer, DynamicSlidingWindowLayer} or "position_ids" not in self._takes:
            return False
        prompts = [([4, 5, 6, 7, 8], range(0)), ([9, 4], range(0))]
        with torch.no_grad(), replaced(self.state, "edits_apply", False):
            alone = torch.cat([self.forced(prompt, [5])[1:] for prompt in prompts])
            try:
                batch = _Batch(self, prompts, 1)
                together = batch.step(self.tensor([[5], [5]]))
                resumed = self.forced(prompts[0], [5], self.read(prompts[0]))[1:]
            except (AttributeError, TypeError, ValueError, IndexError, RuntimeError):  # it has a cache of its own
                return False
        return agree(together, alone, self.model.dtype) and agree(resumed, alone[:1], self.model.dtype)

    @torch.inference_mode()
    def search(self, prompts: Sequence[Prompted], settings: Mapping[str, Any], alone: bool) -> list[list[int]]:
        """`alone`: an edit is made for one article."""
        if settings.get("num_beams", 1) > 1 or not self.has_plain_cache:
            return [ids for prompt in prompts for ids in self._generate([prompt], settings, batched=False)]
        batches = [[prompt] for prompt in prompts] if alone else [prompts]
        return [ids for batch in batches for ids in self._generate(batch, settings, batched=True)]

    def _generate(self, prompts: Sequence[Prompted], settings: Mapping[str, Any], batched: bool) -> list[list[int]]:
        longest, settings = max(len(ids) for ids, _ in prompts), dict(settings)
        # A prompt is padded with its own first token: any other would come under a repetition penalty.
        padded = self.tensor([ids[:1] * (longest - len(ids)) + ids for ids, _ in prompts])
        mask = self.tensor([[0] * (longest - len(ids)) + [1] * len(ids) for ids, _ in prompts])
        options: dict[str, Any] = {}
        if size := settings.pop("block_ngrams", 0):  # `no_repeat_ngram_size` would forbid quoting the article
            block = NoRepeatNGramLogitsProcessor(size)
            options["logits_processor"] = LogitsProcessorList([lambda ids, scores: block(ids[:, longest:], scores)])
        config = GenerationConfig(**settings)

        def greedy(model: Any, input_ids: Tensor, logits_processor: Any, **kwargs: Any) -> Tensor:
            return _Batch(self, prompts, config.max_new_tokens).greedy(input_ids, logits_processor, settings)

        if batched:
            options["custom_generate"] = greedy
        with (
            replaced(self.model, "generation_config", config),
            self.at(prompts[0], self.tensor([[]])),
            telling_written(self.model, self.state, longest),
        ):
            found = self.model.generate(input_ids=padded, attention_mask=mask, generation_config=config, **options)
        return ended(found[:, longest:].tolist(), settings)


class _Batch:
    """Prompts that have been read, and whose summaries go on together."""

    def __init__(self, decoder: Decoder, prompts: Sequence[Prompted], room: int) -> None:
        self.decoder, self.cache, first = decoder, DynamicCache(), []
        self.longest, self.room = max(prompts, key=lambda prompt: len(prompt[0])), room
        self.lengths = decoder.tensor([[len(ids)] for ids, _ in prompts])
        for row, prompt in enumerate(prompts):
            with decoder.at(prompt, decoder.tensor([[]])):
                first.append(decoder.logits(decoder.tensor([prompt[0]]), 1, own := DynamicCache())[:, 0])
            if not row:
                self.cache.layers = [_RoomyLayer(each, len(prompts), len(self.longest[0]), room) for each in own.layers]
            for shared, layer in zip(self.cache.layers, own.layers, strict=True):
                shared.put(row, layer)
        self.first_logits = torch.cat(first)

    def step(self, written: Tensor) -> Tensor:
        """The logits after each row's latest token."""
        places = torch.arange(len(self.longest[0]) + written.shape[1], device=written.device)
        mask = (places >= len(self.longest[0]) - self.lengths).long()
        with self.decoder.at(self.longest, written):
            inputs = {"attention_mask": mask, "position_ids": self.lengths + written.shape[1] - 1}
            return self.decoder.logits(written[:, -1:], 1, self.cache, **inputs)[:, 0]

    def greedy(self, ids: Tensor, process: Any, settings: Mapping[str, Any]) -> Tensor:
        """What a finished row goes on to write is never read."""
        rows, scores, start = list(range(len(ids))), self.first_logits.to(ids.device), ids.shape[1]
        for count in range(1, self.room + 1):
            ids = torch.cat([ids, process(ids, scores).argmax(-1, keepdim=True)], 1)
            latest = ids[:, -1].tolist()
            for place in reversed(range(len(rows))):
                if latest[rows[place]] in settings["eos_token_id"]:
                    self._drop(rows, place)
            if not rows or count == self.room:
                break
            scores[rows] = self.step(ids[rows, start:]).to(ids.device)
        return ids

    def _drop(self, rows: list[int], place: int) -> None:
        rows[place], self.lengths[place] = rows[-1], self.lengths[-1]
        rows.pop()
        self.lengths = self.lengths[:-1]
        for layer in self.cache.layers:
            layer.drop(place)
