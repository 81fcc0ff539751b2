"""The stage that checks the settings. It is quick, so it is run whole."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from headwise.study.fingerprint import write_fingerprints
from headwise.study.forecast.cost import Estimate, cost_of, size_of
from headwise.study.forecast.rehearsal import Rehearsal


def probe(rehearsal: Rehearsal) -> Iterator[tuple[str, Estimate]]:
    start_up, out = rehearsal.so_far(), rehearsal.study.out
    out.mkdir(parents=True, exist_ok=True)
    if (memo := Path("out/.code.json")).exists():
        shutil.copy(memo, out.parent)
    scripts = Path("pipeline").resolve()  # as the stage names it, or the memo would not fit
    parts = {"start-up": start_up, "reading the code": cost_of(write_fingerprints, rehearsal.study, scripts)}
    yield "fingerprint", Estimate(parts, disk=size_of(out / "fingerprints"))
