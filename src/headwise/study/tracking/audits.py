"""An audit as MLflow gets it: its settings, its metrics, and its heads and roles as tables."""

import json
from collections.abc import Collection, Iterator
from typing import Any

import pandas as pd

from headwise.jobs.audit.folder import Audit
from headwise.jobs.audit.headline import headline_metrics, measured_roles, tested_classes, untested_roles
from headwise.metrics.class_scores import class_column, class_metric
from headwise.metrics.registry import HEAD_METRICS, WITH_NULL
from headwise.metrics.roles import FAMILIES, class_role, families_of
from headwise.metrics.rouge import ROUGE
from headwise.study.tracking.description import Description, measured
from headwise.study.tracking.store import TABLES

_HEAD = ["kind", "layer", "head"]
_ENDS = ("", "_null", "_excess")
_LOGGED = "mlflow.loggedArtifacts"  # the tag by which MLflow knows a run's tables


def describe_audit(audit: Audit, trained: bool = True, always: Collection[str] = ()) -> Description:
    """Unless it was `trained` for this run, a model's training is left out.

    A role with too few articles for its test gets no count, since 0 reads as a finding, unless it is in `always`.
    """
    model = audit.run["model"]
    training = model.get("training", {}) if trained else {}
    timed = "started" in training or not training.get("resumed")  # up to 0.3.0, only the last sitting was
    params = {
        "data_hash": audit.run["corpus"].get("data_hash"),
        "taggers": audit.run["taggers"],
        **audit.run["settings"],
        **training.get("settings", {}),
        **training.get("loading", {}),  # the prompt's text, where the settings may name its file
        "whole_prompt": model.get("prompt"),
        "dtype": model.get("dtype"),
        "base_revision": training.get("base_revision"),
    }
    # The ROUGE of summaries that were given, such as the references, is not the model's.
    given = dict.fromkeys(ROUGE if audit.run["settings"]["decoding"] is None else (), "given_")
    metrics = {
        **{given.get(name, "") + name: value for name, value in headline_metrics(audit).items()},
        **dict(_head_metrics(audit)),
        "best_validation_loss": training.get("validation_loss"),
        "training_seconds": training.get("seconds") if timed else None,
    }
    metrics |= {f"{role}_heads": None for role in untested_roles(audit) if role not in always}
    tags = {"headwise.version": audit.run["versions"]["headwise"]}
    classes = [f"{class_metric(name)}_heads" for name in tested_classes(audit)]
    return Description(params, measured(metrics), training_key=training.get("key"), tags=tags, headline=classes)


def log_tables(client: Any, run_id: str, audit: Audit) -> None:
    """As the client's `log_table` would, but that appends to a table which is there already."""
    client.set_tag(run_id, _LOGGED, json.dumps([{"path": name, "type": "table"} for name in TABLES]))
    for name, table in zip(TABLES, (_roles_table(audit), _heads_table(audit)), strict=True):
        client.log_text(run_id, table.to_json(orient="split", index=False, double_precision=4), name)


def _logged_columns(audit: Audit) -> dict[str, str]:
    """Those of heads.csv, each with its metric's name."""
    names = {name: name for name in (*HEAD_METRICS, *(name + end for name in WITH_NULL for end in _ENDS))}
    names |= {class_column(name) + end: class_metric(name) + end for name in audit.classes for end in _ENDS}
    return {column: name for column, name in names.items() if column in audit.heads}


def _names(heads: pd.DataFrame) -> list[str]:
    return [f"{kind}.{layer}.{head}" for kind, layer, head in heads[_HEAD].itertuples(index=False)]


def _head_metrics(audit: Audit) -> Iterator[tuple[str, float]]:
    heads = audit.heads
    for column, metric in _logged_columns(audit).items():
        yield from ((f"{name}/{metric}", value) for name, value in zip(_names(heads), heads[column], strict=True))
    if (ranking := audit.ranking) is not None:
        for name, row in zip(_names(ranking), ranking.to_dict("records"), strict=True):
            yield from ((f"{name}/{key}_{row['mode']}", row[key]) for key in ("estimate", "delta_nll"))


def _heads_table(audit: Audit) -> pd.DataFrame:
    """It has no column `role`, or the UI would go on grouping by the other table's, and show one head for each."""
    heads = audit.live_heads
    table = heads[list(_logged_columns(audit))].dropna(axis="columns", how="all")
    return table.assign(head=_names(heads), roles=heads["role"].replace("", "none"))[["head", "roles", *table]]


def _roles_table(audit: Audit) -> pd.DataFrame:
    """A head's number means nothing in a seed that was trained from scratch, so seeds are compared by role."""
    heads, rows = audit.live_heads, []
    for role in measured_roles(audit):
        held = heads.loc[[role in families_of(roles) for roles in heads["role"]]]
        rows.append(_role_row(role, held, FAMILIES[role].strength, role not in untested_roles(audit)))
    for name in audit.classes:
        held = heads.loc[[class_role(name) in roles.split() for roles in heads["role"]]]
        rows.append(_role_row(class_role(name), held, f"{class_column(name)}_excess", name in tested_classes(audit)))
    return pd.DataFrame(rows)


def _role_row(role: str, held: pd.DataFrame, strength: str, tested: bool) -> dict[str, Any]:
    names = _names(held.sort_values(strength, ascending=False, kind="stable"))
    if not names and not tested:
        return {"role": role, "heads": "not tested: too few articles", "count": None}
    return {"role": role, "heads": ", ".join(names) or "none", "count": len(names)}
