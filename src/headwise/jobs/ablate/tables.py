"""The ablations' tables: their columns, how they must fit together, and their numbers for MLflow."""

import re

from headwise.jobs.ablate.verdict import reliance
from headwise.jobs.intervene.folder import InterventionResults
from headwise.jobs.intervene.standing import NO, UNDECIDED, YES
from headwise.metrics.families.offsets import NEIGHBOR
from headwise.metrics.rouge import ROUGE
from headwise.results.columns import Columns, with_intervals
from headwise.results.result_folder import Tables

# The audit's measures that verdicts.csv repeats, with their names in the figure.
SPECIALISATION = {
    "pos_kl_excess": "POS-KL above chance",
    "nep_excess": "NEP above chance",
    NEIGHBOR.name: NEIGHBOR.label.lower(),
    "copy_score": "copy score",
}
_COPY_ABLATIONS = 3
_LOSS = f"layer head articles {with_intervals('delta_nll')}"
_DECODED = (f"decoded_articles {with_intervals('changed')}", with_intervals(*(f"delta_{name}" for name in ROUGE)))
COLUMNS = {
    "ablation": Columns("kind role mode", _LOSS, all_or_none=_DECODED),
    "ablation_copy": Columns("kind role mode path", _LOSS, all_or_none=_DECODED),
    "ablation_articles": Columns("id kind mode summary", "layer head delta_nll"),
    "ablation_roles": Columns(
        "role mode",
        "heads random_sets articles random_delta_nll random_min random_max "
        + with_intervals("delta_nll", "difference"),
    ),
    "ablation_sets": Columns("set mode members matters", f"heads articles kl {with_intervals('delta_nll')}"),
    "verdicts": Columns(
        "kind role relies relies_on_attention",
        f"layer head articles {with_intervals('delta_nll_zero', 'delta_nll_uniform')}",
        "pruned",
    ),
}


def modes_of(found: InterventionResults) -> list[str]:
    return list(found.run["settings"]["interventions"].get("modes", ("zero", "uniform")))


def check_tables(found: InterventionResults, tables: Tables) -> None:
    modes = len(modes_of(found))
    per_head = {"verdicts": 1, "ablation": modes, "ablation_articles": modes * found.run["articles"]}
    if found.run.get("named_roles"):
        found.check_listed(tables, "ablation_roles")
    if per_head.keys() & tables.keys() or not (found.run.get("named_roles") or "ablation_sets" in tables):
        found.check_listed(tables, "ablation", "verdicts", "ablation_articles")
        heads = max(-(-len(tables[name]) // rows) for name, rows in per_head.items())
        for name, rows in per_head.items():
            found.check_rows(tables, name, heads * rows, "the other tables")
    if "ablation_copy" in tables:
        found.check_rows(tables, "ablation_copy", _COPY_ABLATIONS, "its format")
    if "ablation_roles" in tables and (names := found.metric_names()):
        rows = sum(name.startswith("role.") and "/delta_nll_" in name for name in names)
        found.check_rows(tables, "ablation_roles", rows, "metrics.json")


def table_metrics(found: InterventionResults) -> dict[str, float]:
    metrics: dict[str, float] = {}
    if heads := found.table("verdicts"):
        for answer, name in ((YES, "relied_on"), (NO, "not_relied_on"), (UNDECIDED, "undecided")):
            metrics[f"{name}_heads"] = sum(row["relies"] == answer for row in heads)
            metrics[f"{name}_specialised_heads"] = sum(row["relies"] == answer for row in heads if row["role"])
        metrics["max_delta_nll"] = max(map(reliance, heads))
    for row in found.table("ablation"):
        metrics |= {
            f"{row['name']}/{key}_{row['mode']}": row[key]
            for key in ("delta_nll", "kl", "delta_rouge1", "changed")
            if key in row
        }
    for row in found.table("ablation_roles"):
        name = _metric_name("role", row["role"].replace(":", ".", 1))
        metrics |= {f"{name}/{key}_{row['mode']}": row[key] for key in ("delta_nll", "random_delta_nll")}
    for row in found.table("ablation_sets"):
        metrics |= {f"{_metric_name('set', row['set'])}/{key}_{row['mode']}": row[key] for key in ("delta_nll", "kl")}
    return metrics


def _metric_name(what: str, name: str) -> str:
    """A role may name any token, a set may have any name, and MLflow takes few signs."""
    return f"{what}." + re.sub(r"[^\w.]", lambda sign: f"-{ord(sign[0]):x}-", name)
