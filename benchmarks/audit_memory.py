"""Peak memory and time of `headwise audit` by the size of the corpus, or by the length of one article.

    python benchmarks/audit_memory.py google-t5/t5-small CORPUS --sizes 100 1000
    python benchmarks/audit_memory.py google-t5/t5-small CORPUS --words 1500 4000 --summaries references --taggers light

With --words, the corpus's first article is cut at each length, so it must be that long.
Any further options go to `headwise audit`.
"""

import argparse
import sys
import tempfile

from measure import measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("corpus")
    parser.add_argument("--sizes", type=int, nargs=2, default=[100, 1000])
    parser.add_argument("--words", type=int, nargs="+")
    parser.add_argument("--keep", help="a folder to keep the audits in")
    options, rest = parser.parse_known_args()
    peaks = []
    with tempfile.TemporaryDirectory() as scratch:
        for size in options.words or options.sizes:
            out = f"{options.keep or scratch}/{size}"
            amount = ["--limit", 1, "--max-words", size] if options.words else ["--limit", size]
            audit = ["audit", options.model, options.corpus, *amount, "--out", out, *rest]
            _, seconds, peak = measure([sys.executable, "-m", "headwise", *audit])
            print(f"{size} {'words' if options.words else 'articles'}: {peak:.2f} GB, {seconds:.0f} s", flush=True)
            peaks.append(peak)
    print(f"ratio of the peaks: {peaks[-1] / peaks[0]:.2f}")


if __name__ == "__main__":
    main()
