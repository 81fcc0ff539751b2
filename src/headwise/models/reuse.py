"""Repeat a pass under head edits without computing again what the edits leave unchanged.

The first pass is remembered module by module. In later ones, a module that holds no edited head and gets the same
arguments gives its remembered output. So an edit in the decoder skips the encoder and the source's keys and values,
and any edit skips the layers before it. Nothing here knows an architecture.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from headwise.heads.edits import HeadEdit
from headwise.heads.head import Head
from headwise.models.summarizer import Forced, NextTokens, Summarizer
from headwise.text.words import Text

Edits = Mapping[Head, HeadEdit]


@dataclass(frozen=True)
class _Call:
    arguments: list[Any]
    output: Any
    versions: list[tuple[Tensor, int]]  # torch counts a tensor's changes in place

    def is_intact(self) -> bool:
        return all(tensor._version == version for tensor, version in self.versions)


class ForcedPass:
    """A teacher-forced pass over these articles and summaries. Call it with edits; `unedited` is the pass without."""

    def __init__(self, summarizer: Summarizer, articles: Sequence[Text], summaries: Sequence[Forced]) -> None:
        self.summarizer, self.articles = summarizer, articles
        self._run = partial(summarizer.log_probs, articles, summaries)
        self._summaries = summaries
        self._parts = summarizer.parts()
        self._calls: dict[nn.Module, _Call] = {}
        self._counts: Counter[nn.Module] = Counter()
        modules = (self._parts.blocks or list(self._parts.network.modules())[1:]) if self._parts else []
        with torch.no_grad(), _wrapped(modules, self._remember):
            self.unedited = self._run()
        self._inside = {module: set(module.modules()) for module in self._calls if self._counts[module] == 1}

    def __call__(self, edits: Edits) -> NextTokens:
        if edits and all(edit.on_article for edit in edits.values()) and (shorter := self._summary_pass):
            with self.summarizer.edited(edits):
                return shorter()
        with self.summarizer.edited(edits):
            layers = self._parts.attention if self._parts else {}
            edited = {layers[head.kind][head.layer].module for head in edits if layers}
            with _wrapped([each for each, inside in self._inside.items() if inside.isdisjoint(edited)], self._recall):
                return self._run()

    @cached_property
    def _summary_pass(self) -> Callable[[], NextTokens] | None:
        return self.summarizer.summary_pass(self.articles[0], self._summaries[0]) if len(self.articles) == 1 else None

    def _remember(self, module: nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._counts[module] += 1
        arguments = _leaves((args, kwargs))
        versions = _versions(arguments)
        output = forward(*args, **kwargs)
        results = _leaves(output)
        # Any other object, such as a cache, may be changed by the call.
        unchanged = len(_leaves((args, kwargs))) == len(arguments)  # layers may pass keys on through a dict
        if unchanged and all(
            leaf is None or isinstance(leaf, Tensor | int | float | str) for leaf in arguments + results
        ):
            self._calls[module] = _Call(arguments, output, versions + _versions(results))
        return output

    def _recall(self, module: nn.Module, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        call, arguments = self._calls[module], _leaves((args, kwargs))
        if call.is_intact() and len(arguments) == len(call.arguments) and all(map(_same, arguments, call.arguments)):
            return call.output
        return forward(*args, **kwargs)


@contextmanager
def _wrapped(modules: Sequence[nn.Module], wrapper: Callable[..., Any]) -> Iterator[None]:
    own = [(module, vars(module).get("forward")) for module in modules]
    try:
        for module in modules:
            vars(module)["forward"] = partial(wrapper, module, module.forward)
        yield
    finally:
        for module, forward in own:
            vars(module).pop("forward", None)
            vars(module).update({"forward": forward} if forward else {})


def _leaves(value: Any) -> list[Any]:
    if isinstance(value, tuple | dict):
        return [leaf for item in (value.items() if isinstance(value, dict) else value) for leaf in _leaves(item)]
    return [value]


def _versions(leaves: Sequence[Any]) -> list[tuple[Tensor, int]]:
    return [(leaf, leaf._version) for leaf in leaves if isinstance(leaf, Tensor)]


def _same(new: Any, old: Any) -> bool:
    if isinstance(new, Tensor) and isinstance(old, Tensor):
        return new is old or (not new.requires_grad and torch.equal(new, old))
    return type(new) is type(old) and bool(new == old)
