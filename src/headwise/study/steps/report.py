"""Write the study's report and its table of results, and the metrics and plot tables that DVC shows."""

from pathlib import Path

import pandas as pd

from headwise.files import write_json
from headwise.jobs.audit.folder import Audit
from headwise.jobs.audit.headline import headline_metrics, result_row
from headwise.jobs.compare.page import Comparison
from headwise.jobs.intervene.folder import InterventionResults
from headwise.jobs.timeline.folder import Timeline
from headwise.study.checked import checked_summaries
from headwise.study.navigation import STUDY, page_of_study
from headwise.study.page import write_plot_tables, write_study_report
from headwise.study.published import publish_results, publish_tables
from headwise.study.runs import Study
from headwise.tables import write_csv


def report(study: Study) -> None:
    audits = {run.name: Audit(study.audit_folder(run.name)) for run in study.runs}
    intervened = {run.name: InterventionResults(study.intervention_folder(run.name)) for run in study.runs}
    curves = {run.name: study.model_folder(run.name) / "curves.csv" for run in study.runs if run.seed is not None}
    comparison = Comparison(study.comparison)
    # A study with an older dvc.yaml has no such stage.
    timelines = {name: Timeline(folder) for name in study.timelined if (folder := study.timeline_folder(name)).is_dir()}
    checked = {name: checked_summaries(study, name) for name in audits}
    page = study.out / "report.html"
    with page_of_study(study, STUDY):
        answer = write_study_report(study.params.profile, audits, page, intervened, comparison, timelines, checked)
    write_plot_tables(audits, curves, study.out / "plots")
    (study.out / "metrics").mkdir(exist_ok=True)
    for name, audit in audits.items():
        write_json(study.out / "metrics" / f"{name}.json", headline_metrics(audit))
    results = pd.DataFrame(result_row(run.model, run.seed, audits[run.name]) for run in study.runs)
    results = results.astype({"seed": "Int64"})
    write_csv(results, study.out / "results.csv")
    if study.params.publish:
        publish_results(results, Path(study.params.publish))
    if study.params.publish_tables:
        publish_tables(audits, intervened, comparison, Path(study.params.publish_tables))
    print(*answer, sep="\n")
