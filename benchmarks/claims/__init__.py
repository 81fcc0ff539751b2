"""A module for each kind of report. Each plants known truths, and counts how often the report's claims are right."""

import csv
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Literal

RESULTS = Path(__file__).parents[2] / "docs/results/calibration"


@dataclass(frozen=True)
class Rate:
    claim: str  # as the report makes it, such as "the head favours a part of speech"
    case: str  # what was planted, such as "a head that reads the lead, 100 articles"
    measure: Literal["false", "found", "covers"]  # a false claim is made, a true one is found, an interval covers
    count: int
    trials: int


def write(name: str, rates: Iterable[Rate]) -> None:
    RESULTS.mkdir(exist_ok=True)
    with (RESULTS / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
        table = csv.DictWriter(file, [field.name for field in fields(Rate)], lineterminator="\n")
        table.writeheader()
        table.writerows(map(asdict, rates))
