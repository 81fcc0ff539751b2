"""Functions that params.yaml chooses by name. A class's keyword-only arguments are its options."""

import inspect
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import create_model

from headwise.config import Settings, validated
from headwise.errors import HeadwiseError

T = TypeVar("T")


def build(known: Mapping[str, type[T]], what: str, name: str, options: Mapping[str, Any], *arguments: Any) -> T:
    if name not in known:
        raise HeadwiseError(f"There is no {what} function {name!r}. Known: {', '.join(known)}.")
    parameters = inspect.signature(known[name], eval_str=True).parameters.values()
    fields: Any = {each.name: (each.annotation, each.default) for each in parameters if each.kind is each.KEYWORD_ONLY}
    if options and not fields:
        raise HeadwiseError(f"The {what} function {name} has no options, but was given {', '.join(options)}.")
    checked = validated(create_model(name, __base__=Settings, **fields), dict(options), f"The {what} function {name}")
    return known[name](*arguments, **dict(checked))
