"""Keep freed memory in the process."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """glibc hands each large tensor back to the kernel, and faults the next one in page by page.

    That is up to a quarter of a small model's training time. The setting holds for the whole process,
    so only the commands and the stages make it: a program that imports Headwise keeps its own.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_MAX, 0)
        libc.mallopt(_TRIM_THRESHOLD, 1 << 30)
