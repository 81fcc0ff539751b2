"""Giving the runs that releases up to 0.3.0 logged what later ones have, in place and from what the store holds."""

from typing import Any

from headwise.study.tracking import calls
from headwise.study.tracking.headline import log_headline
from headwise.study.tracking.store import FORMAT, RESULT, RUN, RUN_FORMAT

_CURVES = ("train_loss", "validation_loss", "learning_rate")


def upgrade_runs(client: Any, experiment: str) -> None:
    for run in calls.search_runs(client, [experiment], f"tags.`{RUN}` LIKE '%'"):
        if RESULT in run.data.tags and FORMAT not in run.data.tags:
            log_headline(client, run, run.data.metrics)
            for name in _CURVES:
                _end_on_the_last_step(client, run.info.run_id, name)
            if seconds := run.data.metrics.get("training_seconds"):
                calls.finish(client, run, seconds)
            client.set_tag(run.info.run_id, FORMAT, RUN_FORMAT)


def _end_on_the_last_step(client: Any, run_id: str, name: str) -> None:
    """A resumed training's early points were stamped last. A stamp cannot be changed, so the last point is repeated."""
    if points := client.get_metric_history(run_id, name):
        last = max(points, key=lambda point: point.step)
        newest = max(points, key=lambda point: (point.timestamp, point.step))
        if newest.step != last.step:
            client.log_metric(run_id, name, last.value, newest.timestamp + 1, last.step)
