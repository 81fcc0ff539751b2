"""Test whether one run relies on its specialised heads, on validation articles: the test articles chose the heads."""

from headwise.stages import Study, intervene, run_stage


def main(study: Study, name: str) -> None:
    intervene(study, name)


if __name__ == "__main__":
    run_stage(main)
