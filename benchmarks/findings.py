"""Publish the runs of findings_runs.sh in docs/results/findings, and rewrite the tables of docs/findings.md.

    python benchmarks/findings.py OUT   # without OUT, only the page's tables are rewritten

Each table stands under a comment with its name, such as `<!-- rouge -->`. The text around them is written by hand.
"""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from headwise.heads.head import Head
from headwise.jobs.audit.report import Audit
from headwise.jobs.compare.report import Comparison
from headwise.jobs.intervene.report import InterventionResults
from headwise.metrics.head_table import HEAD_KEY
from headwise.study.report_tables import publish_tables
from headwise.tables import read_csv, write_csv

DOCS = Path(__file__).resolve().parents[1] / "docs"
RESULTS = DOCS / "results/findings"
PRETRAINED = ("t5-small", "bart-large-cnn", "smollm2")
Row = Mapping[Any, Any]
Rows = Iterator[Sequence[Any]]  # the header first


def publish(out: Path) -> None:
    if (out / "comparison").is_dir():
        audits = {name: Audit(out / name) for name in PRETRAINED}
        publish_tables(audits, {}, Comparison(out / "comparison"), RESULTS / "pretrained")
        write_csv(pd.concat(map(ranked_heads, audits, audits.values())).round(7), RESULTS / "ranking.csv")
    if (study := out / "study/out/seeds").is_dir():
        names = sorted(folder.name for folder in (study / "audits").glob("copy-*"))
        audits = {name: Audit(study / "audits" / name) for name in names}
        intervened = {name: InterventionResults(study / "interventions" / name) for name in names}
        publish_tables(audits, intervened, Comparison(study / "comparison"), RESULTS / "seeds")


def ranked_heads(run: str, audit: Audit) -> pd.DataFrame:
    """Give each head's verdict, beside its roles by use and the size of its favourite token's value."""
    assert audit.ranking is not None and audit.use_weighted is not None
    verdicts = audit.ranking.query("mode == 'zero'")[[*HEAD_KEY, "kl", "kl_low", "kl_high", "relies", "matters"]]
    used = audit.use_weighted.heads[[*HEAD_KEY, "role"]].rename(columns={"role": "role_by_use"})
    return audit.heads[[*HEAD_KEY, "top_piece_value_ratio"]].merge(verdicts).merge(used).assign(run=run)


def published(name: str) -> pd.DataFrame:
    files = (RESULTS / part / f"{name}.csv" for part in ("", "pretrained", "seeds"))
    table = pd.concat(read_csv(file) for file in files if file.is_file())
    return table.assign(role=table["role"].fillna("")) if "role" in table else table


def number(value: float, digits: int = 2) -> str:
    return "–" if pd.isna(value) else f"{value:z.{digits}f}".replace("-", "−")


def interval(row: Row, name: str, digits: int = 2) -> str:
    value, low, high = (number(row[name + end], digits) for end in ("", "_low", "_high"))
    return value if low == "–" else f"{value} ({low}{' to ' if '−' in low else '–'}{high})"


def rouge() -> Rows:
    yield "model", "articles", "ROUGE-1", "ROUGE-2", "ROUGE-1 over the first three sentences"
    for run in published("runs").dropna(subset="rouge1").to_dict("records"):
        yield (
            run["run"],
            run["articles"],
            *(interval(run, name, 1) for name in ("rouge1", "rouge2", "rouge1_over_lead")),
        )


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
    for run, heads in published("heads").groupby("run", sort=False):
        yield run, len(heads), *(heads["role"].str.contains(f"(?:^| ){role}").sum() for role in labels)


def measures() -> Rows:
    yield "attention", "model", "positional heads", "highest POS-KL", "by chance", "highest NEP", "by chance"
    papers = {"cross": ("at least 4 of 32", "0.42 and 0.24", "", "0.27 and 0.24", ""), "encoder": ("at least 9 of 32",)}
    for kind, paper in papers.items():
        yield kind, "the paper's", *paper, *[""] * (5 - len(paper))
        for row in published("kinds").query("kind == @kind").to_dict("records"):
            scores = ((interval(row, name), number(row[f"{name}_null"])) for name in ("top_pos_kl", "top_nep"))
            yield "", row["run"], f"{row['positional_heads']} of {row['heads']}", *(x for pair in scores for x in pair)


def reliance() -> Rows:
    yield "model", "relied on", "of those, with a role", "not relied on", "cannot be told", "needed most", "its `kl`"
    audited = published("heads")[["run", *HEAD_KEY, "role"]]
    for run, heads in published("ranking").merge(audited).groupby("run", sort=False):
        needed, top = heads.query("relies == 'yes'"), heads.nlargest(1, "kl").to_dict("records")[0]
        with_role = needed["role"].str.contains("(?:^| )(?!sink)[a-z]").sum()
        others = ((heads["relies"] == verdict).sum() for verdict in ("no", "undecided"))
        yield run, len(needed), with_role, *others, Head(*(top[key] for key in HEAD_KEY)), interval(top, "kl", 3)


def use() -> Rows:
    yield "model", "parts of speech", "names", "one token", "a sink on one token"
    audited = published("heads")[["run", *HEAD_KEY, "role"]]
    for run, heads in published("ranking").merge(audited).groupby("run", sort=False):
        cells = []
        for attended, used in (("pos:", "pos:"), ("entity:", "entity:"), ("piece:", "piece:"), ("sink:", "piece:")):
            holders = heads[heads["role"].str.contains(attended)]
            pairs = zip(holders["role"], holders["role_by_use"].fillna(""), strict=True)
            token = r"(\S+)" if used == "piece:" else "()"  # By use, it must be the same token.
            held = sum(used + re.findall(attended + token, own)[0] in other for own, other in pairs)
            cells.append(f"{held} of {len(holders)}" if len(holders) else "–")
        yield run, *cells


TABLES: Sequence[Callable[[], Rows]] = (roles, use, reliance, measures, rouge)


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
    for folder in sys.argv[1:]:
        publish(Path(folder))
    file = DOCS / "findings.md"
    file.write_text(with_tables(file.read_text()))
