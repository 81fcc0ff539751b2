"""What MLflow should hold, from the stages' outputs. Nothing slow is imported until a run is described."""

import filecmp
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from headwise import __version__
from headwise.errors import HeadwiseError
from headwise.files import digest, digest_path, read_json
from headwise.released import former_names
from headwise.study.runs import Run, Study

COMPARISON = "comparison"
# How long training took, and which code and how many processes ran it, do not make a result another.
_CIRCUMSTANCES = ("seconds", "cpu_seconds", "steps_per_cpu_second", "processes", "resumed", "key")


@dataclass(frozen=True)
class Result:
    """One MLflow run: a run of the study, or the comparison of them all."""

    name: str
    key: str
    folder: Path
    run: Run | None = None
    interventions: Path | None = None

    @property
    def files(self) -> dict[str, Path]:
        """By their paths among the artifacts."""
        interventions = _files(self.interventions) if self.interventions else {}
        return _files(self.folder) | {f"interventions/{name}": file for name, file in interventions.items()}

    def is_copied_to(self, folder: Path) -> bool:
        return all(
            (folder / name).is_file() and filecmp.cmp(folder / name, file, shallow=False)
            for name, file in self.files.items()
        )


@dataclass(frozen=True)
class Description:
    params: dict[str, Any]
    metrics: dict[str, float]
    curves: list[tuple[str, float, int]] = field(default_factory=list)
    training_key: str | None = None
    tags: dict[str, str] = field(default_factory=dict)


def study_results(study: Study) -> list[Result]:
    results = []
    for run in study.runs:
        audit, interventions = study.audit_folder(run.name), study.intervention_folder(run.name)
        key = _audit_key(run.name, audit)
        results.append(Result(run.name, key, audit, run, interventions if interventions.is_dir() else None))
    if study.comparison.is_dir():
        key = digest(sorted(result.key for result in results), figures_key(study.comparison))
        results.append(Result(COMPARISON, key, study.comparison))
    return results


def figures_key(folder: Path) -> str:
    """MLflow cannot take a metric back, so a folder with other metrics, or other files, needs another run."""
    return digest(read_json(folder / "metrics.json"), sorted(_files(folder)))


def describe(study: Study, result: Result) -> Description:
    from headwise.jobs.audit.folder import Audit
    from headwise.jobs.audit.headline import headline_metrics

    if (run := result.run) is None:
        names = ", ".join(run.name for run in study.runs)
        return Description({"runs": names}, read_json(result.folder / "metrics.json"))
    audit = Audit(result.folder)
    training = audit.run["model"].get("training", {}) if run.seed is not None else {}
    params = {
        "model": run.model,
        "seed": run.seed,
        "checkpoint": run.checkpoint if run.seed is None else None,
        "data_hash": audit.run["corpus"]["data_hash"],
        "taggers": audit.run["taggers"],
        **audit.run["settings"],
        **training.get("settings", {}),
        **training.get("loading", {}),  # the prompt's text, where the settings may name its file
        "whole_prompt": audit.run["model"].get("prompt"),
        "dtype": audit.run["model"].get("dtype"),
        "base_revision": training.get("base_revision"),
    }
    metrics = headline_metrics(audit) | dict(_head_metrics(audit.heads))
    tags = {"headwise.version": audit.run["versions"]["headwise"]}
    if not training:
        return Description(params, metrics, tags=tags)
    metrics |= {"best_validation_loss": training["validation_loss"], "training_seconds": training["seconds"]}
    return Description(params, metrics, read_curves(study.model_folder(run.name)), training.get("key"), tags)


def read_curves(model: Path) -> list[tuple[str, float, int]]:
    from headwise.results import stored

    rows = stored.read_curves(model / "curves.csv").to_dict("records")
    return [(row["curve"], float(row["value"]), int(row["step"])) for row in rows]


def source_tags() -> dict[str, str]:
    """Without git, or before the first commit, the commit is empty."""
    return {
        "mlflow.source.git.commit": _git("rev-parse", "HEAD"),
        "headwise.version": __version__,
        "headwise.uncommitted_changes": str(bool(_git("status", "--porcelain", "--", ".", ":!dvc.lock"))).lower(),
        "dvc.experiment": os.environ.get("DVC_EXP_NAME", ""),
    }


def _audit_key(name: str, folder: Path) -> str:
    facts = read_json(file := folder / "run.json")
    if not isinstance(facts, dict) or not isinstance(facts.get("model"), dict):
        raise HeadwiseError(f"{file} is not as Headwise wrote it: it lacks model. Restore it, or audit again.")
    for circumstance in _CIRCUMSTANCES:
        facts["model"].get("training", {}).pop(circumstance, None)
    return digest(name, facts, digest_path(folder / "heads.csv"))


def _files(folder: Path) -> dict[str, Path]:
    found = {file.relative_to(folder).as_posix(): file for file in folder.rglob("*") if file.is_file()}
    return {name: file for name, file in found.items() if "/." not in f"/{name}"}


def _head_metrics(heads: Any) -> Iterator[tuple[str, float]]:
    from headwise.metrics.registry import HEAD_METRICS, WITH_NULL

    columns = [*HEAD_METRICS, *(f"{name}_{part}" for name in WITH_NULL for part in ("null", "excess"))]
    for (kind, layer, head, name), value in (
        heads.set_index(["kind", "layer", "head"]).reindex(columns=columns).stack().dropna().items()
    ):
        yield f"{kind}.{layer}.{head}/{name}", float(value)


def _git(*arguments: str) -> str:
    try:
        return subprocess.run(["git", *arguments], capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return ""


__getattr__ = former_names(__name__)
