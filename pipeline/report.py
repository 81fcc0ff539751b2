"""Write the study's report, and the metrics and plot tables that DVC shows."""

from headwise.files import write_json
from headwise.ops.stage import run_stage
from headwise.ops.study import Study
from headwise.report.folder import Audit
from headwise.report.study_page import headline_metrics, write_plot_tables, write_study_report


def main(study: Study) -> None:
    audits = {run.name: Audit(study.audit_folder(run.name)) for run in study.runs}
    curves = {run.name: study.model_folder(run.name) / "curves.csv" for run in study.runs if run.seed is not None}
    write_study_report(study.params.profile, audits, study.out / "report.html")
    write_plot_tables(audits, curves, study.out / "plots")
    (study.out / "metrics").mkdir(exist_ok=True)
    for name, audit in audits.items():
        write_json(study.out / "metrics" / f"{name}.json", headline_metrics(audit))


if __name__ == "__main__":
    run_stage(main)
