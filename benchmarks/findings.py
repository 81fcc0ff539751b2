"""Publish the runs of findings_runs.sh in docs/results/findings, and rewrite the tables of docs/findings.md.

    python benchmarks/findings.py OUT   # without OUT, only the page's tables are rewritten

Each table stands under a comment with its name, such as `<!-- roles -->`. The text around them is left as it is.
"""

import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from findings_publish import RESULTS, STUDIES, markdown, publish

from headwise.heads.head import Head
from headwise.metrics.head_table import HEAD_KEY
from headwise.tables import read_csv

PAGE = RESULTS.parents[1] / "findings.md"
SCORES = {"rouge1": "ROUGE-1", "rouge2": "ROUGE-2", "rougeLsum": "ROUGE-Lsum"}
ROLES = {"positional": "positions", "copying": "copying", "pos:": "parts of speech", "entity:": "names"}
Row = Mapping[Any, Any]
Rows = Iterator[Sequence[Any]]  # the header first


def published(name: str, *parts: str) -> pd.DataFrame:
    """Read a table from the named folders of the results, or from their top."""
    table = pd.concat(read_csv(RESULTS / part / f"{name}.csv") for part in parts or [""])
    return table.fillna({"role": "", "role_by_use": ""})


def has(roles: pd.Series, role: str) -> pd.Series:
    return roles.str.contains(f"(?:^| )(?:{role})")


def span(values: pd.Series, digits: int = 0) -> str:
    return " to ".join(dict.fromkeys(number(value, digits) for value in (values.min(), values.max())))


def number(value: float, digits: int = 2) -> str:
    return "–" if pd.isna(value) else f"{value:z.{digits}f}".replace("-", "−")


def interval(row: Row, name: str, digits: int = 2) -> str:
    value, low, high = (number(row[name + end], digits) for end in ("", "_low", "_high"))
    return value if low == "–" else f"{value} ({low}{' to ' if '−' in low else '–'}{high})"


def roles() -> Rows:
    labels = {
        "positional": "a neighbouring word",
        "copying": "the token being written",
        "piece:": "one token",
        "pos:": "parts of speech",
        "entity:": "names",
        "sink": "a sink",
    }
    yield "model", "heads", *labels.values()
    for run, heads in published("heads", "pretrained").groupby("run", sort=False):
        yield run, len(heads), *(has(heads["role"], role).sum() for role in labels)


def measures() -> Rows:
    yield "attention", "model", "positional heads", "highest POS-KL", "by chance", "highest NEP", "by chance"
    papers = {"cross": ("at least 4 of 32", "0.42 and 0.24", "", "0.27 and 0.24", ""), "encoder": ("at least 9 of 32",)}
    for kind, paper in papers.items():
        yield kind, "the paper's", *paper, *[""] * (5 - len(paper))
        for row in published("kinds", "pretrained").query("kind == @kind").to_dict("records"):
            scores = ((interval(row, name), number(row[f"{name}_null"])) for name in ("top_pos_kl", "top_nep"))
            yield "", row["run"], f"{row['positional_heads']} of {row['heads']}", *(x for pair in scores for x in pair)
        own = published("kinds", "seeds").query("kind == @kind")
        spans = (span(own[name + end], 2) for name in ("top_pos_kl", "top_nep") for end in ("", "_null"))
        yield "", "the ten seeds", f"{span(own['positional_heads'])} of {own['heads'].max()}", *spans


def reliance() -> Rows:
    yield "model", "relied on", "of those, with a role", "not relied on", "cannot be told", "needed most", "its `kl`"
    audited = published("heads", "pretrained")[["run", *HEAD_KEY, "role"]]
    for run, heads in published("ranking").merge(audited).groupby("run", sort=False):
        needed, top = heads.query("relies == 'yes'"), heads.nlargest(1, "kl").to_dict("records")[0]
        with_role = has(needed["role"], "(?!sink)[a-z]").sum()
        others = ((heads["relies"] == verdict).sum() for verdict in ("no", "undecided"))
        yield run, len(needed), with_role, *others, Head(*(top[key] for key in HEAD_KEY)), interval(top, "kl", 3)


