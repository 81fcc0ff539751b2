"""A result folder of any kind as a part of an MLflow run: what tells it from others, and what it gives the run."""

import csv
import inspect
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from headwise import jobs
from headwise.errors import HeadwiseError
from headwise.files import digest, digest_file, digest_path, read_json
from headwise.results.ownership import written_files
from headwise.results.result_folder import ResultFolder
from headwise.study.tracking.values import CLASS_COUNT, Point, is_measured, valid_name

AUDITS, INTERVENTIONS = "audits", "interventions"
MOST_HEADLINES = 12
CURVES_SHOWN = 6  # So many of its curves stand for a folder that names no headline.
_UNPREFIXED = (AUDITS, INTERVENTIONS, "comparisons")  # The metrics of any other kind begin with its job's name.
# When and how long the work ran, and which code and how many processes trained the model, do not change a result.
_TIMING = re.compile(r"started|ended|resumed|.*second.*")
_CIRCUMSTANCES = ("seconds", "cpu_seconds", "steps_per_cpu_second", "processes", "resumed", "key", "started", "ended")


@dataclass(frozen=True)
class Part:
    """A folder in a run. The main one has no `place`, and the others' files go there, as into `explanations/2`."""

    folder: Path
    place: str = ""
    run: str | None = None  # If the folder holds several runs, as a timeline does, this names the one that is meant.
    featured: bool = True  # Whether its own headline joins the run's.

    @cached_property
    def result(self) -> ResultFolder:
        return open_folder(self.folder)

    @property
    def facts(self) -> dict[str, Any]:
        own: dict[str, Any] = self.result.run["runs"][self.run] if self.run else {}
        return self.result.run | own

    @property
    def files(self) -> dict[str, Path]:
        return {f"{self.place}/{name}".lstrip("/"): file for name, file in _files_in(self.folder).items()}

    def metrics(self) -> dict[str, float]:
        values = self.result.headline() | self.result.metrics()
        return {self._prefix + name: value for name, value in values.items() if is_measured(value)}

    def curves(self) -> list[Point]:
        points = self.result.curves_by_run()[self.run] if self.run else self.result.curves()
        return [(self._prefix + name, value, step) for name, value, step in points if is_measured(value)]

    def headline(self) -> list[str]:
        """Name what it adds to the standard headline. An audit adds only the counts of the user's classes."""
        if not self.featured:
            return []
        names = [self._prefix + name for name, value in self.result.headline().items() if is_measured(value)]
        if self.result.WHAT == AUDITS:
            return list(filter(CLASS_COUNT.fullmatch, names))
        if names or self.place:
            return names[:MOST_HEADLINES]
        return list(dict.fromkeys(name for name, _, _ in self.curves()))[:CURVES_SHOWN]

    @cached_property
    def _prefix(self) -> str:
        job, number = type(self.result).__module__.split(".")[2], self.place.partition("/")[2]
        return "" if self.result.WHAT in _UNPREFIXED else "".join(f"{each}/" for each in (job, number) if each)

    @property
    def tag(self) -> str:
        """The tag in which a run keeps this part's `key`."""
        return valid_name(f"headwise.{'' if self.place == INTERVENTIONS else 'part.'}{self.place}")

    @cached_property
    def key(self) -> str:
        if self.place == INTERVENTIONS:
            return metrics_key(self.folder)
        return _run_key(self.folder, self.run) if self.run else folder_key(self.folder)

    def fits(self, run: Any) -> bool:
        """Say whether an MLflow run has this part, or nothing in its place."""
        if (stored := run.data.tags.get(self.tag)) in (None, self.key):
            return True
        # A page or a figure may have been deleted since.
        return self.place == INTERVENTIONS and stored == metrics_key(self.folder, written_files(self.folder).files)


def open_folder(folder: Path) -> ResultFolder:
    """Open it and check its tables, so that a damaged folder is refused before anything is logged."""
    holds = str(read_facts(folder).get("holds", AUDITS))
    if holds not in _kinds():
        raise HeadwiseError(f"{folder} holds {holds}, which this Headwise does not know. Upgrade Headwise.")
    result = _kinds()[holds](folder)
    _ = result.tables
    return result


