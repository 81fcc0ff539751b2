"""Any `ResultFolder` as MLflow gets it, through the folder's own `headline`, `metrics` and `curves`."""

import re
from collections.abc import Mapping
from typing import Any

from headwise.results.result_folder import ResultFolder
from headwise.study.tracking.description import Description, measured, measured_points
from headwise.study.tracking.folders import look_up
from headwise.study.tracking.kinds import job_of

MOST_HEADLINES = 12
CURVES_SHOWN = 6  # of a folder that names no headline
# The metrics of these kinds were released without a prefix. The patterns pick their headlines.
_RELEASED = {
    "interventions": r"max_delta_nll|attack_(jsd|same_summary)|pruned/.*|.*/steering_delta_to",
    "comparisons": r".*/(rouge1|seeds_with_(positional|pos|entity|copying))",
}
_PARAMS = {
    "model": "model.name",
    "seed": "model.training.seed",
    "dtype": "model.dtype",
    "whole_prompt": "model.prompt",
    "corpus": "corpus.source",
    "data_hash": "corpus.data_hash",
    "article": "id",
    "view": "view",
    "method": "method",
}


def stated_params(facts: Mapping[str, Any]) -> dict[str, Any]:
    """What ran on what, as far as a run.json says."""
    return {name: look_up(facts, path) for name, path in _PARAMS.items()}


def describe_folder(found: ResultFolder, run: str | None = None, number: str | None = None) -> Description:
    """`run` picks one of several that the folder holds. `number` tells the folder from others of its kind in a run."""
    prefix = "" if found.WHAT in _RELEASED else "".join(f"{part}/" for part in (job_of(found), number) if part)
    facts = found.run | (found.run["runs"][run] if run else {})
    first = measured(found.headline(), prefix)
    metrics = first | measured(found.metrics(), prefix)
    curves = measured_points(found.curves_by_run()[run] if run else found.curves(), prefix)
    shown = list(first) or [name for name in metrics if re.fullmatch(_RELEASED.get(found.WHAT, ""), name)]
    shown = shown or list(dict.fromkeys(name for name, _, _ in curves))[:CURVES_SHOWN]
    params = stated_params(facts) | {name: facts.get(name) for name in ("articles", "taggers")}
    params |= facts.get("settings", {}) | ({"seed": facts["seed"]} if "seed" in facts else {})
    tags = {"headwise.version": look_up(facts, "versions.headwise") or ""}
    seconds = None if run else facts.get("seconds")
    return Description(params, metrics, curves, tags=tags, headline=shown[:MOST_HEADLINES], seconds=seconds)
