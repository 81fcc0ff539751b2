"""Sets up the process's memory and threads, and tells whether torchrun started it."""

import ctypes
import os
import platform
import time
from pathlib import Path

_TRIM_THRESHOLD, _MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """Stop glibc from handing each large tensor back to the kernel and faulting the next one in page by page.

    That takes up to a quarter of a small model's training time. The setting holds for the whole process, so only the
    commands and the stages make it: a program that imports Headwise keeps its own.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_MAX, 0)
        libc.mallopt(_TRIM_THRESHOLD, 1 << 30)


SPINS_WHEN_BUSY = 1000
_LOAD = Path("/proc/loadavg")


def share_the_cores() -> None:
    """Beside other work, let a waiting thread sleep soon. OpenMP reads this once, when torch is imported.

    By default it spins for milliseconds, on the core that the awaited thread needs. On an idle machine that is the
    faster way, since a sleeping core is slow to wake.
    """
    if not os.environ.keys() & {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"} and others_are_running():
        os.environ["GOMP_SPINCOUNT"] = str(SPINS_WHEN_BUSY)
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "17")  # NumPy's threads then spin for 2 ** 17 cycles, not 2 ** 26.


def others_are_running(load: Path = _LOAD) -> bool:
    """Tell whether Linux counts another running thread at each of five moments. On other systems, say no."""
    for _ in range(5):
        if not load.exists() or int(load.read_text().split()[3].split("/")[0]) < 2:
            return False
        time.sleep(0.004)
    return True


def under_torchrun() -> bool:
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ


def is_first_process() -> bool:
    """Whether this process writes for all that torchrun started, or runs alone."""
    return not under_torchrun() or os.environ["RANK"] == "0"
