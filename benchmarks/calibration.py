"""Measure how often the reports' claims are right, and rewrite the table of docs/calibration.md.

    python benchmarks/calibration.py [MODULE...] [--runs N]
    python benchmarks/calibration.py --table

Each module of benchmarks/claims writes its file in docs/results/calibration. The truths are planted on CNN's test
articles if HEADWISE_TEST_DATA is set, and otherwise on generated ones.
"""

import argparse
import os
import pkgutil
import re
from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path

import claims
import pandas as pd
from claims import RESULTS, Rate
from findings import markdown
from scipy import stats

from headwise.corpus.selection import load_corpus

PAGE = RESULTS.parents[1] / "calibration.md"
MODULES = [module.name for module in pkgutil.iter_modules(claims.__path__)]
RUNS = 200  # unless a module has RUNS of its own
ERRORS_ALLOWED = {"false": 0.05, "found": 0.10, "covers": 0.07}


def errors(rate: Rate) -> int:
    return rate.count if rate.measure == "false" else rate.trials - rate.count


def misses_target(rate: Rate) -> bool:
    """By more than simulation error, which is strict since the table shows the worst of many cases."""
    return stats.binomtest(errors(rate), rate.trials, ERRORS_ALLOWED[rate.measure], "greater").pvalue < 0.01


def stored_rates() -> list[Rate]:
    tables = (pd.read_csv(file) for file in sorted(RESULTS.glob("*.csv")))
    return [Rate(*row) for table in tables for row in table.itertuples(index=False)]


def table(rates: Sequence[Rate]) -> Iterator[Sequence[str]]:
    """A row for each claim, with the worst rate of each measure."""
    yield "claim", "false", "found", "covers"
    for claim in dict.fromkeys(rate.claim for rate in rates):
        own = sorted((rate for rate in rates if rate.claim == claim and rate.trials), key=_strain, reverse=True)
        worst = [next((rate for rate in own if rate.measure == measure), None) for measure in ERRORS_ALLOWED]
        yield claim, *map(_percent, worst)


def _strain(rate: Rate) -> tuple[bool, float]:
    return misses_target(rate), errors(rate) / rate.trials / ERRORS_ALLOWED[rate.measure]


def _percent(rate: Rate | None) -> str:
    if rate is None:
        return ""
    share = f"{rate.count / rate.trials:.1%}".replace(".0%", "%")
    return f"**{share}**" if misses_target(rate) else share


def with_table(page: str) -> str:
    return re.sub(r"(?<=<!-- rates -->\n)(\|.*\n)*", lambda _: markdown(*table(stored_rates())), page, count=1)


def real_articles() -> list[str] | None:
    if "HEADWISE_TEST_DATA" not in os.environ:
        return None
    records, _ = load_corpus(Path(os.environ["HEADWISE_TEST_DATA"]) / "cnn/test.jsonl.gz", None, None, None)
    return [record.article for record in records]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("modules", nargs="*", metavar="MODULE", help=f"of {', '.join(MODULES)}; by default all")
    parser.add_argument("--runs", type=int, help="simulated studies for each case")
    parser.add_argument("--table", action="store_true", help="measure nothing, and only rewrite the table")
    options = parser.parse_args()
    if unknown := set(options.modules) - set(MODULES):
        parser.error(f"benchmarks/claims has no module {', '.join(sorted(unknown))}")
    for name in [] if options.table else options.modules or MODULES:
        module, rates = import_module(f"claims.{name}"), []
        for rate in module.measure(options.runs or getattr(module, "RUNS", RUNS), real_articles()):
            missed = "  MISSES ITS TARGET" * bool(rate.trials and misses_target(rate))
            print(f"{rate.claim}; {rate.case}: {rate.measure} in {rate.count} of {rate.trials}{missed}", flush=True)
            rates.append(rate)
        claims.write(name, rates)
    PAGE.write_text(with_table(PAGE.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main()
