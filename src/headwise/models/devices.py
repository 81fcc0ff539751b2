"""Where a model runs."""

import torch

from headwise.errors import HeadwiseError


def chosen_device(asked: str | None) -> str:
    """By default, and for `auto`, the first GPU if there is one."""
    if asked in (None, "auto"):
        return "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, number = str(asked).partition(":")
    present = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}[kind]
    if int(number or 0) >= present:
        raise HeadwiseError(f"There is no device {asked} here: torch finds {present} of that kind. Try --device cpu.")
    return str(asked)
