"""Mirror every run in MLflow."""

from headwise.ops.stage import run_stage
from headwise.ops.study import Study
from headwise.ops.tracking.mirror import track


def main(study: Study) -> None:
    track(study)
    print(f"Report: {(study.out / 'report.html').resolve()}")


if __name__ == "__main__":
    run_stage(main)
