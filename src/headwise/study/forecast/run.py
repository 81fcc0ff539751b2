"""Rehearse each kind of stage that will run, once for each model, and write the forecast's folder."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from headwise.console import progress
from headwise.errors import HeadwiseError
from headwise.results.staging import claimed
from headwise.study.forecast.cost import Cost, Estimate, cost_of, size_of, timed
from headwise.study.forecast.folder import Forecast
from headwise.study.forecast.page import write_forecast
from headwise.study.forecast.process import FAILED, free_memory, run_probe
from headwise.study.forecast.rehearsal import Rehearsal
from headwise.study.forecast.stages import CURRENT, DVC, WILL_RUN, Stage, read_stages
from headwise.study.runs import Study

# The probe of each script in pipeline/. Probes run in this order.
PROBES = {
    **{script: script for script in ("prepare", "train_taggers", "tag", "train")},
    **dict.fromkeys(("audit", "intervene", "timeline", "check_summaries"), "model"),
    **dict.fromkeys(("compare", "report", "track"), "closing"),
}
_SHARED = ("train", "audit", "timeline", "check_summaries")  # among `machines.processes`
_LOGGED = ("audit", "intervene", "timeline", "check_summaries", "compare")  # in MLflow
_SCRATCH = Path("out/.forecast.partial")


def run_forecast(out: Path | None, memory: float | None) -> Forecast:
    """Of the study in the working directory. `memory` is the bytes to count on, by default those that are free."""
    study = Study()
    if not Path("dvc.yaml").is_file():
        raise HeadwiseError("This folder is not a study: it has no dvc.yaml. `headwise init DIR` makes one.")
    out = out or study.out / "forecast"
    with claimed(_SCRATCH.with_name("rehearsal")), claimed(out, Forecast.WHAT):
        shutil.rmtree(_SCRATCH, ignore_errors=True)
        _SCRATCH.mkdir(parents=True)
        try:
            rehearsals = _Rehearsals(study, memory or free_memory(), out)
        finally:
            shutil.rmtree(_SCRATCH, ignore_errors=True)
        return write_forecast(out, study, rehearsals.stages, rehearsals.estimates, rehearsals.memory)


class _Rehearsals:
    """`estimates` has one for each of the `stages` that is not up to date."""

    def __init__(self, study: Study, memory: float, out: Path) -> None:
        self.study, self.memory, self.scratch = study, memory, _SCRATCH.resolve()
        self.models = {run.name: run.model for run in study.runs}
        first = self._probe("fingerprint", ["fingerprint"])["fingerprint"]
        if not first.parts:
            raise HeadwiseError(first.notes[0].removeprefix(FAILED))
        fingerprints = study.out / "fingerprints"
        self.stages, asking_dvc = timed(read_stages, fingerprints, self.scratch / fingerprints)
        self._check_apart(out.resolve())
        self.estimates = {stage.name: first for stage in self.stages if stage.script == "fingerprint"}
        for stage in self.stages:
            for path in self._results(stage) if stage.state == CURRENT else ():
                _link(self.scratch / path, path.resolve())
        groups = self._groups(first)
        with progress("rehearsing stages", len(groups)) as advance:
            for (probe, model), stages in groups.items():
                self._rehearse(probe, model, stages)
                advance(1)
        self._add_dvc(asking_dvc)

    def _check_apart(self, out: Path) -> None:
        for path in (Path("data").resolve(), *(path for stage in self.stages for path in stage.outs)):
            if out.is_relative_to(path):
                raise HeadwiseError(f"{out} lies in {path}, which DVC tracks. Name another folder.")

    def _results(self, stage: Stage) -> list[Path]:
        """Its outputs that a probe may read: those in the profile's folder, as paths from the study's."""
        root = self.study.out.resolve()
        return [self.study.out / path.relative_to(root) for path in stage.outs if path.is_relative_to(root)]

    def _groups(self, fingerprint: Estimate) -> dict[tuple[str, str], list[Stage]]:
        """The stages that one process stands for, by probe and by model or script. Others get their estimate here."""
        waiting = [stage for stage in self.stages if stage.state != CURRENT and stage.name not in self.estimates]
        served = _models_served(self.study)
        # An idle stage imports as little as the first, and leaves.
        idle = {script: not models for script, models in served.items()}
        idle["track"] = len(waiting) == 1 and Path("mlruns/mlflow.db").exists()
        groups: dict[tuple[str, str], list[Stage]] = {}
        for stage in sorted(waiting, key=lambda stage: [*PROBES, stage.script].index(stage.script)):
            if (probe := PROBES.get(stage.script)) is None:
                self.estimates[stage.name] = Estimate(memory=0, notes=["Headwise cannot rehearse its command."])
            elif idle.get(stage.script):
                self.estimates[stage.name] = Estimate({"start-up": fingerprint.parts["start-up"]}, fingerprint.memory)
            else:
                for model in served.get(stage.script, [self.models.get(stage.run, stage.script)]):
                    groups.setdefault((probe, model), []).append(stage)
        return groups

    def _probe(self, probe: str, scripts: list[str], run: str = "") -> dict[str, Estimate]:
        def finished(script: str) -> str:
            alike = (each for each in self.stages if self.models.get(each.run) == self.models[run])
            return next((each.run for each in alike if (each.script, each.state) == (script, CURRENT)), "")

        trained, audited = (finished("train"), finished("audit")) if run else ("", "")
        return run_probe(probe, Rehearsal(str(self.scratch), scripts, run, trained, audited, self.memory, 0.0))

    def _rehearse(self, probe: str, model: str, stages: Sequence[Stage]) -> None:
        known = {stage.name for stage in self.stages if stage.script in PROBES}
        needs = sorted(known & self.estimates.keys() & {name for stage in stages for name in stage.needs})
        if untimed := [name for name in needs if not self.estimates[name].parts]:
            skipped = Estimate(memory=0, notes=[f"It needs {untimed[0]}, which could not be rehearsed."])
            self.estimates |= {stage.name: skipped for stage in stages}
            return
        run = stages[0].run or next((run for run in self.models if (probe, self.models[run]) == ("model", model)), "")
        scripts = list(dict.fromkeys(stage.script for stage in stages))
        rehearsed = {
            each.script: self._results(each) for each in self.stages if each.run == run and each.script in scripts
        }
        for path in (self.scratch / path for paths in rehearsed.values() for path in paths):
            if path.is_symlink():  # nothing may be written through it into the study
                path.unlink()
        found = self._probe(probe, scripts, run)
        for script, estimate in found.items():
            if script in _SHARED:
                _share(estimate, self.study.params.machines.processes)
        for stage in (stage for stage in stages if stage.run != run):  # the other seeds get that one's outputs
            for path, target in zip(self._results(stage), rehearsed.get(stage.script, ()), strict=False):
                _link(self.scratch / path, self.scratch / target)
        for stage in stages:
            earlier = self.estimates.get(stage.name)
            self.estimates[stage.name] = earlier.joined(found[stage.script]) if earlier else found[stage.script]

    def _add_dvc(self, asking: Cost) -> None:
        """DVC hashes what a stage writes and copies it to its cache. MLflow keeps a third copy of the results."""
        sizes = {stage: self.estimates[stage.name].disk for stage in self.stages if stage.state != CURRENT}
        written = sum(size for stage, size in sizes.items() if stage.script != "track")
        changing = {stage.run for stage in sizes if stage.run}  # such a run is logged anew, with all its results
        logged = sum(
            sizes.get(stage, sum(map(size_of, stage.outs)) if stage.run in changing else 0)
            for stage in self.stages
            if stage.script in _LOGGED
        )
        for stage in sizes:
            if stage.script == "track":
                self.estimates[stage.name].disk += logged
        sample = os.urandom(1 << 24)
        per_byte = cost_of(lambda: (hashlib.md5(sample), (self.scratch / "copy").write_bytes(sample))) / len(sample)
        parts = {"start-up": asking * 2, "hashing and caching": per_byte * written}
        self.stages.append(Stage(DVC, "dvc repro", "", "", (), frozenset(), WILL_RUN))
        self.estimates[DVC] = Estimate(parts, memory=0, disk=written)


def _models_served(study: Study) -> dict[str, list[str]]:
    """By script, for the stages that work on several models in one process."""
    params, models = study.params, list(dict.fromkeys(run.model for run in study.runs))
    return {
        "timeline": [name for name in models if name in params.models and params.models[name].training.keep_every],
        "check_summaries": models if params.faithfulness.articles or params.explain.ids else [],
    }


def _link(place: Path, target: Path) -> None:
    if not os.path.lexists(place):
        place.parent.mkdir(parents=True, exist_ok=True)
        place.symlink_to(target)


def _share(estimate: Estimate, processes: int) -> None:
    if processes > 1 and estimate.parts:
        estimate.memory *= processes
        estimate.bound = estimate.bound or "at most"
        estimate.notes.append(f"One process was timed, and {processes} will share the work. The memory is that of all.")
