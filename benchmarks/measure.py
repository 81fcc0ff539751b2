"""Run a worker in a process of its own, so that its peak memory is its own."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from typing import NamedTuple


class Measured(NamedTuple):
    output: str
    seconds: float
    gigabytes: float


def measure(command: Sequence[object], cwd: object = ".") -> Measured:
    started = time.monotonic()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen([str(part) for part in command], stdout=output, stderr=errors, cwd=str(cwd))
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - started
        output.seek(0), errors.seek(0)
        if status:
            raise SystemExit(f"{errors.read()[-4000:]}\nFailed: {command}")
        return Measured(output.read(), seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9)
