"""Turns the runs of findings_runs.sh into the files of docs/results/findings. None holds any text of an article."""

import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import headwise
from headwise.jobs.audit.report import Audit
from headwise.jobs.audit.report_paper import table_caption, table_columns
from headwise.jobs.compare.report import Comparison
from headwise.jobs.intervene.report import InterventionResults
from headwise.metrics.families.tags import overall_attention
from headwise.metrics.head_table import HEAD_KEY
from headwise.metrics.rouge import ROUGE, score_articles
from headwise.models.word.summarizer import CopySummarizer
from headwise.statistics.over_articles import t_interval
from headwise.study.report_tables import publish_tables
from headwise.tables import write_csv

RESULTS = Path(__file__).resolve().parents[1] / "docs/results/findings"
PRETRAINED = ("t5-small", "bart-large-cnn", "smollm2")
STUDIES = ("seeds", "no-drill")
PAPER_SIZE = "paper-size"  # This folder of the results holds the seeds of the paper's size.
FIGURES = {"copy-1": ("figure3-positions", "figure4-tags"), "copy-2": ("figure4-tags",)}
NAME_ARTICLES = 60


def publish(out: Path) -> None:
    if (out / "comparison").is_dir():
        audits = {name: Audit(out / name) for name in PRETRAINED}
        publish_tables(audits, {}, Comparison(out / "comparison"), RESULTS / "pretrained")
        write_csv(pd.concat(map(ranked_heads, audits, audits.values())).round(7), RESULTS / "ranking.csv")
    if (out / "seeds").is_dir():
        publish_studies(out)


def publish_studies(out: Path) -> None:
    ranked, names = [], []
    for study in STUDIES:
        folder = out / study / "out/cnn"
        audits = publish_study(folder, RESULTS / study)
        for run, audit in audits.items():
            shorter = Audit(out / "ranked" / run)
            ranked.append(ranked_heads(run, shorter).merge(shorter.heads[[*HEAD_KEY, "role"]]))
            names += [{"run": run} | row for row in names_or_unknown_words(folder / "models" / run, audit)]
            for figure in FIGURES.get(run, ()):
                shutil.copy(audit.folder / "figures" / f"{figure}.svg", RESULTS / f"{run}-{figure}.svg")
        if study == "seeds":
            publish_over_seeds(audits, RESULTS)
    write_csv(pd.concat(ranked).round(7), RESULTS / "seeds_ranking.csv")
    write_csv(pd.DataFrame(names).round(3), RESULTS / "names.csv")


def publish_paper_size(folder: Path) -> None:
    """Publish the study of gpu_kit/steps.sh, on the GPU host."""
    (out := RESULTS / PAPER_SIZE).mkdir(parents=True, exist_ok=True)
    publish_over_seeds(publish_study(folder, out / "seeds"), out)


def publish_over_seeds(audits: Mapping[str, Audit], out: Path) -> None:
    write_csv(pd.DataFrame(against_the_opening([*audits.values()])).round(3), out / "opening.csv")
    (out / "table1.md").write_text("\n".join(table_1(audits)))


def publish_study(folder: Path, out: Path) -> dict[str, Audit]:
    runs = list((comparison := Comparison(folder / "comparison")).run["runs"])
    audits = {run: Audit(folder / "audits" / run) for run in runs}
    intervened = {run: InterventionResults(folder / "interventions" / run) for run in runs}
    publish_tables(audits, intervened, comparison, out)
    return audits


def markdown(header: Sequence[Any], *body: Iterable[Any]) -> str:
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, *body)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:], ""]).replace("|  ", "| ")


def table_1(audits: Mapping[str, Audit]) -> Iterator[str]:
    yield "# The paper's Table 1, for each seed\n"
    for number, (run, audit) in enumerate(audits.items()):
        columns = table_columns(audit, "cross")
        del columns["Top words"], columns["Special"]
        if not number:
            yield f"The cross-attention heads, on {audit.run['articles']:,} articles. {table_caption(audit, columns)}\n"
        cells = ([f"**{cell.text}**" if cell.bold else cell.text for cell in column] for column in columns.values())
        yield f"## {run}\n\n{markdown(list(columns), *zip(*cells, strict=True))}"


def ranked_heads(run: str, audit: Audit) -> pd.DataFrame:
    """Give each head's verdict, beside its roles by use and the size of its favourite token's value."""
    assert audit.ranking is not None and audit.use_weighted is not None
    verdicts = audit.ranking.query("mode == 'zero'")[[*HEAD_KEY, "kl", "kl_low", "kl_high", "relies", "matters"]]
    used = audit.use_weighted.heads[[*HEAD_KEY, "role"]].rename(columns={"role": "role_by_use"})
    return audit.heads[[*HEAD_KEY, "top_piece_value_ratio"]].merge(verdicts).merge(used).assign(run=run)


def names_or_unknown_words(folder: Path, audit: Audit) -> Iterator[dict[str, Any]]:
    """Many names lie outside a small vocabulary, so a head for names may only follow the token for unknown words.

    Give each such head's lift, which is attention over share of the words, on the words that are just one of the two.
    """
    heads = audit.heads[audit.heads["role"].str.contains("entity:")][HEAD_KEY].to_dict("records")
    if not heads:
        return
    model, articles = headwise.load(folder), audit.articles[:NAME_ARTICLES]
    assert isinstance(model, CopySummarizer)
    attention, shares = np.zeros((len(heads), 2)), np.zeros(2)
    for labels, read in zip(articles["ner"], model.attend([*articles["text"]], [*articles["summary"]]), strict=True):
        is_name = np.array(labels) != "O"
        is_known = np.array([word.lower() in model.tokenizer.ids for word in read.article.words])
        groups = np.stack([is_name & is_known, ~is_name & ~is_known], 1)
        overall = {kind: overall_attention(rows.weights) for kind, rows in read.attention.items()}
        places = ((each["kind"], each["layer"] * audit.kinds[each["kind"]].heads + each["head"]) for each in heads)
        attention += np.stack([overall[kind][place] for kind, place in places]) @ groups
        shares += groups.mean(0)
    for head, (known, unknown) in zip(heads, attention / shares, strict=True):
        yield head | {"known_names_lift": known, "other_unknown_words_lift": unknown}


def against_the_opening(audits: list[Audit]) -> Iterator[dict[str, Any]]:
    """Three sentences are far longer than CNN's summaries. So score an opening as long as the seeds' own summaries."""
    length = round(np.mean([len(text.split()) for audit in audits for text in audit.articles["summary"]]))
    articles = audits[0].articles
    openings = [" ".join(text.split()[:length]) for text in articles["text"]]
    scores = score_articles(openings, [[reference] for reference in articles["reference"]])
    for metric, theirs in zip(ROUGE, scores.T, strict=True):
        gains = np.mean([audit.articles["rouge"].str[metric].to_numpy(float) for audit in audits], 0) - theirs
        low, high = t_interval(gains)
        row = {"metric": metric, "words": length, "opening": theirs.mean()}
        yield row | {"difference": gains.mean(), "difference_low": low, "difference_high": high}


if __name__ == "__main__":
    publish_paper_size(Path(sys.argv[1]))
