"""Write the study's report and its table of results, and the metrics and plot tables that DVC shows."""

from headwise.stages import Study, report, run_stage


def main(study: Study) -> None:
    report(study)


if __name__ == "__main__":
    run_stage(main)
