"""Running a probe in a process of its own, which is ended before it can exhaust the machine's memory."""

import json
import os
import resource
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

import psutil

from headwise.study.forecast.cost import Cost, Estimate, size_of
from headwise.study.forecast.rehearsal import Rehearsal

FAILED = "Its rehearsal failed: "
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def free_memory() -> float:
    """In bytes. psutil sees the host's, also from inside a container."""
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    return float(min(psutil.virtual_memory().available, float("inf") if limit == "max" else int(limit)))


def run_probe(probe: str, rehearsal: Rehearsal) -> dict[str, Estimate]:
    """By script. A probe that had to download a model is run again, so that the download is in no stage's time."""
    from huggingface_hub.constants import HF_HUB_CACHE

    downloaded = size_of(Path(HF_HUB_CACHE))
    estimates = _attempt(probe, rehearsal)
    return _attempt(probe, rehearsal) if size_of(Path(HF_HUB_CACHE)) > downloaded + 1e6 else estimates


def _attempt(probe: str, rehearsal: Rehearsal) -> dict[str, Estimate]:
    script, answers, log = (rehearsal.file(name) for name in ("probe.py", "answers.jsonl", "probe.log"))
    script.write_text("from headwise.study.forecast.worker import main\n\nmain()\n")
    answers.write_text("")
    tags = rehearsal.file(f"tags-{time.time_ns()}")  # an empty tag cache, so that texts are really tagged
    before = _children()
    request = json.dumps(asdict(replace(rehearsal, started=before.seconds)))
    with log.open("w") as said:
        process = psutil.Popen(
            [sys.executable, str(script), probe, request, str(answers)],
            stdin=subprocess.DEVNULL,
            stdout=said,
            stderr=said,
            env=os.environ | {"HEADWISE_CACHE": str(tags)},
        )
        memory = _watch(process, rehearsal.memory)
    lines = [json.loads(line) for line in answers.read_text(encoding="utf-8").splitlines()]
    estimates = {line["script"]: Estimate.from_json(line["estimate"]) for line in lines if "script" in line}
    if memory > rehearsal.memory:
        failed = rehearsal.too_large(memory, "it")
    elif process.returncode:
        failed = Estimate(memory=0, notes=[FAILED + _reason(log, process.returncode)])
    else:
        ending = _children() - before - Cost(**lines[-1]["lasted"])  # Python takes seconds to let go of torch
        for each in estimates.values():
            if each.parts:
                each.parts["start-up"] += ending
        return estimates
    return {name: estimates.get(name, failed) for name in rehearsal.scripts}


def _children() -> Cost:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return Cost(time.time(), usage.ru_utime + usage.ru_stime)


def _watch(process: psutil.Popen, limit: float) -> float:
    """Wait for the process, or end it at the limit. Return the most memory that it was seen to hold."""
    most = 0
    try:
        while process.poll() is None and most <= limit:
            with suppress(psutil.NoSuchProcess):
                most = max(most, process.memory_info().rss)
            time.sleep(0.05)
    finally:
        if process.poll() is None:
            process.kill()
            process.wait()
    return most


def _reason(log: Path, status: int) -> str:
    said = log.read_text(encoding="utf-8", errors="replace").strip()
    if status < 0 or not said:
        return f"its process ended with status {status}."
    _, found, message = f"\n{said}".rpartition("\nerror: ")
    return " ".join(message.split()) if found else said.splitlines()[-1]
