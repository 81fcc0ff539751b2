"""How a job declares the columns of a table, so that a damaged file is named when it is read."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from headwise.results.stored import check_columns


@dataclass(frozen=True)
class Columns:
    """Those that every release has written, separated by spaces. A table may have more."""

    texts: str = ""
    numbers: str = ""
    flags: str = ""
    all_or_none: tuple[str, ...] = ()  # groups of numbers that only some runs have

    def check(self, file: Path, table: pd.DataFrame) -> None:
        numbers = self.numbers.split()
        numbers += [name for group in map(str.split, self.all_or_none) if set(group) & set(table) for name in group]
        check_columns(file, table, texts=self.texts.split(), numbers=numbers, flags=self.flags.split())


def with_intervals(*names: str) -> str:
    """The columns of these effects and of their intervals' ends."""
    return " ".join(f"{name} {name}_low {name}_high" for name in names)
