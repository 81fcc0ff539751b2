"""Mirror every run in MLflow."""

from headwise.study.runs import Study
from headwise.study.tracking.mirror import track


def track(study: Study) -> None:
    track(study)
    print(f"Report: {(study.out / 'report.html').resolve()}")
