"""Run one step of this kit, and write its tables.

    python3 gpu-kit.zip checks --out results    # the tests, a short trial of a seed's step, and the benchmark
    python3 gpu-kit.zip seed-1 --out results    # train, decode and audit

No step needs another. A step that is run again goes on after its last finished phase.
"""

# This file is the kit's __main__.py. It runs before anything is unpacked, so it imports only the standard library.
import argparse
import csv
import fcntl
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

CHECKS = "checks"
PHASES = ("training", "decoding", "audit")
FALLBACKS = {"training": "without compiling", "audit": "on the CPU"}
TESTS_SHARE = 0.3  # of a step's time, at most
OUT_OF_TIME = "out of time"


def main() -> None:
    started, archive = time.time(), Path(sys.argv[0])
    with zipfile.ZipFile(archive) as packed:
        plan = json.loads(packed.read("plan.json"))
    options = _options(plan)
    deadline = started + 60 * options.minutes
    if plan["python"].split(".")[:2] != [str(part) for part in sys.version_info[:2]]:
        sys.exit(f"This kit's wheels are for Python {plan['python']}. Pack it with --python {sys.version.split()[0]}.")
    options.work.mkdir(parents=True, exist_ok=True)
    options.out.mkdir(parents=True, exist_ok=True)
    with (options.work / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            sys.exit(f"Another step is running in {options.work}. Wait for it.")
        signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))
        kit = _unpacked(archive, options.work.resolve())
        (folder := kit / "steps" / options.step).joinpath("tables").mkdir(parents=True, exist_ok=True)
        try:
            if options.step == CHECKS and _unfinished(folder, ["tests"]):
                _run_tests(
                    kit, folder, plan["recipe"]["tests"], min(deadline, started + 60 * options.minutes * TESTS_SHARE)
                )
            _run_phases(kit, folder, options, deadline)
        finally:
            _publish(folder, options.out)
    phases = _read(folder / "tables/phases.csv")
    for row in phases:
        print(f"{options.step}, {row['phase']}: {row['status']} ({row['seconds']} s). {row['result']}")
    print(f"Tables: {options.out}")
    if left := _unfinished(folder, [row["phase"] for row in phases]):
        sys.exit(f"Not finished: {', '.join(left)}. The same command goes on from there, if {options.work} is kept.")


def _options(plan: dict[str, Any]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=[CHECKS, *(f"seed-{seed}" for seed in plan["seeds"])])
    parser.add_argument("--out", type=Path, required=True, help="a folder for the tables, which the steps may share")
    parser.add_argument("--work", type=Path, default=Path(tempfile.gettempdir(), f"headwise-gpu-{os.getuid()}"))
    parser.add_argument("--minutes", type=_positive, default=8.75, help="the step stops after these (default: 8.75)")
    parser.add_argument("--train-seconds", type=_positive, help="in place of the recipe's")
    parser.add_argument("--no-compile", action="store_true", help="train without torch.compile and cuDNN's attention")
    parser.add_argument("--audit-on-cpu", action="store_true")
    return parser.parse_args()


def _positive(text: str) -> float:
    if not 0 < (value := float(text)) < 1e6:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and a million")
    return value


def _unpacked(archive: Path, work: Path) -> Path:
    """In a folder that is named by the kit's digest, so that another kit never resumes this one's work."""
    if not (kit := work / hashlib.sha256(archive.read_bytes()).hexdigest()[:16]).exists():
        shutil.rmtree(partial := kit.with_suffix(".partial"), ignore_errors=True)
        with zipfile.ZipFile(archive) as packed:
            packed.extractall(partial)
        for name in ("source.tar.xz", "wheels.tar.xz"):
            with tarfile.open(partial / name) as inner:
                inner.extractall(partial, filter="data")
        partial.rename(kit)
    return kit


