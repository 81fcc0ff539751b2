"""Finding, filling and discarding runs through MLflow's client, whichever store it has."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any


def find_runs(client: Any, experiment: str, tag: str, value: str) -> list[Any]:
    runs: list[Any] = []
    page = None
    while page is None or page.token:
        page = client.search_runs([experiment], f"tags.`{tag}` = '{value}'", page_token=page and page.token)
        runs += page
    return runs


def discard(client: Any, run: Any) -> None:
    """Delete a run that a stopped process left. MLflow would keep it as running."""
    if run.info.status == "RUNNING":
        client.set_terminated(run.info.run_id, "KILLED")
    client.delete_run(run.info.run_id)


def log_params(client: Any, run_id: str, params: Mapping[str, Any], tags: Mapping[str, str]) -> None:
    """Nested settings get dotted names. What is None or empty is left out."""
    from mlflow.entities import Param, RunTag

    client.log_batch(
        run_id,
        params=[Param(name, str(value)) for name, value in _flattened(params)],
        tags=[RunTag(name, value) for name, value in tags.items() if value],
    )


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", value


def log_metrics(client: Any, run_id: str, points: Iterable[tuple[str, float, int]]) -> None:
    """Points of (name, value, step), in batches: one at a time costs forty times more."""
    from mlflow.entities import Metric

    now = int(time.time() * 1000)
    client.log_batch(run_id, metrics=[Metric(name, value, now, step) for name, value, step in points])


def log_values(client: Any, run_id: str, values: Mapping[str, float]) -> None:
    """Metrics that have no steps."""
    log_metrics(client, run_id, [(name, value, 0) for name, value in values.items()])


def complete_curves(client: Any, run_id: str, points: list[tuple[str, float, int]]) -> None:
    """Log the points that live logging has not already put there."""
    names = {name for name, _, _ in points}
    logged = {(name, point.step) for name in names for point in client.get_metric_history(run_id, name)}
    log_metrics(client, run_id, [(name, value, step) for name, value, step in points if (name, step) not in logged])
