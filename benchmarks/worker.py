"""What the workers of speed.py share. They run in different environments, so this needs only the standard library."""

import json
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

Task = dict[str, Any]


def read(name: str) -> Any:
    return json.loads(Path(f"{name}.json").read_text())


def training_rate(step_ends: Sequence[float], task: Task) -> Task:
    timed = step_ends[task["untimed"] - 1 :]
    return {"rate": task["batch"] * (len(timed) - 1) / (timed[-1] - timed[0])}


def timed_summaries(summarize: Callable[[], list[str]]) -> Task:
    started = time.perf_counter()
    summaries = summarize()
    return {"rate": len(summaries) / (time.perf_counter() - started), "summaries": summaries}


def serve(*functions: Callable[[Task], Task]) -> None:
    chosen = next(function for function in functions if function.__name__ == sys.argv[1])
    print("\n" + json.dumps(chosen(json.loads(sys.argv[2]))))
