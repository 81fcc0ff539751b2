"""Compare the study's runs: each model is a configuration."""

from headwise.jobs.audit.folder import Audit
from headwise.jobs.compare.entries import Entry
from headwise.jobs.compare.run import run_comparison
from headwise.study.runs import Study
from headwise.study.stage import run_stage


def main(study: Study) -> None:
    run_comparison(
        [Entry(run.name, run.model, Audit(study.audit_folder(run.name))) for run in study.runs], study.comparison
    )


if __name__ == "__main__":
    run_stage(main)
