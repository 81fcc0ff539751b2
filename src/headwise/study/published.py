"""A study's figures as tables to commit or to publish. None holds any text of an article or a summary."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from headwise.errors import HeadwiseError
from headwise.files import write_json
from headwise.jobs.audit.folder import Audit
from headwise.jobs.compare.page import Comparison
from headwise.jobs.intervene.folder import InterventionResults
from headwise.jobs.intervene.job import intervention_jobs
from headwise.metrics.families.offsets import NEIGHBOR
from headwise.metrics.families.tags import ENTITY_COLUMNS
from headwise.metrics.head_table import HEAD_KEY
from headwise.results.result_folder import ResultFolder
from headwise.results.staging import staged_folder
from headwise.tables import write_csv

# Tables are named one by one, since others quote summaries.
_COMPARED = ("runs", "kinds", "roles", "configurations", "differences", "matching")
_HEAD_COLUMNS = [
    *HEAD_KEY,
    *("role", "copy_head", "pos_kl", "pos_kl_null", "nep", "nep_null", "nep_from_pos"),
    *(f"{name}_excess" for name in ENTITY_COLUMNS),
    *(NEIGHBOR.name, "special_mass", "article_mass", "copy_score"),
    *("previous_score", "duplicate_score", "induction_score", "top_piece_share"),
]
DIGITS = 5


class Published(ResultFolder):
    WHAT, FORMAT = "published tables", 1

    @classmethod
    def text_columns(cls) -> set[str]:
        return Comparison.text_columns() | InterventionResults.text_columns()


def publish_results(results: pd.DataFrame, file: Path) -> None:
    """The study's results.csv, in place of an earlier one and of nothing else."""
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


def publish_tables(
    audits: Mapping[str, Audit], interventions: Mapping[str, InterventionResults], comparison: Comparison, out: Path
) -> Published:
    tables = {name: comparison.tables[name] for name in _COMPARED if name in comparison.tables}
    tables["heads"] = _by_run((name, audit.live_heads.filter(_HEAD_COLUMNS)) for name, audit in audits.items())
    for table in (table for job in intervention_jobs() for table in job.PUBLISHED):
        tables[table] = _by_run((name, found.tables.get(table)) for name, found in interventions.items())
    aggregates = {
        name: {table: rows for job in found.jobs for table, rows in job.aggregates(found).items()}
        for name, found in interventions.items()
    }
    for table in dict.fromkeys(table for found in aggregates.values() for table in found):
        tables[table] = _by_run((name, found.get(table)) for name, found in aggregates.items())
    tables = {name: table for name, table in tables.items() if len(table)}
    settings = {name: found.run.get("settings", {}).get("interventions") for name, found in interventions.items()}
    runs = {
        name: {key: audit.run[key] for key in ("model", "taggers", "settings", "counts", "versions")}
        | {"interventions": settings.get(name)}
        for name, audit in audits.items()
    }
    with staged_folder(out, Published.WHAT) as folder:
        run = {"format": Published.FORMAT, "holds": Published.WHAT, "tables": list(tables), "runs": runs}
        write_json(folder / "run.json", run)
        for name, table in tables.items():
            write_csv(_rounded(table), folder / f"{name}.csv")
    return Published(out)


def _by_run(tables: Iterable[tuple[str, pd.DataFrame | None]]) -> pd.DataFrame:
    found = {name: table for name, table in tables if table is not None and len(table)}
    return pd.concat(found, names=["run"]).reset_index("run") if found else pd.DataFrame()


def _rounded(table: pd.DataFrame) -> pd.DataFrame:
    """To significant digits, so that a small p-value stays one. Counts with gaps were read as floats."""
    floats = {name: table[name].map(lambda value: float(f"{value:.{DIGITS}g}")) for name in table.select_dtypes(float)}
    counts = [name for name in floats if "heads" in name or name.endswith("articles") or name == "seed"]
    return table.assign(**floats | {name: table[name].astype("Int64") for name in counts})
