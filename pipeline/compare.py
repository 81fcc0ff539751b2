"""Compare the study's runs: each model is a configuration."""

from headwise.ops.stage import run_stage
from headwise.ops.study import Study
from headwise.report.folder import Audit
from headwise.workflows.comparing.entries import Entry
from headwise.workflows.comparing.run import run_comparison


def main(study: Study) -> None:
    run_comparison(
        [Entry(run.name, run.model, Audit(study.audit_folder(run.name))) for run in study.runs], study.comparison
    )


if __name__ == "__main__":
    run_stage(main)
