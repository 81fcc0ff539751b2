"""Mirror every run in MLflow."""

from headwise.study.runs import Study
from headwise.study.stage import run_stage
from headwise.study.tracking.mirror import track


def main(study: Study) -> None:
    track(study)
    print(f"Report: {(study.out / 'report.html').resolve()}")


if __name__ == "__main__":
    run_stage(main)
