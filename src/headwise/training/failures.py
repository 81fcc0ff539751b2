"""The two ways in which training fails: its settings are unfit, or its files cannot be written."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from headwise.errors import HeadwiseError


class UnfitSettings(HeadwiseError):
    """The model refuses its settings, or its loss is not a number. Other settings may do well, so a sweep goes on."""


@contextmanager
def judging_settings() -> Iterator[None]:
    """A HeadwiseError in the block is put down to the settings."""
    try:
        yield
    except HeadwiseError as error:
        raise UnfitSettings(str(error)) from None


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """On a full disk, torch and safetensors raise errors of their own that name neither the cause nor the place."""
    try:
        yield
    except (OSError, RuntimeError, SafetensorError) as error:
        free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
        reason = str(error).strip().split("\n")[0]
        raise HeadwiseError(
            f"The model could not be written to {folder}, where {free / 1e6:,.0f} MB are free ({reason}). "
            "If the disk or a quota is full, make room and run again: training resumes from its last whole checkpoint."
        ) from None