@cache
def _kinds() -> dict[str, type[ResultFolder]]:
    """Find the result class of each job, by what its run.json says that it holds."""
    names = [f"jobs.{file.parent.name}.report" for path in jobs.__path__ for file in Path(path).glob("*/report.py")]
    kinds = {}
    for module in (import_module(f"headwise.{name}") for name in (*names, "study.report_tables")):
        for _, kind in inspect.getmembers(module, inspect.isclass):
            if issubclass(kind, ResultFolder) and kind.__module__ == module.__name__:
                kinds[kind.WHAT] = kind
    return kinds


def read_facts(folder: Path) -> dict[str, Any]:
    """Read a folder's run.json, or say why the folder is no result."""
    if not folder.is_dir():
        raise HeadwiseError(
            f"{folder} is a file. Name the folder that holds it." if folder.exists() else f"{folder} not found."
        )
    if not (folder / "run.json").is_file():
        inside = (file.parent for depth in (1, 2, 3) for file in sorted(folder.glob("[!.]*/" * depth + "run.json")))
        first = next(inside, None)
        advice = f"Name the folders in it, such as {first}." if first else "Name a command's --out."
        raise HeadwiseError(f"{folder} is no result folder: it has no run.json. {advice}")
    if not isinstance(facts := read_json(folder / "run.json"), dict) or "format" not in facts:
        raise HeadwiseError(f"{folder} is no result folder: Headwise did not write its run.json.")
    return facts


def look_up(values: Any, path: str) -> Any:
    """Give the value under a dotted path such as `model.name` or `curriculum.0.steps`, or None."""
    try:
        for key in path.split("."):
            values = values[int(key) if isinstance(values, list) else key]
    except (LookupError, TypeError, ValueError):
        return None
    return values


def _files_in(folder: Path) -> dict[str, Path]:
    files = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*") if file.is_file()}
    return {name: file for name, file in files.items() if "/." not in f"/{name}"}


# Stored runs are found again by the digests below, so a change to one would log every result a second time.


def folder_key(folder: Path) -> str:
    """Digest run.json and the tables. A copy has the same key, whatever pages or notes it gains or loses."""
    facts = read_facts(folder)
    tables = facts["tables"] if isinstance(facts.get("tables"), list) else ("heads", "ranking")
    files = [folder / name for name in ("metrics.json", *(f"{table}.csv" for table in tables))]
    return digest(_untimed(facts), {file.name: digest_file(file) for file in files if file.is_file()})[:20]


def audit_key(name: str, folder: Path) -> str:
    """Digest the audit of a study's run."""
    if not isinstance((facts := read_facts(folder)).get("model"), dict):
        raise HeadwiseError(
            f"{folder / 'run.json'} is not as Headwise wrote it: it lacks model. Restore it, or audit again."
        )
    for circumstance in _CIRCUMSTANCES:
        facts["model"].get("training", {}).pop(circumstance, None)
    return digest(name, facts, digest_path(folder / "heads.csv"))


def metrics_key(folder: Path, files: Iterable[str] | None = None) -> str:
    """Digest a folder's metrics.json and the names of its files."""
    return digest(read_json(folder / "metrics.json"), sorted(_files_in(folder) if files is None else files))


def _run_key(folder: Path, run: str) -> str:
    """Digest one run in a folder of several. The key stays the same when another seed joins the folder."""
    facts, own = read_facts(folder), {}
    for name in facts.get("tables", ()):
        with (folder / f"{name}.csv").open(encoding="utf-8-sig", newline="") as file:
            if "run" in ((rows := csv.DictReader(file)).fieldnames or ()):
                own[name] = [row for row in rows if row["run"] == run]
    return digest(_untimed(facts["runs"][run]), own)[:20] if own else folder_key(folder)


def _untimed(facts: Any) -> Any:
    if not isinstance(facts, dict):
        return facts
    return {name: _untimed(value) for name, value in facts.items() if not _TIMING.fullmatch(name)}
