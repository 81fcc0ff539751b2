"""A sweep's space as Optuna's distributions, and the points in it."""

import itertools
import json
import math
import random
from collections.abc import Iterator, Mapping
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from headwise.config.sweep import Range
from headwise.errors import HeadwiseError

Point = dict[str, Any]  # as Optuna stores it
MAX_LISTED = 100_000
DRAWS = 1000


class Space:
    def __init__(self, dimensions: Mapping[str, Range | list[Any]], fractional: set[str]) -> None:
        """`fractional` names the settings that take fractions, though their range has whole ends."""
        self.nested = {
            key
            for key, each in dimensions.items()
            if isinstance(each, list) and any(isinstance(choice, dict | list) for choice in each)
        }
        self.distributions: dict[str, BaseDistribution] = {
            key: _range(each, key in fractional)
            if isinstance(each, Range)
            else CategoricalDistribution([json.dumps(choice) for choice in each] if key in self.nested else each)
            for key, each in dimensions.items()
        }

    def settings(self, point: Point) -> dict[str, Any]:
        return {key: json.loads(point[key]) if key in self.nested else point[key] for key in self.distributions}

    def grid(self) -> list[Point] | None:
        """Every point, unless there are too many to list."""
        axes = [_axis(each) for each in self.distributions.values()]
        if not all(axes) or math.prod(map(len, axes)) > MAX_LISTED:
            return None
        return [dict(zip(self.distributions, values, strict=True)) for values in itertools.product(*axes)]

    def in_order(self) -> list[Point]:
        if (points := self.grid()) is None:
            raise HeadwiseError(f"A grid needs lists, or ranges with a step, that give at most {MAX_LISTED:,} points.")
        return points

    def at_random(self, seed: int) -> Iterator[Point]:
        """Every point if they can be listed, so that a sweep never ends while one is untried."""
        if points := self.grid():
            yield from random.Random(seed).sample(points, len(points))
            return
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
        for _ in range(DRAWS):
            yield self.ask(study)

    def ask(self, study: optuna.Study) -> Point:
        drawn = study.ask(self.distributions).params
        return {key: _rounded(drawn[key], each) for key, each in self.distributions.items()}


def _range(ends: Range, fractional: bool) -> BaseDistribution:
    if fractional or not all(float(number).is_integer() for number in (ends.low, ends.high, ends.step or 1)):
        return FloatDistribution(ends.low, ends.high, log=ends.log, step=ends.step)
    return IntDistribution(int(ends.low), int(ends.high), log=ends.log, step=int(ends.step or 1))


def _axis(distribution: Any) -> list[Any]:
    """Empty for a range whose values cannot be listed."""
    if isinstance(distribution, CategoricalDistribution):
        return list(distribution.choices)
    count = round((distribution.high - distribution.low) / distribution.step) + 1 if distribution.step else 0
    if count > MAX_LISTED:
        return []
    return [_rounded(distribution.low + index * distribution.step, distribution) for index in range(count)]


def _rounded(value: Any, distribution: BaseDistribution) -> Any:
    """Short enough to read in a params file, and the same however a step was reached."""
    if not isinstance(distribution, FloatDistribution):
        return value
    value = round(value, 12) if distribution.step else float(f"{value:.6g}")
    return min(max(value, distribution.low), distribution.high)
