"""Where a model runs."""

import os

import torch

from headwise.errors import HeadwiseError


def chosen_device(asked: str | None) -> str:
    """By default, and for `auto`, the first GPU if there is one. Each of torchrun's processes has a GPU of its own."""
    if asked in (None, "auto"):
        return (_own_gpu() or "cuda") if torch.cuda.is_available() else "cpu"
    kind, _, number = str(asked).partition(":")
    present = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}[kind]
    if int(number or 0) >= present:
        raise HeadwiseError(f"There is no device {asked} here: torch finds {present} of that kind. Try --device cpu.")
    return (_own_gpu() if kind == "cuda" else None) or str(asked)


def gpu_has_bfloat16() -> bool:
    """Cards before Ampere, such as the T4 and the V100, only emulate it, and torch counts that unless told not to."""
    return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)


def _own_gpu() -> str | None:
    """The one that Accelerate gives this process, if it is one of several."""
    if int(os.environ.get("WORLD_SIZE", 1)) < 2 or "LOCAL_RANK" not in os.environ:
        return None
    return f"cuda:{int(os.environ['LOCAL_RANK']) % torch.cuda.device_count()}"
