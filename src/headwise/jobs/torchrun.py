"""Whether torchrun started this process. Every stage asks, so nothing slow is imported."""

import os


def under_torchrun() -> bool:
    return "RANK" in os.environ and "WORLD_SIZE" in os.environ
