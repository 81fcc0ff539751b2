"""Compare the study's runs: each model is a configuration."""

from headwise.stages import Study, compare, run_stage


def main(study: Study) -> None:
    compare(study)


if __name__ == "__main__":
    run_stage(main)
