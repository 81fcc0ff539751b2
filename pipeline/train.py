"""Train one model from one seed."""

from headwise.stages import Study, run_stage, train


def main(study: Study, name: str) -> None:
    train(study, name)


if __name__ == "__main__":
    run_stage(main, shared=True)
