"""Train the Flair taggers that params.yaml asks for, if any."""

from headwise.stages import Study, run_stage, train_taggers


def main(study: Study) -> None:
    train_taggers(study)


if __name__ == "__main__":
    run_stage(main)
