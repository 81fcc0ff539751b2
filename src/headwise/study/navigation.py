"""Which of a study's pages each of its pages links to."""

from contextlib import AbstractContextManager
from pathlib import Path

from headwise.report.navigation import among
from headwise.study.runs import Run, Study

STUDY, AUDIT, INTERVENTIONS, TIMELINE, COMPARISON = "Study", "Audit", "Interventions", "Timeline", "Comparison"


def page_of_run(study: Study, run: Run, label: str) -> AbstractContextManager[None]:
    folders = {AUDIT: study.audit_folder(run.name), INTERVENTIONS: study.intervention_folder(run.name)}
    return _linking(study, folders | _timelines(study, {run.model: TIMELINE}), label)


def page_of_model(study: Study, model: str, label: str) -> AbstractContextManager[None]:
    audits = {run.name: study.audit_folder(run.name) for run in study.runs if run.model == model}
    return _linking(study, _labelled(audits) | _timelines(study, {model: TIMELINE}), label)


def page_of_study(study: Study, label: str) -> AbstractContextManager[None]:
    audits = {run.name: study.audit_folder(run.name) for run in study.runs}
    timelines = _timelines(study, {model: f"{TIMELINE} of {model}" for model in study.params.models})
    return _linking(study, _labelled(audits) | timelines, label)


def _labelled(audits: dict[str, Path]) -> dict[str, Path]:
    return {f"{AUDIT} of {name}": folder for name, folder in audits.items()}


def _timelines(study: Study, labels: dict[str, str]) -> dict[str, Path]:
    return {label: study.timeline_folder(model) for model, label in labels.items() if model in study.timelined}


def _linking(study: Study, folders: dict[str, Path], own: str) -> AbstractContextManager[None]:
    folders = {STUDY: study.out, **folders, COMPARISON: study.comparison}
    return among({label: folder / "report.html" for label, folder in folders.items()} | {own: None})
