"""The command that says what a study will need."""

from pathlib import Path
from typing import Annotated

from typer import Option


def forecast(
    out: Annotated[Path | None, Option(help="The folder to write. By default out/<profile>/forecast.")] = None,
    memory: Annotated[
        float | None, Option(metavar="GB", help="The memory that the study may use. By default what is free now.")
    ] = None,
) -> None:
    """Forecast the time, memory and disk that this study will need here."""
    from headwise.study.forecast import api
    from headwise.study.forecast.folder import HEADINGS

    found = api.forecast(out=out, memory=memory)
    lines = [list(HEADINGS), *found.lines()]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
    print("", *found.notes(), f"Report: {found.report}", found.sentence, sep="\n")
