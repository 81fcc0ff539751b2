"""Audit the checkpoints that training kept, for every model that sets `keep_every`."""

from headwise.stages import Study, run_stage, timeline


def main(study: Study) -> None:
    timeline(study)


if __name__ == "__main__":
    run_stage(main, shared=True)
