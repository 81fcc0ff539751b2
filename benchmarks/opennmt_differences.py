"""Why OpenNMT-py's summaries differ from Headwise's with the same weights: take the causes away, one at a time.

    benchmarks/install_peers.sh
    python benchmarks/opennmt_differences.py CORPUS MODEL

CORPUS is CNN/DailyMail, and MODEL the folder of a copy transformer that a study trained.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from measure import measure
from speed import HERE, prepare

# Those of worker_opennmt.py.
CHANGES = [[], ["vocabularies"], ["vocabularies", "n-grams"], ["vocabularies", "n-grams", "length"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus")
    parser.add_argument("model", type=Path)
    parser.add_argument("--articles", type=int, default=32, help="of the first 100, those that have 400 words")
    parser.add_argument("--peers", type=Path, default=HERE.parent / ".venv-peers")
    options = parser.parse_args()
    task = json.dumps({"checkpoint": str(options.model.resolve()), "articles": options.articles, "changes": CHANGES})
    with tempfile.TemporaryDirectory() as work:

        def summaries(python: Path | str, worker: str, function: str) -> list:
            output = measure([python, HERE / f"worker_{worker}.py", function, task], cwd=Path(work)).output
            return json.loads(output.splitlines()[-1])["summaries"]

        prepare(options.corpus, Path(work))
        ours = summaries(sys.executable, "ours", "beam")
        theirs = summaries(options.peers.absolute() / "bin/python", "opennmt", "changed_beams")
    for changes, found in zip(CHANGES, theirs, strict=True):
        same = sum(a == b for a, b in zip(ours, found, strict=True))
        print(f"OpenNMT-py, {', '.join(changes) or 'nothing'} changed: {same} of {len(ours)} are the same")


if __name__ == "__main__":
    main()
