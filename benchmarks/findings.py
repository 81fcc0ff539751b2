"""Rewrite the tables of docs/findings.md from what the study published in docs/results.

    python benchmarks/findings.py

Each table stands under a comment with its name, such as `<!-- rouge -->`. The text around them is written by hand.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from headwise.config.interventions import Interventions
from headwise.heads.head import Head
from headwise.metrics.head_table import HEAD_KEY
from headwise.statistics.across_seeds import Estimate, SeedSpread
from headwise.tables import read_csv

DOCS = Path(__file__).resolve().parents[1] / "docs"
SEED = "copy-1"  # the run that was audited with both taggers
MODES = ("zero", "uniform")
THRESHOLDS = (0.4, 0.8)  # of a positional head, around the study's own
Row = Mapping[Any, Any]
Rows = Iterator[Sequence[Any]]  # the header first


def published(name: str, study: str = "cnn") -> pd.DataFrame:
    table = read_csv(DOCS / "results" / study / f"{name}.csv")
    return table.assign(role=table["role"].fillna("")) if "role" in table else table


def rows(name: str, **where: str) -> list[Row]:
    return [row for row in published(name).to_dict("records") if all(row[key] == where[key] for key in where)]


def number(value: float, digits: int = 2) -> str:
    return "–" if pd.isna(value) else f"{value:z.{digits}f}".replace("-", "−")


def interval(row: Row, name: str, digits: int = 2) -> str:
    value, low, high = (number(row[name + end], digits) for end in ("", "_low", "_high"))
    return value if low == "–" else f"{value} ({low}{' to ' if '−' in low else '–'}{high})"


def count(row: Row, name: str) -> str:
    return f"{interval(row, name, 0)} of {row['heads']}"


def head(row: Row) -> str:
    return str(Head(*(row[key] for key in HEAD_KEY)))


def rouge() -> Rows:
    names = ("rouge1", "rouge2", "rougeLsum")
    yield "run", "articles", "ROUGE-1", "ROUGE-2", "ROUGE-Lsum", "-1 over the lead", "-2", "-Lsum"
    for run in rows("runs"):
        scores = (interval(run, name + end, 1) for end in ("", "_over_lead") for name in names)
        yield run["run"], f"{run['articles']:,}", *scores
    seeds = rows("runs", configuration="copy")
    means = (_over_seeds(seeds, name + end) for end in ("", "_over_lead") for name in names)
    yield "copy, over seeds", f"{seeds[0]['articles']:,}", *(interval(each, "mean", 1) for each in means)
    lead = rows("runs", run=SEED)[0]
    yield "the lead", f"{lead['articles']:,}", *(number(lead[f"lead_{name}"], 1) for name in names), "", "", ""


def _over_seeds(runs: Sequence[Row], name: str) -> Row:
    """A single run's error over articles stands in for that of the mean, which is no larger."""
    values = np.array([run[name] for run in runs])
    error = np.mean([run[f"{name}_high"] - run[f"{name}_low"] for run in runs]) / 2 / stats.norm.ppf(0.975)
    spreads = (SeedSpread(len(values), values.var(ddof=1)),)
    low, high = Estimate(values.mean(), np.array([-error, error]), (), spreads, runs[0]["articles"]).interval()
    return {"mean": values.mean(), "mean_low": low, "mean_high": high}


def entity_share() -> Rows:
    yield "", "share of words"
    yield "the paper", 0.1
    run = rows("runs", run=SEED)[0]
    yield f"{run['articles']:,} CNN articles", interval(run, "entity_share", 3)


def positional() -> Rows:
    others = f"at {THRESHOLDS[0]} and {THRESHOLDS[1]}"
    yield "run", "encoder", others, "cross-attention", others
    yield "the paper", "at least 9 of 32", "", "at least 4 of 32", ""
    for pair in zip(rows("kinds", kind="encoder"), rows("kinds", kind="cross"), strict=True):
        yield pair[0]["run"], *(cell for row in pair for cell in (count(row, "positional_heads"), _at_thresholds(row)))


def _at_thresholds(row: Row) -> str:
    ratios = [
        each["neighbor_ratio"] for each in rows("heads", run=row["run"], kind=row["kind"]) if each["role"] != "sink"
    ]
    return " and ".join(str(sum(ratio >= threshold for ratio in ratios)) for threshold in THRESHOLDS)


def tags() -> Rows:
    yield "run", "highest POS-KL", "its head", "its null", "its excess"
    yield "the paper", "0.42 and 0.24", "", "", ""
    for row in rows("kinds", kind="cross"):
        yield row["run"], *_highest(row, "top_pos_kl")


