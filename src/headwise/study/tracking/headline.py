"""The dozen metrics that come first. MLflow sorts by name, so each is logged again under a name that has a number."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from headwise.study.tracking import calls

GROUPS = {
    "1 summaries": ("rouge1", "rouge2", "rougeLsum"),
    "2 roles": ("positional_heads", "pos_heads", "entity_heads", "copying_heads"),
    "3 strongest": ("max_pos_kl_excess", "max_nep_excess"),
    "4 reliance": ("relied_on_heads", "undecided_heads"),
    "5 training": ("best_validation_loss",),
}
STANDARD = {name: f"{group}/{name}" for group, names in GROUPS.items() for name in names}
FURTHER = "headwise.headline"  # a run's tag: the names, in JSON, that its folders add to the standard ones


def numbered(name: str) -> str:
    if re.fullmatch("class_[^/]*_heads", name):
        return f"2 roles/{name}"
    return STANDARD.get(name) or (f"6 {name}" if "/" in name else f"6 other/{name}")


def further_names(run: Any) -> list[str]:
    return list(json.loads(run.data.tags.get(FURTHER, "[]")))


def log_headline(client: Any, run: Any, metrics: Mapping[str, float], further: Iterable[str] = ()) -> None:
    """Those among `metrics` that the run lacked when it was fetched."""
    added = [calls.valid_name(name) for name in further if name in metrics and name not in STANDARD]
    wanted = {calls.valid_name(numbered(name)): metrics[name] for name in (*STANDARD, *further) if name in metrics}
    calls.log_values(client, run.info.run_id, {name: wanted[name] for name in wanted.keys() - run.data.metrics.keys()})
    if added:
        client.set_tag(run.info.run_id, FURTHER, json.dumps(list(dict.fromkeys([*further_names(run), *added]))))