def use() -> Rows:
    yield "model", "parts of speech", "names", "one token", "a sink on one token"
    audited = published("heads", "pretrained")[["run", *HEAD_KEY, "role"]]
    for run, heads in published("ranking").merge(audited).groupby("run", sort=False):
        cells = []
        for attended, used in (("pos:", "pos:"), ("entity:", "entity:"), ("piece:", "piece:"), ("sink:", "piece:")):
            holders = heads[heads["role"].str.contains(attended)]
            pairs = zip(holders["role"], holders["role_by_use"], strict=True)
            token = r"(\S+)" if used == "piece:" else "()"  # By use, it must be the same token.
            held = sum(used + re.findall(attended + token, own)[0] in other for own, other in pairs)
            cells.append(f"{held} of {len(holders)}" if len(holders) else "–")
        yield run, *cells


def seeds() -> Rows:
    yield "", *SCORES.values(), *(f"heads for {label}" for label in ROLES.values()), "heads relied on"
    runs, heads = published("runs", *STUDIES), published("verdicts", *STUDIES)
    for run in runs.to_dict("records"):
        own = heads[heads["run"] == run["run"]]
        counts = (has(own["role"], role).sum() for role in ROLES)
        yield run["run"], *(number(run[name], 1) for name in SCORES), *counts, (own["relies"] == "yes").sum()


def gains() -> Rows:
    yield "the ten seeds' mean, less", *SCORES.values()
    lead, opening = published("lead", "seeds").set_index("metric"), published("opening").set_index("metric")
    for name, table in (("the first three sentences", lead), (f"the first {opening['words'].max()} words", opening)):
        yield name, *(interval(table.loc[metric].to_dict(), "difference", 1) for metric in SCORES)


def seed_roles() -> Rows:
    yield "role", "seeds with it", "in the encoder", "in cross-attention", "heads", "relied on", "cannot be told"
    heads = published("verdicts", "seeds")
    groups = {label: heads[has(heads["role"], role)] for role, label in ROLES.items()}
    for label, own in (groups | {"none": heads[heads["role"] == ""]}).items():
        holders = (
            each["run"].nunique() for each in (own, own.query("kind == 'encoder'"), own.query("kind == 'cross'"))
        )
        yield label, *holders, len(own), *((own["relies"] == verdict).sum() for verdict in ("yes", "undecided"))


def seed_use() -> Rows:
    yield "heads for", "by attention", "of those, by use too", "by use alone"
    heads = published("seeds_ranking").query("run.str.startswith('copy')")
    for role in ("pos:", "entity:"):
        attended, used = has(heads["role"], role), has(heads["role_by_use"], role)
        yield ROLES[role], attended.sum(), (attended & used).sum(), (used & ~attended).sum()


def edits() -> Rows:
    yield (
        "edited head",
        "heads",
        "attacks that kept the summary",
        "their `jsd`",
        "mentions of persons gained",
        "by the controls",
    )
    attacks = published("attacks", "seeds").query("adversary == 'optimised'")
    steered = published("steering_effects", "seeds").query("to == 'PER'")
    for label, is_copying in (("the copy head", True), ("others", False)):
        attacked, moved = (each[has(each["role"], "copying") == is_copying] for each in (attacks, steered))
        kept = attacked["survived"] * attacked["articles"]
        yield (
            label,
            f"{len(attacked)} attacked, {len(moved)} steered",
            f"{kept.sum():.0f} of {attacked['articles'].sum()}",
            span(attacked["jsd_unchanged"], 2),
            *(span(moved[name], 1) for name in ("delta_to", "delta_to_control")),
        )


TABLES: Sequence[Callable[[], Rows]] = (roles, use, reliance, seeds, gains, seed_roles, seed_use, edits, measures)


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
    for folder in sys.argv[1:]:
        publish(Path(folder))
    PAGE.write_text(with_tables(PAGE.read_text()))
