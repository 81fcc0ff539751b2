"""What a user can say about how a corpus is to be read."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from headwise.errors import HeadwiseError


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Each is found from the files unless it is given."""

    article_column: str | None = None
    summary_column: str | None = None
    id_column: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    header_row: int | None = None
    sheet: str | None = None
    references: str | Path | None = None
    url_lists: str | Path | None = None
    drop_bad: bool = False

    @classmethod
    def of(cls, given: "ReadOptions | Mapping[str, Any] | None") -> "ReadOptions":
        if isinstance(given, ReadOptions):
            return given
        known = [field.name for field in fields(cls)]
        if unknown := [name for name in given or () if name not in known]:
            raise HeadwiseError(f"There is no reading option {unknown[0]!r}. Choose from: {', '.join(known)}.")
        return cls(**given or {})