def entities() -> Rows:
    yield "run", "highest NEP", "its head", "its null", "its excess", "at twice the entities' share"
    yield "the paper", "0.27 and 0.24", "", "", "", "at least 3 of 32"
    for row in rows("kinds", kind="cross"):
        yield row["run"], *_highest(row, "top_nep"), count(row, "twice_share_heads")


def _highest(row: Row, name: str) -> tuple[str, ...]:
    return interval(row, name), row[f"{name}_head"], number(row[f"{name}_null"]), interval(row, f"{name}_excess")


def encoder() -> Rows:
    yield "run", "highest POS-KL", "its null", "highest NEP", "its null"
    for row in rows("kinds", kind="encoder"):
        yield row["run"], *_highest(row, "top_pos_kl")[::2], *_highest(row, "top_nep")[::2]


def seeds() -> Rows:
    runs = rows("runs", configuration="copy")
    yield "", *(run["run"] for run in runs)
    yield "ROUGE-1 over the other seeds' mean", *(interval(run, "rouge1_over_other_seeds") for run in runs)
    for name, label in (("best_pos_kl_excess", "POS-KL"), ("best_nep_excess", "NEP")):
        (row,) = rows("configurations", configuration="copy", metric=name)
        yield f"best head's {label} excess", *(number(float(value)) for value in row["per_seed"].split())
    for row in rows("roles", configuration="copy", role="positional"):
        if row["kind"] != "any":
            yield f"positional {row['kind']} heads", *str(row["heads_per_seed"]).split()


def verdicts() -> Rows:
    yield "layer", "heads of the three seeds", "how many", "rise in loss", "clearly relied on"
    heads = published("verdicts").query("run.str.startswith('copy-')")
    rises, lows = (heads[[f"delta_nll_{mode}{end}" for mode in MODES]].to_numpy() for end in ("", "_low"))
    heads = heads.assign(
        rise=rises.max(1), clear=((rises >= Interventions().min_delta_nll) & (2 * lows >= rises)).any(1)
    )
    sorts = heads["role"].map(lambda role: "positional" if "positional" in role else "other")
    for (kind, layer, sort), group in heads.groupby(["kind", "layer", sorts]):
        span = f"{number(group['rise'].min(), 3)} to {number(group['rise'].max(), 3)}"
        yield f"{kind}.{layer}", sort, len(group), span, group["clear"].sum()


def attacks() -> Rows:
    yield "run", "head", "summaries kept, at least", "divergence where kept"
    for row in rows("attacks", adversary="optimised"):
        kept = f"{row['same_summary'] * row['articles']:.0f} of {row['articles']}"
        yield row["run"], head(row), kept, number(row["jsd_unchanged"])


def steering() -> Rows:
    yield "run", "head", "onto", "articles", "mentions gained", "by control heads", "swaps"
    for row in rows("steering_effects"):
        effects = (number(row[name], 1) for name in ("delta_to", "delta_to_control", "swaps"))
        yield row["run"], head(row), row["to"], row["articles"], *effects


def taggers() -> Rows:
    ours, theirs = (published("heads", study).query(f"run == '{SEED}'") for study in ("cnn", "cnn-flair"))
    both = ours.merge(theirs, on=HEAD_KEY, suffixes=("", "_flair"), validate="1:1").dropna(subset="pos_kl")
    yield "heads", "highest POS-KL, lexicon", "Flair", "largest difference in any head"
    figures = both["pos_kl"], both["pos_kl_flair"], (both["pos_kl"] - both["pos_kl_flair"]).abs()
    yield len(both), *(number(each.max()) for each in figures)


TABLES: Sequence[Callable[[], Rows]] = (
    *(rouge, entity_share, positional, tags, entities, encoder, seeds),
    *(verdicts, attacks, steering, taggers),
)


def markdown(header: Sequence[Any], *body: Iterable[Any]) -> str:
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, *body)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:], ""]).replace("|  ", "| ")


def with_tables(page: str) -> str:
    for table in TABLES:
        pattern = rf"(<!-- {table.__name__} -->\n)(?:\|.*\n)*"
        page, found = re.subn(pattern, partial(_under_comment, markdown(*table())), page)
        if found != 1:
            raise SystemExit(f"The page must have the comment <!-- {table.__name__} --> once.")
    return page


def _under_comment(table: str, match: re.Match[str]) -> str:
    return match[1] + table


if __name__ == "__main__":
    file = DOCS / "findings.md"
    file.write_text(with_tables(file.read_text()))
