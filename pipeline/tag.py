"""Tag the first test and validation articles, once for all models, and validate the tags."""

from headwise.stages import Study, run_stage, tag


def main(study: Study) -> None:
    tag(study)


if __name__ == "__main__":
    run_stage(main)
