"""The folders that join an audit in its MLflow run: its interventions, and whatever else the study has of the run."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headwise.console import say
from headwise.files import digest, read_json
from headwise.results.ownership import written_files
from headwise.study.runs import Run, Study
from headwise.study.tracking.calls import valid_name
from headwise.study.tracking.folders import files_in, folder_key, look_up, read_facts, run_key

INTERVENTIONS = "interventions"
_SAME = ("model.name", "model.revision", "model.training.key", "corpus.data_hash")


@dataclass(frozen=True)
class Part:
    folder: Path
    place: str  # among the run's artifacts: `faithfulness` or `explanations/2`
    run: str | None = None  # which of the folder's runs it is, if the folder has several

    @property
    def tag(self) -> str:
        """The run's tag that holds `key`."""
        return f"headwise.{INTERVENTIONS}" if self.place == INTERVENTIONS else valid_name(f"headwise.part.{self.place}")

    @property
    def key(self) -> str:
        if self.place == INTERVENTIONS:
            return figures_key(self.folder)
        return run_key(self.folder, self.run) if self.run else folder_key(self.folder)

    def fits(self, run: Any) -> bool:
        """Whether an MLflow run has this part, or nothing in its place."""
        if (stored := run.data.tags.get(self.tag)) in (None, self.key):
            return True
        # A page or a figure may have been deleted since.
        return self.place == INTERVENTIONS and stored == _figures_key(self.folder, written_files(self.folder).files)


def figures_key(folder: Path) -> str:
    """MLflow cannot take a metric back, so a folder with other metrics, or other files, needs another run."""
    return _figures_key(folder, files_in(folder))


def _figures_key(folder: Path, names: Iterable[str]) -> str:
    return digest(read_json(folder / "metrics.json"), sorted(names))


def parts_of(study: Study, run: Run) -> Iterator[Part]:
    """DVC leaves a stage's folder on disk when the stage is turned off, so one may be of an earlier model."""
    audit = read_facts(study.audit_folder(run.name))
    for part in _found(study, run):
        facts = read_facts(part.folder)
        if not (difference := _difference(audit, facts | (facts["runs"][part.run] if part.run else {}))):
            yield part
        else:
            say(f"{part.folder} is not logged with {run.name}: its {difference} is not the audit's.", once=True)


def _found(study: Study, run: Run) -> Iterator[Part]:
    """In out/PROFILE/STAGE/, as RUN/, as RUN/N/, or as MODEL/ if that lists the run."""
    others = (study.audit_folder(run.name).parent, study.model_folder(run.name).parent, study.out / "sweeps")
    for stage in sorted(each for each in study.out.glob("[!.]*/") if each not in others):
        own, shared = stage / run.name, stage / run.model
        if (own / "run.json").is_file():
            yield Part(own, stage.name, run.name if _lists(own, run.name) else None)
        elif (shared / "run.json").is_file() and _lists(shared, run.name):
            yield Part(shared, stage.name, run.name)
        else:
            numbered = sorted(file.parent for file in own.glob("[!.]*/run.json"))
            yield from (Part(folder, f"{stage.name}/{folder.name}") for folder in numbered)


def _lists(folder: Path, run: str) -> bool:
    runs = read_facts(folder).get("runs")
    return isinstance(runs, dict) and isinstance(runs.get(run), dict)


def _difference(audit: dict[str, Any], facts: dict[str, Any]) -> str | None:
    stated = {path: (look_up(audit, path), look_up(facts, path)) for path in _SAME}
    return next(
        (path for path, (ours, theirs) in stated.items() if None not in (ours, theirs) and ours != theirs), None
    )