def _run_tests(kit: Path, folder: Path, tests: Sequence[str], deadline: float) -> None:
    """A failure does not stop the step."""
    started, log = time.time(), folder / "tests.log"
    with log.open("w") as file:
        options = ["-q", "--tb=short", "--disable-warnings", "-rfE", "-m", "not fine_tuning and not hub and not system"]
        status = _python(kit, ["-m", "pytest", *options, *tests], deadline, stdout=file, stderr=file)
    print(output := log.read_text(), flush=True)
    lines = output.strip().split("\n")
    failed = [line.split()[1] for line in lines if line.startswith(("FAILED ", "ERROR "))]
    note_phase(folder, "tests", status, time.time() - started, " ".join([lines[-1], *failed]))


def _run_phases(kit: Path, folder: Path, options: argparse.Namespace, deadline: float) -> None:
    """A phase that fails is tried once more in a plainer way, in a new process, since a GPU's error can outlast it."""
    phases = [*PHASES, "benchmark"] if options.step == CHECKS else PHASES
    cautious = ["training"] * options.no_compile + ["audit"] * options.audit_on_cpu
    while waiting := _unfinished(folder, phases):
        step = {
            "name": options.step,
            "deadline": deadline,
            "train_seconds": options.train_seconds,
            "cautious": cautious,
        }
        started, before = time.time(), len(_read(folder / "tables/phases.csv"))
        status = _python(kit, ["-m", "gpu_kit.worker", json.dumps(step), *waiting], deadline)
        if not (left := _unfinished(folder, phases)):
            return
        used = sum(float(row["seconds"]) for row in _read(folder / "tables/phases.csv")[before:])
        again = status != OUT_OF_TIME and left[0] in FALLBACKS and left[0] not in cautious
        result = f"It is tried again {FALLBACKS[left[0]]}." if again else ""
        note_phase(
            folder, left[0], OUT_OF_TIME if status == OUT_OF_TIME else "failed", time.time() - started - used, result
        )
        if not again:
            return
        cautious.append(left[0])


def _python(kit: Path, arguments: Sequence[str], deadline: float, **streams: Any) -> str:
    """Runs on the kit's source and wheels, and ends with all its children by the deadline."""
    environment = {"TORCHINDUCTOR_CACHE_DIR": str(kit / "compiled"), **os.environ, "PYTHONUNBUFFERED": "1"}
    paths = [*(str(kit / name) for name in ("src", "benchmarks", "site")), os.environ.get("PYTHONPATH")]
    environment |= {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "HF_HUB_OFFLINE": "1"}
    process = subprocess.Popen([sys.executable, *arguments], cwd=kit, env=environment, process_group=0, **streams)
    try:
        return "failed" if process.wait(max(0, deadline - time.time())) else "done"
    except subprocess.TimeoutExpired:
        return OUT_OF_TIME
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def note_phase(folder: Path, phase: str, status: str, seconds: float, result: str) -> None:
    row = {"phase": phase, "status": status, "seconds": f"{seconds:.0f}", "result": result}
    _write(file := folder / "tables/phases.csv", [*_read(file), row])


def _unfinished(folder: Path, phases: Sequence[str]) -> list[str]:
    done = {row["phase"] for row in _read(folder / "tables/phases.csv") if row["status"] == "done"}
    return [phase for phase in dict.fromkeys(phases) if phase not in done]


def _publish(folder: Path, out: Path) -> None:
    """Each table gains a column `step`. In `out` it replaces this step's earlier rows, and keeps the other steps'."""
    for table in (folder / "tables").glob("*.csv"):
        others = [row for row in _read(out / table.name) if row.get("step") != folder.name]
        _write(out / table.name, [*others, *({"step": folder.name, **row} for row in _read(table))])


def _read(file: Path) -> list[dict[str, str]]:
    if not file.exists():
        return []
    with file.open(newline="", encoding="utf-8") as lines:
        return list(csv.DictReader(lines))


def _write(file: Path, rows: Sequence[dict[str, str]]) -> None:
    with (partial := file.with_suffix(".partial")).open("w", newline="", encoding="utf-8") as lines:
        writer = csv.DictWriter(lines, list({name: None for row in rows for name in row}), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    partial.replace(file)


if __name__ == "__main__":
    main()
