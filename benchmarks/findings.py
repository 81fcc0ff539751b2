"""Rewrite the tables of docs/findings.md from what the study published in docs/results.

    python benchmarks/findings.py

Each table stands under a comment with its name, such as `<!-- rouge -->`. The text around them is written by hand.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from headwise.heads.head import Head
from headwise.metrics.head_table import HEAD_KEY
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


def roles(text: str) -> str:
    return ", ".join(f"`{role}`" for role in text.split()) or "none"


def rouge() -> Rows:
    names = ("rouge1", "rouge2", "rougeLsum")
    yield "run", "articles", "ROUGE-1", "ROUGE-2", "ROUGE-Lsum", "-1 over the lead", "-2", "-Lsum"
    for run in rows("runs"):
        scores = (interval(run, name + end, 1) for end in ("", "_over_lead") for name in names)
        yield run["run"], f"{run['articles']:,}", *scores
    lead = rows("runs", run=SEED)[0]
    yield "the lead", f"{lead['articles']:,}", *(number(lead[f"lead_{name}"], 1) for name in names), "", "", ""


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
    yield "run", "highest POS-KL", "its head", "its null", "its excess", "heads with a tag role"
    yield "the paper", "0.42 and 0.24", "", "", "", ""
    for row in rows("kinds", kind="cross"):
        yield row["run"], *_highest(row, "top_pos_kl"), count(row, "pos_heads")


def entities() -> Rows:
    yield "run", "highest NEP", "its head", "its null", "its excess", "at twice the entities' share", "entity heads"
    yield "the paper", "0.27 and 0.24", "", "", "", "at least 3 of 32", ""
    for row in rows("kinds", kind="cross"):
        yield row["run"], *_highest(row, "top_nep"), count(row, "twice_share_heads"), count(row, "entity_heads")


def _highest(row: Row, name: str) -> tuple[str, ...]:
    return interval(row, name), row[f"{name}_head"], number(row[f"{name}_null"]), interval(row, f"{name}_excess")


def encoder() -> Rows:
    yield "run", "highest POS-KL", "its null", "heads with a tag role", "highest NEP", "its null", "entity heads"
    yield "the paper", "", "", "none", "", "", "none"
    for row in rows("kinds", kind="encoder"):
        tag, entity = _highest(row, "top_pos_kl")[::2], _highest(row, "top_nep")[::2]
        yield row["run"], *tag, count(row, "pos_heads"), *entity, count(row, "entity_heads")


def seeds() -> Rows:
    runs = rows("runs", configuration="copy")
    yield "", *(run["run"] for run in runs)
    yield "ROUGE-1 over the other seeds' mean", *(interval(run, "rouge1_over_other_seeds") for run in runs)
    for row in rows("roles", configuration="copy"):
        if row["kind"] != "any":
            yield f"{row['kind']} heads with `{row['role']}`", *str(row["heads_per_seed"]).split()


def matching() -> Rows:
    yield "seeds", "kind", "between matched heads", "between any two", "gain"
    for row in rows("matching"):
        if row["same_configuration"] and row["kind"] != "decoder":
            figures = number(row["distance"]), number(row["chance"]), interval(row, "gain")
            yield f"{row['first']}, {row['second']}", row["kind"], *figures


def verdicts() -> Rows:
    yield "layer", "heads of the three seeds", "relied on", "not", "undecided"
    heads = published("verdicts").query("run.str.startswith('copy-')")
    sorts = heads["role"].map(
        lambda role: "positional" if "positional" in role else "tag or entity" if ":" in role else "no role"
    )
    for (kind, layer, sort), answers in heads.groupby(["kind", "layer", sorts])["relies"]:
        yield f"{kind}.{layer}", sort, *(list(answers).count(answer) for answer in ("yes", "no", "undecided"))


def pretrained_verdicts() -> Rows:
    yield "run", "head", "role", "zeroed", "uniform", "relied on"
    for row in published("verdicts").query("not run.str.startswith('copy-')").to_dict("records"):
        rises = (interval(row, f"delta_nll_{mode}", 3) for mode in MODES)
        yield row["run"], head(row), roles(row["role"]), *rises, row["relies"]


def role_sets() -> Rows:
    yield "run", "role", "heads", "zeroed", "random sets", "uniform", "random sets"
    for pair in zip(*(rows("ablation_roles", mode=mode) for mode in MODES), strict=True):
        rises = (cell for row in pair for cell in (interval(row, "delta_nll"), _random_sets(row)))
        yield pair[0]["run"], roles(pair[0]["role"]), pair[0]["heads"], *rises


def _random_sets(row: Row) -> str:
    return f"{number(row['random_min'])} to {number(row['random_max'])}"


def attacks() -> Rows:
    yield "run", "head", "role", "divergence", "where kept", "kept: attacked", "uniform", "replayed"
    for group in zip(*(rows("attacks", adversary=name) for name in ("optimised", "uniform", "learned")), strict=True):
        row, kept = group[0], (f"{each['same_summary'] * each['articles']:.0f} of {each['articles']}" for each in group)
        yield row["run"], head(row), roles(row["role"]), interval(row, "jsd"), number(row["jsd_unchanged"]), *kept


def steering() -> Rows:
    yield "run", "head", "role", "onto", "articles", "mentions gained", "swaps"
    for row in rows("steering_effects"):
        effects = (interval(row, f"{name}_difference", 1) for name in ("delta_to", "swaps"))
        yield row["run"], head(row), roles(row["role"]), row["to"], row["articles"], *effects


def taggers() -> Rows:
    ours, theirs = (published("heads", study).query(f"run == '{SEED}'") for study in ("cnn", "cnn-flair"))
    yield "head", "POS-KL, lexicon", "Flair", "role, lexicon", "Flair"
    for row in ours.merge(theirs, on=HEAD_KEY, suffixes=("", "_flair"), validate="1:1").to_dict("records"):
        if ":" in row["role"] + row["role_flair"]:
            second = "the same" if row["role"] == row["role_flair"] else roles(row["role_flair"])
            yield head(row), number(row["pos_kl"]), number(row["pos_kl_flair"]), roles(row["role"]), second


TABLES: Sequence[Callable[[], Rows]] = (
    *(rouge, entity_share, positional, tags, entities, encoder, seeds, matching),
    *(verdicts, pretrained_verdicts, role_sets, attacks, steering, taggers),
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
