"""How torch's threads wait for one another."""

import os
import time
from pathlib import Path

SPINS_WHEN_BUSY = 1000
_LOAD = Path("/proc/loadavg")


def share_the_cores() -> None:
    """Beside other work, let a waiting thread sleep soon. OpenMP reads this once, when torch is imported.

    By default it spins for milliseconds, on the core that the awaited thread needs. On an idle machine that is the
    faster way, since a sleeping core is slow to wake.
    """
    if not os.environ.keys() & {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"} and others_are_running():
        os.environ["GOMP_SPINCOUNT"] = str(SPINS_WHEN_BUSY)
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "17")  # NumPy's threads spin for 2 ** 17 cycles, not 2 ** 26


def others_are_running(load: Path = _LOAD) -> bool:
    """Whether Linux counts another running thread at each of five moments. Elsewhere torch has another OpenMP."""
    for _ in range(5):
        if not load.exists() or int(load.read_text().split()[3].split("/")[0]) < 2:
            return False
        time.sleep(0.004)
    return True
