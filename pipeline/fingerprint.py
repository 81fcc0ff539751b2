"""Check params.yaml, and list the code and the files that each stage depends on."""

from pathlib import Path

try:
    from headwise.stages import Study, run_stage, write_fingerprints
except ModuleNotFoundError as error:
    raise SystemExit(
        f"error: {error}. Activate the environment that has Headwise, so that `python` is its own."
    ) from None


def main(study: Study) -> None:
    write_fingerprints(study, Path(__file__).parent)


if __name__ == "__main__":
    run_stage(main)
