"""What a user can say about how a corpus is to be read."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from headwise.errors import HeadwiseError

NONE = "none"  # as a column, a delimiter or a folder: do not look for one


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
    lists: str | None = None
    columns: tuple[str, ...] = ()  # further columns to keep, for a prompt

    def __post_init__(self) -> None:
        if not isinstance(self.columns, tuple | list) or not all(isinstance(name, str) for name in self.columns):
            raise HeadwiseError(f"columns is a list of names, such as ['title']; found {self.columns!r:.60}.")
        object.__setattr__(self, "columns", tuple(dict.fromkeys(self.columns)))
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise HeadwiseError(f"--encoding {self.encoding} is unknown. Name one such as utf-8 or cp1250.") from None
        if self.separator not in (None, NONE) and (
            len(str(self.separator)) != 1 or self.separator in ('"', "\n", "\r")
        ):
            raise HeadwiseError(f"--delimiter is one character, `tab` or `none`; found {self.delimiter!r}.")
        if self.lists not in (None, "sentences", "references"):
            raise HeadwiseError(f"--lists is `sentences` or `references`; found {self.lists!r}.")
        if self.header_row is not None and (not isinstance(self.header_row, int) or self.header_row < 0):
            raise HeadwiseError(f"--header-row is a row's number, or 0 for none; found {self.header_row!r}.")

    @property
    def separator(self) -> str | None:
        return "\t" if self.delimiter in ("tab", "\\t") else self.delimiter

    def column(self, field: str) -> str | None:
        given = getattr(self, f"{field}_column")
        return None if given is None else str(given)

    @classmethod
    def of(cls, given: "ReadOptions | Mapping[str, Any] | None") -> "ReadOptions":
        if isinstance(given, ReadOptions):
            return given
        known = [field.name for field in fields(cls)]
        if unknown := [name for name in given or () if name not in known]:
            raise HeadwiseError(f"There is no reading option {unknown[0]!r}. Choose from: {', '.join(known)}.")
        return cls(**given or {})


AS_FOUND = ReadOptions()
