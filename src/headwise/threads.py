"""Keep torch's threads from holding a core while they wait for one another."""

import os

SPINS = 1000  # some tens of microseconds: the gap between two operations, not a time slice of the scheduler


def share_the_cores() -> None:
    """A thread that waits spins for milliseconds by default, and beside other work its partner then gets no core.

    The libraries read this as they load. The number of threads stays, and so does every result.
    """
    if "OMP_WAIT_POLICY" not in os.environ:  # which the count would overrule
        os.environ.setdefault("GOMP_SPINCOUNT", str(SPINS))
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "17")  # NumPy's threads spin for 2 ** 17 cycles, not 2 ** 26
