"""What MLflow should hold, from the stages' outputs. Nothing slow is imported until a run is described."""

import filecmp
import os
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path

from headwise import __version__
from headwise.errors import HeadwiseError
from headwise.files import digest, digest_path, read_json
from headwise.released import former_names
from headwise.study.runs import Run, Study
from headwise.study.tracking.description import Description
from headwise.study.tracking.folders import files_in, look_up
from headwise.study.tracking.parts import INTERVENTIONS, Part, figures_key, parts_of
from headwise.study.tracking.store import TABLES
from headwise.study.tracking.study_report import REPORT, without_dead_links

COMPARISON = "comparison"
# When and how long it trained, and which code and how many processes ran it, do not make a result another.
_CIRCUMSTANCES = ("seconds", "cpu_seconds", "steps_per_cpu_second", "processes", "resumed", "key", "started", "ended")


@dataclass(frozen=True)
class Result:
    """One MLflow run: a run of the study, or the comparison of them all."""

    name: str
    key: str
    folder: Path
    run: Run | None = None
    interventions: Path | None = None
    further: tuple[Part, ...] = ()
    texts: dict[str, str] = field(default_factory=dict)  # artifacts that are no copy of a file in its folders

    @property
    def parts(self) -> list[Part]:
        return [*([Part(self.interventions, INTERVENTIONS)] if self.interventions else []), *self.further]

    @property
    def folders(self) -> list[Path]:
        """The numbered ones, which may be many, come last."""
        return [self.folder, *(part.folder for part in sorted(self.parts, key=lambda part: "/" in part.place))]

    @property
    def files(self) -> dict[str, Path]:
        """By their paths among the artifacts."""
        inner = {f"{part.place}/{name}": file for part in self.parts for name, file in files_in(part.folder).items()}
        return files_in(self.folder) | inner

    def is_copied_to(self, folder: Path) -> bool:
        files = self.files
        return (
            all((folder / name).is_file() for name in (*files, *self.texts, *(TABLES if self.run else ())))
            and all(filecmp.cmp(folder / name, file, shallow=False) for name, file in files.items())
            and all((folder / name).read_bytes() == text.encode() for name, text in self.texts.items())
        )


def study_results(study: Study) -> list[Result]:
    results = [run_result(study, run) for run in study.runs]
    if study.comparison.is_dir():
        key = digest(sorted(result.key for result in results), figures_key(study.comparison))
        results.append(Result(COMPARISON, key, study.comparison))
    if results and (report := study.out / "report.html").is_file():  # the first release's stages compare nothing
        places = {file: (result.name, name) for result in results for name, file in result.files.items()}
        results[-1] = replace(results[-1], texts={REPORT: without_dead_links(report, places)})
    return results


def run_result(study: Study, run: Run) -> Result:
    audit = study.audit_folder(run.name)
    key, parts = audit_key(run.name, audit), {part.place: part for part in parts_of(study, run)}
    interventions = parts.pop(INTERVENTIONS).folder if INTERVENTIONS in parts else None
    return Result(run.name, key, audit, run, interventions, tuple(parts.values()))


def is_audited(study: Study, run: Run) -> bool:
    """Whether the run has an audit, and of the model that it has now. Both hold once `dvc repro` has ended."""
    audit, training = study.audit_folder(run.name) / "run.json", study.model_folder(run.name) / "training.json"
    if run.seed is None or not audit.is_file():
        return audit.is_file()
    return training.is_file() and look_up(read_json(training), "key") == look_up(read_json(audit), "model.training.key")


def describe(study: Study, result: Result) -> Description:
    from headwise.jobs.audit.folder import Audit
    from headwise.study.tracking.audits import describe_audit

    if (run := result.run) is None:
        names = ", ".join(run.name for run in study.runs)
        return Description({"runs": names}, read_json(result.folder / "metrics.json"))
    found = describe_audit(audit := Audit(result.folder), run.seed is not None, always=("pos", "entity"))  # as released
    params = {"model": run.model, "seed": run.seed, "checkpoint": run.checkpoint if run.seed is None else None}
    found = replace(found, params=params | found.params)
    if run.seed is None or not (training := audit.run["model"].get("training")):
        return found
    model = study.model_folder(run.name)
    started, seconds = training.get("started"), found.metrics.get("training_seconds")
    return replace(found, curves=read_curves(model), times=_read_times(model), started=started, seconds=seconds)


def describe_part(part: Part) -> Description:
    """Only a folder that is the run's one of its kind has a place in the headline, and not through its curves."""
    from headwise.jobs.audit.folder import Audit
    from headwise.study.tracking.job_folders import describe_folder
    from headwise.study.tracking.kinds import open_folder

    if part.place == INTERVENTIONS:
        return Description({}, read_json(part.folder / "metrics.json"))
    if isinstance(folder := open_folder(part.folder), Audit):
        return Description({}, {})
    number = part.place.partition("/")[2]
    found = describe_folder(folder, part.run, number)
    return replace(found, headline=[name for name in found.headline if name in found.metrics and not number])


def read_curves(model: Path) -> list[tuple[str, float, int]]:
    from headwise.results import stored

    rows = stored.read_curves(model / "curves.csv").to_dict("records")
    return [(row["curve"], float(row["value"]), int(row["step"])) for row in rows]


def _read_times(model: Path) -> dict[int, float]:
    """Releases up to 0.3.0 stored none."""
    from headwise.results import stored

    times = stored.read_curves(model / "curves.csv").reindex(columns=["step", "time"]).dropna()
    return {int(step): float(time) for step, time in times.itertuples(index=False)}


def source_tags() -> dict[str, str]:
    """Without git, or before the first commit, the commit is empty."""
    return {
        "mlflow.source.git.commit": _git("rev-parse", "HEAD"),
        "headwise.version": __version__,
        "headwise.uncommitted_changes": str(bool(_git("status", "--porcelain", "--", ".", ":!dvc.lock"))).lower(),
        "dvc.experiment": os.environ.get("DVC_EXP_NAME", ""),
    }


def audit_key(name: str, folder: Path) -> str:
    facts = read_json(file := folder / "run.json")
    if not isinstance(facts, dict) or not isinstance(facts.get("model"), dict):
        raise HeadwiseError(f"{file} is not as Headwise wrote it: it lacks model. Restore it, or audit again.")
    for circumstance in _CIRCUMSTANCES:
        facts["model"].get("training", {}).pop(circumstance, None)
    return digest(name, facts, digest_path(folder / "heads.csv"))


def _git(*arguments: str) -> str:
    try:
        return subprocess.run(["git", *arguments], capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return ""


__getattr__ = former_names(__name__)
