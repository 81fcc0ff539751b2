"""The scratch copy of a study in which its stages are rehearsed, as a probe sees it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from headwise.config import Params, load_params
from headwise.files import read_json
from headwise.study.forecast.cost import Cost, Estimate, now
from headwise.study.runs import Run, Study

COUNTS, TAGGING = "counts.json", "tagging.json"  # what earlier probes leave for later ones


def study_in(scratch: Path, params: Params) -> Study:
    """It publishes nothing, and logs to no server."""
    machines = params.machines.model_copy(update={"tracking_uri": None})
    study = Study(params.model_copy(update={"publish": None, "publish_tables": None, "machines": machines}))
    for name, path in list(vars(study).items()):
        if isinstance(path, Path):
            setattr(study, name, scratch / path)
    return study


@dataclass(frozen=True)
class Rehearsal:
    """The outputs of stages that are up to date are links in `scratch`. A probe writes only where there is no link."""

    scratch: str
    scripts: list[str]  # of the stages to forecast
    run_name: str  # for a probe of one model: the run that stands for its seeds
    trained: str  # a run of that model whose training is up to date, if there is one
    audited: str  # likewise for the audit
    memory: float  # the bytes that are free
    started: float  # when the process was started

    @cached_property
    def study(self) -> Study:
        return study_in(Path(self.scratch), load_params())

    @property
    def run(self) -> Run:
        return self.study.run(self.run_name)

    def file(self, name: str) -> Path:
        return Path(self.scratch) / name

    def so_far(self) -> Cost:
        return now() - Cost(self.started)

    def articles(self, split: str) -> int:
        """In the whole corpus. The scratch splits may be a sample."""
        from headwise.corpus.splits import load_split

        counts = self.file(COUNTS)
        return int(read_json(counts)[split]) if counts.exists() else len(load_split(self.study.splits, split))

    def too_large(self, memory: float, what: str) -> Estimate:
        return Estimate(memory=memory, notes=[f"It was not timed, since {what} would not fit in memory."])
