"""Finding, filling and discarding runs through MLflow's client, whichever store it has."""

import math
import posixpath
import re
import time
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from headwise.files import digest

Point = tuple[str, float, int]  # a curve's name, a value and its step
LONGEST_NAME = 250


def find_runs(client: Any, experiment: str, tag: str, value: str) -> list[Any]:
    return search_runs(client, [experiment], f"tags.`{tag}` = '{value}'")


def search_runs(client: Any, experiments: Sequence[str], condition: str = "") -> list[Any]:
    runs: list[Any] = []
    page = None
    while page is None or page.token:
        page = client.search_runs(list(experiments), condition, page_token=page and page.token)
        runs += page
    return runs


def discard(client: Any, run: Any) -> None:
    """Delete a run that a stopped process left. MLflow would keep it as running."""
    if run.info.status == "RUNNING":
        client.set_terminated(run.info.run_id, "KILLED")
    client.delete_run(run.info.run_id)


def finish(client: Any, run: Any, seconds: float | None) -> None:
    """MLflow shows the end less the start as the duration. Work of unknown length gets no end, and shows none."""
    if seconds is None:
        client.update_run(run.info.run_id, "FINISHED")
    else:
        client.set_terminated(run.info.run_id, "FINISHED", run.info.start_time + milliseconds(seconds))


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def valid_name(name: str) -> str:
    """A character that MLflow refuses becomes its code point, so that names which differ still do."""
    is_path = posixpath.normpath(name) == name != "." and not name.startswith(("..", "/"))
    name = re.sub(r"[^\w\- /.]" if is_path else r"[^\w\- ]", lambda found: f"u{ord(found[0]):04X}", name)
    return name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 9]}-{digest(name)[:8]}"


def log_params(client: Any, run_id: str, params: Mapping[str, Any], tags: Mapping[str, str]) -> None:
    """Nested settings get dotted names. What is None or empty is left out."""
    from mlflow.entities import Param, RunTag

    client.log_batch(
        run_id,
        params=[Param(valid_name(name), str(value)) for name, value in _flattened(params)],
        tags=[RunTag(name, value) for name, value in tags.items() if value],
    )


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", value


def log_metrics(client: Any, run_id: str, points: Iterable[Point]) -> None:
    """Points of (name, value, step), in batches: one at a time costs forty times more."""
    now = milliseconds(time.time())
    _log_stamped(client, run_id, [(*point, now) for point in points])


def _log_stamped(client: Any, run_id: str, points: Iterable[tuple[str, float, int, int]]) -> None:
    from mlflow.entities import Metric

    metrics = [Metric(valid_name(name), float(value), stamp, int(step)) for name, value, step, stamp in points]
    client.log_batch(run_id, metrics=metrics)


def is_measured(value: float | None) -> bool:
    """MLflow would store infinity as 1.8e308."""
    return value is not None and math.isfinite(value)


def log_values(client: Any, run_id: str, values: Mapping[str, float]) -> None:
    """Metrics that have no steps."""
    log_metrics(client, run_id, [(name, value, 0) for name, value in values.items()])


def complete_curves(client: Any, run_id: str, points: list[Point], times: Mapping[int, float] | None = None) -> None:
    """Log the points that live logging has not already put there. `times` has the Unix time of any step.

    MLflow's UI takes the point with the latest stamp for a curve's last, so a stamp lies between its neighbours'.
    """
    curves = defaultdict(list)
    for name, value, step in points:
        curves[valid_name(name)].append((value, step))
    times, missing = times or {}, []
    unknown = min(times.values(), default=time.time())
    for name, curve in curves.items():
        logged = {point.step: point.timestamp for point in client.get_metric_history(run_id, name)}
        steps, stamp = sorted(logged), 0
        for value, step in sorted(curve, key=lambda point: point[1]):
            if step not in logged:
                place = bisect(steps, step)
                before = [logged[each] for each in steps[max(place - 1, 0) : place]]
                after = [logged[each] for each in steps[place : place + 1]]
                stamp = max([stamp, *before, min([milliseconds(times.get(step, unknown)), *after])])
                missing.append((name, value, step, stamp))
    _log_stamped(client, run_id, missing)


def log_files(client: Any, run_id: str, files: Mapping[str, Path]) -> None:
    """By their paths among the artifacts."""
    for name, file in files.items():
        client.log_artifact(run_id, str(file), name.rpartition("/")[0] or None)
