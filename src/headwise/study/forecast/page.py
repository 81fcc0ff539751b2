"""Write a forecast's tables and its page."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from headwise.report.formatting import duration
from headwise.report.pages import render
from headwise.results.result_folder import Row
from headwise.results.versions import versions
from headwise.study.forecast.cost import Estimate
from headwise.study.forecast.folder import HEADINGS, Forecast
from headwise.study.forecast.stages import Stage
from headwise.study.runs import Study

BUSY = 1.5  # the clock's time as a multiple of the processor's, from which the machine counts as busy


def write_forecast(
    out: Path, study: Study, stages: Sequence[Stage], estimates: Mapping[str, Estimate], memory: float
) -> Forecast:
    figures = Forecast.columns()["stages"].numbers.split()
    table = pd.DataFrame(
        [_row(stage, estimates.get(stage.name)) for stage in stages],
        columns=["stage", "command", "state", *figures, "bound", "note"],
    )
    table = table.round(1).astype({name: "Int64" for name in figures if name.endswith("_bytes")})
    parts = pd.DataFrame(
        {"stage": stage.name, "part": part, **asdict(cost)}
        for stage in stages
        for part, cost in (estimates[stage.name].parts if stage.name in estimates else {}).items()
    )
    notes = []
    if (slower := table["seconds"].sum() / table["cpu_seconds"].sum()) > BUSY:
        notes.append(
            f"The rehearsal waited for a busy machine, which makes these times {slower:.1f} times the CPU time. "
            "On an idle one, expect the CPU time or less."
        )
    run = {
        "profile": study.params.profile,
        "cores": os.cpu_count(),
        "free_memory_bytes": round(memory),
        "free_disk_bytes": shutil.disk_usage(".").free,
        "notes": notes,
    }
    with Forecast.writing(out, run, {"stages": table, "parts": parts.round(2)}, versions()) as folder:
        template = "study/forecast/templates/page.html"
        render(template, folder / "report.html", forecast=Forecast(folder), headings=HEADINGS, duration=duration)
    return Forecast(out.resolve())


def _row(stage: Stage, estimate: Estimate | None) -> Row:
    row: Row = {"stage": stage.name, "command": stage.command, "state": stage.state}
    if estimate:
        row |= {"memory_bytes": round(estimate.memory) or None, "note": "\n".join(estimate.notes)}
    if estimate and estimate.parts:
        sizes = {"disk_bytes": round(estimate.disk), "temporary_bytes": round(estimate.temporary)}
        row |= asdict(estimate.cost) | sizes | {"bound": estimate.bound}
    return row
