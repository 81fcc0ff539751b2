"""Compare the study's runs: each model is a configuration."""

from headwise.jobs.audit.folder import Audit
from headwise.jobs.compare.entries import ComparedAudit
from headwise.jobs.compare.run import run_comparison
from headwise.study.navigation import COMPARISON, page_of_study
from headwise.study.runs import Study


def compare(study: Study) -> None:
    with page_of_study(study, COMPARISON):
        run_comparison(
            [ComparedAudit(run.name, run.model, Audit(study.audit_folder(run.name))) for run in study.runs],
            study.comparison,
        )
