"""Mirror every run in MLflow."""

from headwise.study.runs import Study
from headwise.study.tracking import mirror


def track(study: Study) -> None:
    mirror.track(study)
    print(f"Report: {(study.out / 'report.html').resolve()}")
