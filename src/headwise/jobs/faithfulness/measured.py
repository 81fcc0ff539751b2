"""How good the score that needs no labels was with t5-small. benchmarks/faithfulness.py writes the file."""

from pathlib import Path

from headwise.results.result_folder import Row
from headwise.tables import read_csv

MEASURED_FILE = Path(__file__).with_name("measured.csv")


def label_free_evaluations() -> dict[str, list[Row]]:
    """By labelled set, rows as evaluation.csv has them."""
    return {str(name): rows.to_dict("records") for name, rows in read_csv(MEASURED_FILE).groupby("set", sort=False)}
