"""What keeps a study of release 0.3.0 from training again.

DVC repeats a stage when the bytes of its list change. So while a part of the code gives what it gave in that release,
its list stays the one that the release wrote. docs/development.md says how to keep `SAME_RESULTS` true.
"""

import ast
import csv
from functools import cache
from pathlib import Path

# Today's digest of each part that gives the weights, splits or tags of release 0.3.0.
SAME_RESULTS = {
    "prepare": "71213390f710ec41",
    "train_taggers": "26f67ba7fccdfb04",
    "train": "d83151c24072d4f0",
    "fine-tuning": "75f8d04309a2fa82",
    "teacher": "9ca8c47c9420964e",
    "tags": "1a37b3b6ec5208a8",
}
# The digests of the stage scripts as that release and this one ship them.
SHIPPED_SCRIPTS = {
    "prepare": ("ba3caa08ac317de3", "4ed4184542a2aa94"),
    "train_taggers": ("0fb52f0d15a5ab95", "4c7bd87b5b6d4973"),
    "tag": ("40b1c0edfd725d51", "73e0e626944a0583"),
    "train": ("8d9501ea9ab014b7", "df97d67ffa30824e"),
    "audit": ("642839449f754e30", "ae360708533f583c"),
}
# That release's settings under `analysis`.
RELEASED_ANALYSIS = set(
    """batch_size partners resamples min_articles false_discovery_rate positional_ratio pos_kl_excess nep_ratio
    sink_mass norm_weighted match_articles""".split()
)


@cache
def released_list(stage: str) -> dict[str, str]:
    """The digests of its script and its modules, some of which differed under early Python 3.12 and 3.13."""
    reuses_quotes = '"' not in ast.unparse(ast.parse("""f"{a['b']}" """))
    with Path(__file__).with_name("release-0.3.0.csv").open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if stage in row["stages"].split()]
    return {row["name"]: (reuses_quotes and row["with_reused_quotes"]) or row["digest"] for row in rows}
