"""Compare audits, and write the comparison's folder."""

from collections.abc import Sequence
from pathlib import Path

from headwise import __version__
from headwise.files import write_json
from headwise.jobs.compare.claims import kind_table
from headwise.jobs.compare.entries import ComparedAudit, check_comparable, repeated_runs
from headwise.jobs.compare.matches import match_tables
from headwise.jobs.compare.page import Comparison, comparison_metrics, write_comparison_report
from headwise.jobs.compare.tables import configuration_tables, correlation_table, role_table, run_table
from headwise.results.staging import claimed


def run_comparison(entries: Sequence[ComparedAudit], out: Path) -> Comparison:
    """The first audit's `resamples` and `false_discovery_rate` count."""
    with claimed(out, Comparison.WHAT, inputs=[entry.audit.folder for entry in entries]):
        return _compare(entries, out)


def _compare(entries: Sequence[ComparedAudit], out: Path) -> Comparison:
    for entry in entries:
        entry.audit.check_tables()
    notes, analysis = check_comparable(entries), entries[0].audit.run["settings"]["analysis"]
    matched, unmatched = match_tables(entries, analysis["resamples"])
    tables = {
        "runs": run_table(entries, analysis["resamples"]),
        "kinds": kind_table(entries),
        "roles": role_table(entries),
        **configuration_tables(entries, analysis["resamples"]),
        **matched,
        "correlations": correlation_table(entries),
    }
    run = {
        "runs": {entry.name: entry.configuration for entry in entries},
        "repeats": repeated_runs(entries),
        "generated": any(entry.audit.run["corpus"].get("generated") for entry in entries),
        "settings": {name: analysis[name] for name in ("resamples", "false_discovery_rate")},
        "notes": notes + unmatched,
    }
    with Comparison.writing(out, run, tables, {"headwise": __version__}) as folder:
        write_json(folder / "metrics.json", comparison_metrics(Comparison(folder)))
        write_comparison_report(Comparison(folder), {entry.name: entry.audit.report for entry in entries})
    return Comparison(out)
