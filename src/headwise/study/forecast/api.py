"""`headwise.forecast`."""

import math
from contextlib import chdir
from pathlib import Path

from headwise.errors import HeadwiseError
from headwise.study.forecast.folder import Forecast
from headwise.study.forecast.run import run_forecast


def forecast(study: str | Path = ".", *, out: str | Path | None = None, memory: float | None = None) -> Forecast:
    """The time, memory and disk that `dvc repro` will need in a study, on this machine.

    out: the folder to write, by default out/<profile>/forecast in the study.
    memory: the gigabytes that the study may use, by default those that are free now.
    """
    if not Path(study).is_dir():
        raise HeadwiseError(f"{study} is not a folder. Name a study's; `headwise init DIR` makes one.")
    if memory is not None and not 0 < memory < math.inf:
        raise HeadwiseError(f"memory must be a number of gigabytes above 0, not {memory}.")
    folder = None if out is None else Path(out).absolute()
    with chdir(study):
        return run_forecast(folder, memory and memory * 1e9)
