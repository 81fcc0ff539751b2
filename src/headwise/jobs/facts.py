"""The parts of run.json that several jobs write alike."""

from typing import Any

from pydantic import ConfigDict

from headwise.heads.head import Side
from headwise.results.run_facts import Facts


class Named(Facts):
    name: str


class KindFacts(Named):
    model_config = ConfigDict(extra="forbid")

    queries: Side
    keys: Side
    layers: int
    heads: int


class Versions(Facts):
    headwise: str


class TaggerNames(Facts):
    pos: str
    ner: str


class Resampling(Facts):
    resamples: int
    false_discovery_rate: float


class InputSettings(Facts):
    max_words: int
    decoding: dict[str, Any] | None
