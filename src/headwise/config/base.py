"""What all settings share: strict types, and errors that name the key."""

import difflib
import reprlib
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from headwise.config.limits import MAX_COUNT, MAX_NUMBER
from headwise.errors import HeadwiseError

Count = Annotated[int, Field(ge=0, le=MAX_COUNT)]
Positive = Annotated[int, Field(ge=1, le=MAX_COUNT)]
Share = Annotated[float, Field(ge=0, le=1)]
Fraction = Annotated[float, Field(ge=0, lt=1)]  # unlike a Share, never 1
Weight = Annotated[float, Field(ge=0, le=MAX_NUMBER)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
# A name becomes part of a path, a DVC stage name and a command line, where a dot, a space or a quote would be syntax.
Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]*$", max_length=100)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                close = difflib.get_close_matches(str(key), cls.model_fields, n=1)
                hint = f"Did you mean '{close[0]}'?" if close else f"Known: {', '.join(cls.model_fields)}."
                raise ValueError(f"unknown setting '{key}'. {hint}")
        return values


S = TypeVar("S", bound=BaseModel)


def validated(kind: type[S], values: object, where: object) -> S:
    """Check values against a settings class. The error names each wrong key and value."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems = "\n".join(f"  {_describe(problem)}" for problem in error.errors())
        raise HeadwiseError(f"{where} has wrong settings:\n{problems}") from None


def _shown(value: object) -> str:
    if isinstance(value, int) and abs(value) >= 10**100:  # Python refuses to print the longest
        return "a number of over 100 digits"
    return repr(value[:200]) if isinstance(value, str) else reprlib.repr(value)


def _describe(problem: Mapping[str, Any]) -> str:
    # A bracketed part, such as a union's tag, is no key of the user's.
    key = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
    found = "" if isinstance(problem["input"], dict) else f" (found {_shown(problem['input'])})"
    return f"{key or 'top level'}: {problem['msg'].removeprefix('Value error, ')}{found}"
