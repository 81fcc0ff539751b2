"""The saved view of an experiment's runs, on which `headwise ui` opens. MLflow's own first view shows no metric."""

import json
from typing import Any

from headwise.study.tracking import calls, headline
from headwise.study.tracking.store import CURRENT, RESULT, RUN

NAME = "headwise"
_TAG = f"mlflow.sharedViewState.{NAME}"  # tests/test_pipeline.py notices if the UI reads it otherwise
_CHARTS = r"^\d |^(train|validation)_loss$|^timeline/[^/]*$"  # the search that keeps the heads' own charts away


def runs_link(address: str, experiment: str) -> str:
    page = f"{address.rstrip('/')}/#/experiments/{experiment}/runs"
    return f"{page}?workflowType=machine_learning&viewStateShareKey={NAME}"


def save_view(client: Any, experiment: str) -> None:
    """A column for each headline metric that a current run has. While a model trains, those that it will have."""
    runs = [run for run in calls.search_runs(client, [experiment]) if run.data.tags.get(CURRENT) != "false"]
    runs.sort(key=lambda run: (RUN not in run.data.tags, run.info.run_name))
    training = any(RUN in run.data.tags and RESULT not in run.data.tags for run in runs)
    names = [name for name in headline.STANDARD if training or any(name in run.data.metrics for run in runs)]
    names += [name for run in runs for name in headline.further_names(run)]
    names = list(dict.fromkeys([*["validation_loss"] * training, *names, "articles"]))
    metrics = [f"metrics.`{name}`" for name in names]
    state = {
        "searchFilter": f"tags.`{CURRENT}` != 'false'",
        "orderByKey": "params.`model`",  # the comparison has none, and comes last
        "orderByAsc": True,
        "selectedColumns": [*metrics, "attributes.`Duration`", "params.`model`", "params.`seed`"],
        "columnOrder": metrics,
        "columnWidths": {column: _width(name) for column, name in zip(metrics, names, strict=True)},
        "chartsSearchFilter": _CHARTS,
    }
    created = client.get_experiment(experiment).creation_time or 0
    view = json.dumps({"name": "Headline metrics", "createdAt": created, "state": json.dumps(state)})
    if client.get_experiment(experiment).tags.get(_TAG) != view:
        client.set_experiment_tag(experiment, _TAG, view)


def _width(name: str) -> int:
    """In pixels, enough for the heading."""
    return max(80, 30 + 7 * len(name))
