"""The figures of a run that mean the same in every seed, whichever head holds which role."""

from typing import Any

import pandas as pd

from headwise.jobs.audit.folder import Audit
from headwise.metrics.class_scores import class_metric
from headwise.metrics.families.offsets import NEIGHBOR
from headwise.metrics.roles import FAMILIES, class_role, families_of, fewest_tested
from headwise.metrics.rouge import ROUGE

ROLES = ("positional", "pos", "entity", "sink")  # those that a table of runs has a column for
LARGEST = ("pos_kl_excess", "nep_excess", NEIGHBOR.name)


def measured_roles(audit: Audit) -> list[str]:
    """A role that the audit could not look for has no count, which is not a count of 0."""
    usual = ROLES if audit.run["taggers"] else ("positional", "sink")
    strengths = audit.heads.reindex(columns=[family.strength for family in FAMILIES.values()]).notna().any()
    return [*usual, *(role for role, family in FAMILIES.items() if role not in ROLES and strengths[family.strength])]


def untested_roles(audit: Audit) -> list[str]:
    """Those with too few articles for their test. A count of 0 would read as a finding."""
    needed = dict.fromkeys(("pos", "entity"), audit.analysis.min_articles)
    needed |= dict.fromkeys(("copying", "piece"), fewest_tested(audit.analysis))
    return [role for role, fewest in needed.items() if audit.run.get("units", audit.run["articles"]) < fewest]


def tested_metrics(audit: Audit) -> dict[str, float]:
    untested = {f"{role}_heads" for role in untested_roles(audit)}
    return {name: value for name, value in headline_metrics(audit).items() if name not in untested}


def tested_classes(audit: Audit) -> list[str]:
    """The user's classes that occur in enough articles for a role."""
    enough = audit.run.get("units", 0) >= audit.analysis.min_articles
    return [name for name, facts in audit.classes.items() if enough and facts["units"] >= fewest_tested(audit.analysis)]


def headline_metrics(audit: Audit) -> dict[str, float]:
    metrics: dict[str, float] = {"articles": audit.run["articles"]}
    for key, prefix in (("rouge", ""), ("lead_rouge", "lead_")):
        metrics |= {f"{prefix}{name}": audit.run[key][name] for name in ROUGE if audit.run[key]}
    held = list(map(families_of, audit.live_heads["role"]))
    metrics |= {f"{role}_heads": sum(role in roles for roles in held) for role in measured_roles(audit)}
    for name in tested_classes(audit):
        holders = (class_role(name) in roles.split() for roles in audit.live_heads["role"])
        metrics[f"{class_metric(name)}_heads"] = sum(holders)
    scores = {name: candidates(audit, name)[name] for name in LARGEST}
    return metrics | {f"max_{name}": float(each.max()) for name, each in scores.items() if each.notna().any()}


def candidates(audit: Audit, largest: str) -> pd.DataFrame:
    """The heads among which one of LARGEST is sought."""
    return audit.reading_heads if largest == NEIGHBOR.name else audit.tag_heads


def result_row(model: str, seed: int | None, audit: Audit) -> dict[str, Any]:
    """A run's row of results.csv. It holds no text of any article."""
    metrics, heads = tested_metrics(audit), audit.live_heads
    training = audit.run["model"].get("training", {}) if seed is not None else {}
    return {
        "model": model,
        "seed": seed,
        **{name: metrics.get(name) for name in ("articles", "rouge1", "rouge2", "rougeLsum", "lead_rouge1")},
        "sparsity": round(float(heads["sparsity"].mean()), 4) if "sparsity" in heads else None,
        "heads": len(audit.heads),
        "pruned_heads": len(audit.run.get("pruned_heads", ())),
        **{f"{role}_heads": metrics.get(f"{role}_heads") for role in ROLES},
        "roles": " ".join(sorted({role for roles in heads["role"] for role in roles.split()})),
        "steps_per_cpu_second": training.get("steps_per_cpu_second"),
        **audit.speed,
    }
