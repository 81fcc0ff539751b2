"""The columns that every release has written into each table of an intervention or a comparison."""

from pathlib import Path

import pandas as pd

from headwise.metrics.rouge import ROUGE
from headwise.results.stored import check_columns
from headwise.tagging.tagset import ENTITY_CLASSES

TEXTS = (
    *("id", "kind", "role", "mode", "path", "group", "adversary", "relies", "relies_on_attention", "to", "from"),
    *("summary", "summary_before", "summary_after", "run", "configuration", "first", "second", "metric"),
    *("matched_role", "heads_per_seed", "runs_with_role", "per_seed"),
)
_FLAGS = ("same_summary", "steered", "same_configuration", "pruned")


def _effects(*names: str) -> str:
    return " ".join(f"{name} {name}_low {name}_high" for name in names)


_HEAD = "kind layer head role"
_ABLATION = f"{_HEAD} mode articles {_effects('delta_nll')}"
_ATTACK = f"id {_HEAD} group epsilon steps max_change jsd same_summary searches"
_STEERED = ("delta_to", "delta_from", "swaps")
_STEERING = (
    f"id {_HEAD} to from strength steered summary_before summary_after changed {' '.join(_STEERED)} "
    + " ".join(f"{name}_before {name}_after" for name in ENTITY_CLASSES)
)
_COLUMNS = {
    "ablation": _ABLATION,
    "ablation_copy": f"{_ABLATION} path",
    "ablation_articles": "id kind layer head mode delta_nll summary",
    "ablation_roles": "role mode heads random_sets articles random_delta_nll random_min random_max "
    + _effects("delta_nll", "difference"),
    "verdicts": f"{_HEAD} articles relies relies_on_attention pruned {_effects('delta_nll_zero', 'delta_nll_uniform')}",
    "attack": f"{_ATTACK} summary_before summary_after",
    "attack_curve": f"{_ATTACK} adversary",
    "steering": _STEERING,
    "steering_controls": _STEERING,
    "steering_effects": f"{_HEAD} to from strength articles controls {_effects('changed')} changed_control "
    + " ".join(f"{name}_control {_effects(name, f'{name}_difference')}" for name in _STEERED),
    "importance": f"{_HEAD} gradient_articles leave_one_out_articles {_effects('tau_gradient', 'tau_leave_one_out')}",
    "importance_check": "id words tau",
    "runs": "run configuration seed articles positional_heads pos_heads entity_heads sink_heads",
    "kinds": "run kind",
    "roles": "configuration role kind seeds_with_role seeds heads_per_seed runs_with_role",
    "configurations": "configuration metric seeds articles mean low high per_seed",
    "differences": "first second metric articles difference low high p q",
    "matching": f"first second same_configuration kind pairs articles distance chance {_effects('gain')} p q",
    "matches": f"first second {_HEAD} matched_layer matched_head matched_role distance chance",
    "correlations": f"run metric {_HEAD} articles rho p q",
}
# Columns that only some runs have, but all of a group or none.
_TOGETHER = (
    f"decoded_articles {_effects('changed')}",
    _effects(*(f"delta_{name}" for name in ROUGE)),
)


def check_table(file: Path, table: pd.DataFrame) -> None:
    names = _COLUMNS.get(file.stem, "").split()
    if file.stem in ("ablation", "ablation_copy"):
        names += [name for group in map(str.split, _TOGETHER) if set(group) & set(table) for name in group]
    numbers = [name for name in names if name not in (*TEXTS, *_FLAGS)]
    check_columns(file, table, texts=names, numbers=numbers, flags=[name for name in names if name in _FLAGS])
