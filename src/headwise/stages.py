"""All that a study's stage scripts import. A study keeps its copies of them, so these names stay where they are."""

from importlib import import_module
from typing import Any

from headwise.study.steps import HOMES

__all__ = list(HOMES)


def __getattr__(name: str) -> Any:
    """Import on first use, so that a stage waits for its own libraries alone."""
    if name not in HOMES:
        raise AttributeError(f"module 'headwise.stages' has no attribute {name!r}")
    return getattr(import_module(HOMES[name]), name)
