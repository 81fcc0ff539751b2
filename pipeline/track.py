"""Mirror every run in MLflow."""

from headwise.stages import Study, run_stage, track


def main(study: Study) -> None:
    track(study)


if __name__ == "__main__":
    run_stage(main)
