"""The tables that sum a study's runs up, and their copies to publish. None holds any text of an article."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from headwise.effects.verdicts import UNDECIDED, YES
from headwise.errors import HeadwiseError
from headwise.jobs.audit.report import Audit
from headwise.jobs.compare.report import Comparison
from headwise.jobs.intervene.report import InterventionResults
from headwise.metrics.families.positions import NEIGHBOR
from headwise.metrics.families.tags import ENTITY_COLUMNS
from headwise.metrics.head_table import HEAD_KEY
from headwise.metrics.roles import FAMILIES, family_of
from headwise.results.result_folder import Output, ResultFolder
from headwise.results.staging import staged_folder
from headwise.study.runs import Run
from headwise.tables import write_csv

WITHOUT_ROLE = "no role"
DIGITS = 5  # A published number has so many significant digits.
# What is published is named one by one, since other tables quote summaries.
_PUBLISHED_COMPARISONS = ("runs", "kinds", "roles", "configurations", "lead", "differences", "matching")
_PUBLISHED_COLUMNS = [
    *HEAD_KEY,
    *("role", "copy_head", "pos_kl", "pos_kl_null", "nep", "nep_null", "nep_from_pos"),
    *(f"{name}_excess" for name in ENTITY_COLUMNS),
    *(NEIGHBOR.name, "special_mass", "article_mass", "copy_score"),
    *("previous_score", "duplicate_score", "induction_score", "top_piece_share"),
]

Audits = Mapping[str, Audit]  # The keys are the runs' names.
Interventions = Mapping[str, InterventionResults]


def result_row(run: Run, audit: Audit) -> dict[str, Any]:
    """Give a run's row of results.csv, which holds no text of any article."""
    metrics, heads = audit.headline(), audit.live_heads
    training = audit.run["model"].get("training", {}) if run.seed is not None else {}
    return {
        "model": run.model,
        "seed": run.seed,
        **{name: metrics.get(name) for name in ("articles", "rouge1", "rouge2", "rougeLsum", "lead_rouge1")},
        "sparsity": round(float(heads["sparsity"].mean()), 4) if "sparsity" in heads else None,
        "heads": len(audit.heads),
        "pruned_heads": len(audit.run.get("pruned_heads", ())),
        **{f"{role}_heads": metrics.get(f"{role}_heads") for role in Audit.ROLES},
        "roles": " ".join(sorted({role for roles in heads["role"] for role in roles.split()})),
        "steps_per_cpu_second": training.get("steps_per_cpu_second"),
        **audit.speed,
    }


def reliance_by_role(audits: Audits, interventions: Interventions, comparison: Comparison) -> pd.DataFrame:
    """Count over each model's seeds the heads with a role, those that have it by use, and those that it relies on.

    A role counts by its family, whichever tag or token a head favours. What was not measured is missing.
    """
    rows = []
    for model, runs in comparison.seeds.items():
        for run in runs:
            audit, needs = audits[run], interventions[run].needs if run in interventions else {}
            for head in audit.live_rows:
                verdict = needs.get(head["name"], {}).get("relies")
                for role in head["role"].split() or [WITHOUT_ROLE]:
                    family = family_of(role) if family_of(role) in FAMILIES else role
                    used = audit.by_use.holds(role, head) if audit.by_use else None
                    rows.append((model, family, run, used, verdict))
    heads = pd.DataFrame(rows, columns=["configuration", "role", "run", "used", "relies"])
    counts: list[dict[str, Any]] = [
        {
            "configuration": model,
            "role": role,
            "seeds": len(comparison.seeds[str(model)]),
            "seeds_with_role": own["run"].nunique(),
            "heads": len(own),
            "heads_by_use": own["used"].sum() if own["used"].notna().all() else None,
            "ablated_heads": own["relies"].count(),
        }
        | _verdict_counts(own)
        for (model, role), own in heads.groupby(["configuration", "role"], sort=False)
    ]
    models, classes = list(comparison.seeds), sorted({*heads["role"]} - {*FAMILIES, WITHOUT_ROLE})
    roles = [*FAMILIES, *classes, WITHOUT_ROLE]
    return pd.DataFrame(sorted(counts, key=lambda row: (models.index(row["configuration"]), roles.index(row["role"]))))


def _verdict_counts(heads: pd.DataFrame) -> dict[str, int | None]:
    needed = heads["relies"] == YES
    counts = {
        "relied_on_heads": needed.sum(),
        "undecided_heads": (heads["relies"] == UNDECIDED).sum(),
        "seeds_relying": heads.loc[needed, "run"].nunique(),
    }
    return {name: int(count) if heads["relies"].count() else None for name, count in counts.items()}


def publish_results(results: pd.DataFrame, file: Path) -> None:
    """Write the study's results.csv to a file, in place of an earlier one and of nothing else."""
    if file.is_file() and file.stat().st_size:
        with file.open(encoding="utf-8-sig", errors="replace") as earlier:
            names = earlier.readline().strip().split(",")
        if names[:2] != ["model", "seed"] or not set(names) <= set(results):
            raise HeadwiseError(
                f"{file} has other columns than a study's results.csv, which would replace it. "
                "Move it, or name another file under `publish` in params.yaml."
            )
    file.parent.mkdir(parents=True, exist_ok=True)
    write_csv(results, file)


class Published(ResultFolder):
    """A study's figures as tables to commit or to publish. None holds any text of an article or a summary."""

    WHAT, FORMAT = "published tables", 1

    @classmethod
    def text_columns(cls) -> set[str]:
        return Comparison.text_columns() | InterventionResults.text_columns()


def publish_tables(audits: Audits, interventions: Interventions, comparison: Comparison, out: Path) -> Published:
    tables = {name: table for name in _PUBLISHED_COMPARISONS if len(table := comparison.tables.get(name, ()))}
    if interventions and len(by_role := reliance_by_role(audits, interventions, comparison)):
        tables["reliance_by_role"] = by_role
    by_run: dict[str, dict[str, pd.DataFrame]] = {}
    for run, audit in audits.items():
        own = interventions[run].published() if run in interventions else {}
        for name, table in {"heads": audit.live_heads.filter(_PUBLISHED_COLUMNS), **own}.items():
            if len(table):
                by_run.setdefault(name, {})[run] = table
    tables |= {name: pd.concat(parts, names=["run"]).reset_index("run") for name, parts in by_run.items()}
    settings = {name: each.run.get("settings", {}).get("interventions") for name, each in interventions.items()}
    runs = {
        name: {key: audit.run[key] for key in ("model", "taggers", "settings", "counts", "versions")}
        | {"interventions": settings.get(name)}
        for name, audit in audits.items()
    }
    with staged_folder(out, Published.WHAT) as folder:
        Published.write(folder, Output({name: _rounded(table) for name, table in tables.items()}, {"runs": runs}))
    return Published(out)


def _rounded(table: pd.DataFrame) -> pd.DataFrame:
    """Round to significant digits, so that a small p-value stays one. Counts with gaps were read as floats."""
    floats = {name: table[name].map(lambda value: float(f"{value:.{DIGITS}g}")) for name in table.select_dtypes(float)}
    counts = [
        name for name in floats if "heads" in name or name.endswith("articles") or name in ("seed", "seeds_relying")
    ]
    return table.assign(**floats | {name: table[name].astype("Int64") for name in counts})
