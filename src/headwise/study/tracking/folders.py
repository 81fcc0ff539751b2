"""What tells one result folder from another, and which of its files MLflow gets. Nothing slow is imported."""

import csv
import re
from pathlib import Path
from typing import Any

from headwise.errors import HeadwiseError
from headwise.files import digest, digest_file, read_json

# How long the work took does not make a result another.
_TIMING = re.compile(r"started|ended|resumed|.*second.*")
WEIGHTS = ".safetensors"


def read_facts(folder: Path) -> dict[str, Any]:
    """Its run.json."""
    if not (file := folder / "run.json").is_file():
        raise HeadwiseError(_why_no_result(folder))
    if not isinstance(facts := read_json(file), dict) or "format" not in facts:
        raise HeadwiseError(f"{folder} is no result folder: Headwise did not write its run.json.")
    return facts


def _why_no_result(folder: Path) -> str:
    if not folder.is_dir():
        return f"{folder} is a file. Name the folder that holds it." if folder.exists() else f"{folder} not found."
    inside = (file.parent for depth in (1, 2, 3) for file in sorted(folder.glob("[!.]*/" * depth + "run.json")))
    advice = f"Name the folders in it, such as {first}." if (first := next(inside, None)) else "Name a command's --out."
    return f"{folder} is no result folder: it has no run.json. {advice}"


def folder_key(folder: Path) -> str:
    """A digest of run.json and the tables. A copy has the same one, whatever pages or notes it gains or loses."""
    facts = read_facts(folder)
    tables = facts["tables"] if isinstance(facts.get("tables"), list) else ("heads", "ranking")
    files = [folder / name for name in ("metrics.json", *(f"{table}.csv" for table in tables))]
    return digest(_untimed(facts), {file.name: digest_file(file) for file in files if file.is_file()})[:20]


def run_key(folder: Path, run: str) -> str:
    """Of one run in a folder of several, such as a timeline. It stays the same when a seed is added."""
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


def files_in(folder: Path) -> dict[str, Path]:
    """By their paths within it. Hidden files do not count."""
    found = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*") if file.is_file()}
    return {name: file for name, file in found.items() if "/." not in f"/{name}"}


def look_up(facts: Any, path: str) -> Any:
    """`model.name`, say, or None."""
    for key in path.split("."):
        facts = facts.get(key) if isinstance(facts, dict) else None
    return facts
