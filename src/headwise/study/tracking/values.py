"""Putting parameters, metrics and curves into an MLflow run. A call that was stopped can be repeated."""

import json
import math
import os
import posixpath
import re
import subprocess
import time
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from headwise import __version__
from headwise.files import digest

Point = tuple[str, float, int]  # A curve's name, a value and its step.
LONGEST_NAME = 250

# MLflow sorts metrics by name, so these are logged again under a name that begins with their group's number.
_GROUPS = {
    "1 summaries": ("rouge1", "rouge2", "rougeLsum"),
    "2 roles": ("positional_heads", "pos_heads", "entity_heads", "copying_heads"),
    "3 strongest": ("max_pos_kl_excess", "max_nep_excess"),
    "4 reliance": ("relied_on_heads", "undecided_heads", "max_kl"),
    "5 training": ("best_validation_loss",),
}
HEADLINE = {name: f"{group}/{name}" for group, names in _GROUPS.items() for name in names}
CLASS_COUNT = re.compile("class_[^/]*_heads")
_FURTHER = "headwise.headline"  # This tag lists the names that a run's folders add to the headline.


def valid_name(name: str) -> str:
    """Replace each character that MLflow refuses by its code point, so that names which differ still do."""
    is_path = posixpath.normpath(name) == name != "." and not name.startswith(("..", "/"))
    name = re.sub(r"[^\w\- /.]" if is_path else r"[^\w\- ]", lambda match: f"u{ord(match[0]):04X}", name)
    return name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 9]}-{digest(name)[:8]}"


def is_measured(value: float | None) -> bool:
    """MLflow would store infinity as 1.8e308."""
    return value is not None and math.isfinite(value)


def milliseconds(seconds: float) -> int:
    return round(seconds * 1000)


def source_tags() -> dict[str, str]:
    """Describe the code that logs. Without git, or before the first commit, there is no tag for the commit."""

    def git(*arguments: str) -> str:
        try:
            return subprocess.run(["git", *arguments], capture_output=True, text=True, check=True).stdout.strip()
        except (OSError, subprocess.CalledProcessError):
            return ""

    written = (":!dvc.lock", ":!out", ":!revisions.json")  # The run itself changes these.
    tags = {
        "mlflow.source.git.commit": git("rev-parse", "HEAD"),
        "headwise.version": __version__,
        "headwise.uncommitted_changes": str(bool(git("status", "--porcelain", "--", ".", *written))).lower(),
        "dvc.experiment": os.environ.get("DVC_EXP_NAME", ""),
    }
    return {name: value for name, value in tags.items() if value}


def log_params(client: Any, run_id: str, params: Mapping[str, Any], tags: Mapping[str, str] | None = None) -> None:
    """Nested settings get dotted names, and those that are None are left out."""
    from mlflow.entities import Param, RunTag

    client.log_batch(
        run_id,
        params=[Param(valid_name(name), str(value)) for name, value in _flattened(params)],
        tags=[RunTag(name, value) for name, value in (tags or {}).items()],
    )


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", value


def log_values(client: Any, run_id: str, values: Mapping[str, float], step: int = 0) -> None:
    now = milliseconds(time.time())
    _log_batch(client, run_id, [(name, value, step, now) for name, value in values.items()])


def _log_batch(client: Any, run_id: str, stamped: Iterable[tuple[str, float, int, int]]) -> None:
    """One call for each value would cost forty times as much."""
    from mlflow.entities import Metric

    metrics = [Metric(valid_name(name), float(value), stamp, int(step)) for name, value, step, stamp in stamped]
    client.log_batch(run_id, metrics=metrics)


def log_metrics(client: Any, run_id: str, metrics: Mapping[str, float], further: Iterable[str] = ()) -> None:
    """Log the metrics that the run lacks, and its headline. The metrics or curves named in `further` join that."""
    run = client.get_run(run_id)
    values = {valid_name(name): value for name, value in metrics.items()} | run.data.metrics
    further = [valid_name(name) for name in further if name not in HEADLINE]
    values |= {valid_name(_numbered(name)): values[name] for name in (*HEADLINE, *further) if name in values}
    log_values(client, run_id, {name: value for name, value in values.items() if name not in run.data.metrics})
    if further:
        client.set_tag(run_id, _FURTHER, json.dumps(list(dict.fromkeys([*further_headline(run), *further]))))


def _numbered(name: str) -> str:
    if CLASS_COUNT.fullmatch(name):
        return f"2 roles/{name}"
    return HEADLINE.get(name) or (f"6 {name}" if "/" in name else f"6 other/{name}")


def further_headline(run: Any) -> list[str]:
    return list(json.loads(run.data.tags.get(_FURTHER, "[]")))


def log_curves(client: Any, run_id: str, points: Iterable[Point], times: Mapping[int, float] | None = None) -> None:
    """Log the points that the run lacks. `times` has the Unix time of any step.

    MLflow's UI takes the point with the latest stamp for a curve's last, so a stamp lies between its neighbours'.
    """
    curves = defaultdict(list)
    for name, value, step in sorted(points, key=lambda point: point[2]):
        curves[valid_name(name)].append((value, step))
    times, missing = times or {}, []
    unknown = min(times.values(), default=time.time())
    for name, curve in curves.items():
        logged = {point.step: point.timestamp for point in client.get_metric_history(run_id, name)}
        steps, stamp = sorted(logged), 0
        for value, step in curve:
            if step not in logged:
                place = bisect(steps, step)
                before = [logged[each] for each in steps[max(place - 1, 0) : place]]
                after = [logged[each] for each in steps[place : place + 1]]
                stamp = max([stamp, *before, min([milliseconds(times.get(step, unknown)), *after])])
                missing.append((name, value, step, stamp))
    _log_batch(client, run_id, missing)


def finish(client: Any, run: Any, seconds: float | None) -> None:
    """MLflow shows the end less the start as the duration. Work of unknown length gets no end, and shows none."""
    if seconds is None:
        client.update_run(run.info.run_id, "FINISHED")
    else:
        client.set_terminated(run.info.run_id, "FINISHED", run.info.start_time + milliseconds(seconds))
