"""What keeps a study of release 0.3.0 from training again.

DVC repeats a stage when the bytes of its list change. So while a part of the code gives what it gave in that release,
its list stays the one that the release wrote. docs/development.md says how to keep `SAME_RESULTS` true.
"""

import csv
import sys
from functools import cache
from pathlib import Path

# Today's digest of each part that gives the weights, splits or tags of release 0.3.0.
SAME_RESULTS = {
    "prepare": "",
    "train_taggers": "",
    "train": "",
    "fine-tuning": "",
    "teacher": "",
    "tags": "",
}
# The digests of the stage scripts as that release and this one ship them.
SHIPPED_SCRIPTS = {
    "prepare": (),
    "train_taggers": (),
    "tag": (),
    "train": (),
    "audit": (),
}


@cache
def released_list(stage: str) -> dict[str, str]:
    """The digests of its script and its modules. That release's depend on the version of Python."""
    with Path(__file__).with_name("release-0.3.0.csv").open(encoding="utf-8", newline="") as file:
        return {
            row["name"]: row["digest"]
            for row in csv.DictReader(file)
            if stage in row["stages"].split() and tuple(map(int, row["since_python"].split("."))) <= sys.version_info
        }
