"""Audit one run on the test articles."""

from headwise.stages import Study, audit, run_stage


def main(study: Study, name: str) -> None:
    audit(study, name)


if __name__ == "__main__":
    run_stage(main, shared=True)
