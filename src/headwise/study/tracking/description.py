"""What a folder puts into an MLflow run, besides its files."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from headwise.study.tracking import calls, headline


@dataclass(frozen=True)
class Description:
    params: dict[str, Any]
    metrics: dict[str, float]
    curves: list[calls.Point] = field(default_factory=list)
    training_key: str | None = None
    tags: dict[str, str] = field(default_factory=dict)
    headline: list[str] = field(default_factory=list)  # metrics or curves to show beside the standard dozen
    started: float | None = None  # in Unix time
    seconds: float | None = None  # that the work took
    times: dict[int, float] = field(default_factory=dict)  # of the curves' steps


def measured(values: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    return {prefix + name: float(value) for name, value in values.items() if calls.is_measured(value)}


def measured_points(points: Iterable[calls.Point], prefix: str = "") -> list[calls.Point]:
    return [(prefix + name, float(value), int(step)) for name, value, step in points if calls.is_measured(value)]


def log_figures(client: Any, run: Any, found: Description) -> None:
    """The metrics and points that the run lacks, so that a stopped call can be repeated."""
    known = run.data.metrics
    calls.complete_curves(client, run.info.run_id, found.curves, found.times)
    new = {name: value for name, value in found.metrics.items() if calls.valid_name(name) not in known}
    calls.log_values(client, run.info.run_id, new)
    last = {name: value for name, value, _ in sorted(found.curves, key=lambda point: point[2])}
    headline.log_headline(client, run, last | found.metrics, found.headline)
