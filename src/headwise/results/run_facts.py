"""Holding a run.json to what it must say. Each job declares that as a subclass of `Facts`."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from headwise.errors import HeadwiseError


class Facts(BaseModel):
    model_config = ConfigDict(strict=True)

    @classmethod
    def check(cls, values: object, place: object) -> None:
        try:
            cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"]))
            fault = f"it lacks {key}" if problem["type"] == "missing" else f"{key or 'top level'}: {problem['msg']}"
            raise damaged(place, fault) from None


def damaged(file: Path | object, fault: str) -> HeadwiseError:
    return HeadwiseError(
        f"{file} is not as Headwise wrote it: {fault}. Restore it, or run its command again into a new folder."
    )


class TableFacts(Facts):
    tables: list[str]
