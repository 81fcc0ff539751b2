"""Turn the corpus into Arrow splits, and validate them."""

from headwise.stages import Study, prepare, run_stage


def main(study: Study) -> None:
    prepare(study)


if __name__ == "__main__":
    run_stage(main)
