"""Look for unsupported words in each run's summaries, and explain some, if params.yaml asks for that."""

from headwise.stages import Study, check_summaries, run_stage


def main(study: Study) -> None:
    check_summaries(study)


if __name__ == "__main__":
    run_stage(main, shared=True)
