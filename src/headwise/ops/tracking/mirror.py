"""Mirror each run's outputs in MLflow, once. A run restored from DVC's cache appears like any other."""

import csv
import filecmp
import subprocess
from collections.abc import Iterator, Mapping
from typing import Any

from headwise.console import say
from headwise.files import digest, digest_path, read_json
from headwise.ops.study import Run, Study
from headwise.ops.tracking.store import (
    CURRENT,
    RESULT,
    RUN,
    TRAINING,
    artifact_folder,
    current_results,
    find_runs,
    log_metrics,
    open_experiment,
)

HEAD_METRICS = ("pos_kl", "nep", "ne_kl", "neighbor_ratio", "special_mass", "entropy", "confidence")
WITH_NULL = ("pos_kl", "nep", "ne_kl")


def track(study: Study) -> None:
    """A run whose results have changed gets a new MLflow run. The old one stays, with `headwise.current` false."""
    profile = study.params.profile
    results = {_result_key(study, run): run for run in study.runs}
    stored = current_results(profile)
    if stored.keys() == results.keys() and all(_has_report(stored[key], study, run) for key, run in results.items()):
        say("MLflow is up to date.")
        return
    client, experiment = open_experiment(profile)
    for key, run in results.items():
        known = find_runs(client, experiment, RUN, run.name)
        unfinished = [found for found in known if RESULT not in found.data.tags]
        run_id = next((found.info.run_id for found in known if found.data.tags.get(RESULT) == key), None)
        if run_id is None:
            run_id = _mirror(client, experiment, study, run, unfinished)
            client.set_tag(run_id, RESULT, key)  # last, so that a run with this tag is whole
        elif not _has_report(run_id, study, run):
            client.log_artifacts(run_id, str(study.audit_folder(run.name)))
        for found in unfinished:
            if found.info.run_id != run_id:
                client.delete_run(found.info.run_id)
        client.set_tag(run_id, CURRENT, "true")
    for found in find_runs(client, experiment, CURRENT, "true"):
        if found.data.tags.get(RESULT) not in results:
            client.set_tag(found.info.run_id, CURRENT, "false")
    say(f"MLflow now has {', '.join(run.name for run in study.runs)}. Open it with `headwise ui`.")


def _has_report(run_id: str, study: Study, run: Run) -> bool:
    copy = artifact_folder(run_id) / "report.html"
    return copy.is_file() and filecmp.cmp(copy, study.audit_folder(run.name) / "report.html", shallow=False)


def _result_key(study: Study, run: Run) -> str:
    """How long training took, and which code ran it, do not make a result another."""
    folder = study.audit_folder(run.name)
    facts = read_json(folder / "run.json")
    for name in ("seconds", "cpu_seconds", "steps_per_cpu_second", "processes", "resumed", "key"):
        facts["model"].get("training", {}).pop(name, None)
    return digest(run.name, facts, digest_path(folder / "heads.csv"))


def _mirror(client: Any, experiment: str, study: Study, run: Run, unfinished: list[Any]) -> str:
    from mlflow.entities import Param, RunTag

    from headwise.report.folder import Audit
    from headwise.report.study_page import headline_metrics

    audit = Audit(study.audit_folder(run.name))
    training = audit.run["model"].get("training", {}) if run.seed is not None else {}
    live = (
        found for found in unfinished if found.data.tags.get(TRAINING) == training.get("key") and not found.data.params
    )
    run_id: str = (
        next(live, None) or client.create_run(experiment, run_name=run.name, tags={RUN: run.name})
    ).info.run_id

    params = {
        "model": run.model,
        "seed": run.seed,
        "checkpoint": run.checkpoint if run.seed is None else None,
        "data_hash": audit.run["corpus"]["data_hash"],
        "taggers": audit.run["taggers"],
        **audit.run["settings"],
        **training.get("settings", {}),
    }
    tags = {
        "mlflow.source.git.commit": _git("rev-parse", "HEAD"),
        "headwise.version": audit.run["versions"]["headwise"],
    }
    tags["headwise.uncommitted_changes"] = str(bool(_git("status", "--porcelain", "--", ".", ":!dvc.lock"))).lower()
    client.log_batch(
        run_id,
        params=[Param(name, str(value)) for name, value in _flattened(params)],
        tags=[RunTag(name, value) for name, value in tags.items() if value],
    )
    metrics = headline_metrics(audit) | dict(_head_metrics(audit.heads))
    if training:
        metrics |= {"best_validation_loss": training["validation_loss"], "training_seconds": training["seconds"]}
        _log_curves(client, run_id, study, run)
    log_metrics(client, run_id, [(name, value, 0) for name, value in metrics.items()])
    client.log_artifacts(run_id, str(audit.folder))
    client.set_terminated(run_id, "FINISHED")
    return run_id


def _head_metrics(heads: Any) -> Iterator[tuple[str, float]]:
    columns = [*HEAD_METRICS, *(f"{name}_{part}" for name in WITH_NULL for part in ("null", "excess"))]
    for (kind, layer, head, name), value in (
        heads.set_index(["kind", "layer", "head"])[columns].stack().dropna().items()
    ):
        yield f"{kind}.{layer}.{head}/{name}", float(value)


def _log_curves(client: Any, run_id: str, study: Study, run: Run) -> None:
    """The points that live logging has not already put there."""
    with (study.model_folder(run.name) / "curves.csv").open(newline="") as file:
        points = [(row["curve"], float(row["value"]), int(row["step"])) for row in csv.DictReader(file)]
    names = {name for name, _, _ in points}
    logged = {(name, point.step) for name in names for point in client.get_metric_history(run_id, name)}
    log_metrics(client, run_id, [(name, value, step) for name, value, step in points if (name, step) not in logged])


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", value


def _git(*arguments: str) -> str:
    try:
        return subprocess.run(["git", *arguments], capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):  # no git, or no commit yet
        return ""
