"""A probe's process. It starts as a stage does, so its imports and its memory are the stage's."""

import json
import sys
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

from headwise.allocator import keep_freed_memory
from headwise.errors import exit_on_error
from headwise.study.forecast.rehearsal import Rehearsal


def main() -> None:
    """Each estimate is written at once, so that it outlives a later stage that runs out of memory."""
    probe, request, answers = sys.argv[1:]
    rehearsal = Rehearsal(**json.loads(request))
    keep_freed_memory()
    with exit_on_error(), Path(answers).open("w", encoding="utf-8") as file:
        for script, estimate in import_module(f"headwise.study.forecast.probes.{probe}").probe(rehearsal):
            print(json.dumps({"script": script, "estimate": asdict(estimate)}), file=file, flush=True)
        print(json.dumps({"lasted": asdict(rehearsal.so_far())}), file=file)
