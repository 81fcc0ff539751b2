"""A cap on memory and time for code that might run away."""

import resource
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest


@contextmanager
def capped(megabytes=500, cpu_seconds=20):
    """The block may take this much more memory, and this much processor time."""
    used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    before = resource.getrlimit(resource.RLIMIT_DATA)
    handler = signal.signal(signal.SIGPROF, lambda *_: pytest.fail(f"not done after {cpu_seconds} s of CPU time"))
    resource.setrlimit(resource.RLIMIT_DATA, (used + megabytes * 10**6, before[1]))
    signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_DATA, before)
        signal.signal(signal.SIGPROF, handler)
