"""A trained model's ROUGE beside the lead's, and its audit with the tags that the kit brought."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from gpu_kit.plan import Plan
from headwise.config import Decoding
from headwise.corpus.records import Record
from headwise.errors import HeadwiseError
from headwise.heads.head import Head
from headwise.jobs.audit.folder import Audit
from headwise.jobs.audit.run import AuditSettings, run_audit
from headwise.jobs.summarize.run import summarize_all
from headwise.metrics.rouge import ROUGE, score_articles
from headwise.models.summarizer import Summarizer
from headwise.statistics.over_articles import mean_interval
from headwise.tagging.taggers import Taggers
from headwise.tagging.tagset import Tags
from headwise.text.sentences import lead
from headwise.text.words import Text, split_words

Rows = Sequence[Mapping[str, Any]]
FIGURES = ("rouge1", "rouge2", "rougeLsum")
SEARCH_BATCH = 125  # articles. A step of the search costs a GPU's host the same for one as for these.
TOLERANCE = 1e-3


def summarize(summarizer: Summarizer, rows: Rows, plan: Plan, decoding: Decoding) -> list[str]:
    texts = [split_words(row["article"], plan.max_words) for row in rows]
    return summarize_all(summarizer, texts, decoding, SEARCH_BATCH)


def choose_search(summarizer: Summarizer, validation: Rows, plan: Plan) -> tuple[Decoding, pd.DataFrame]:
    """The search with the highest mean of the three figures, and the figures of each."""
    changes = [{}, *(each.model_dump(exclude_none=True) for each in plan.recipe.searches)]
    searches = [plan.decoding.model_copy(update=change) for change in changes]
    scores = np.array([_rouge(summarize(summarizer, validation, plan, each), validation).mean(0) for each in searches])
    table = pd.DataFrame([each.model_dump() for each in searches]).join(pd.DataFrame(scores, columns=list(FIGURES)))
    best = int(scores.mean(1).argmax())
    return searches[best], table.assign(articles=len(validation), chosen=table.index == best)


def rouge_table(summaries: Mapping[str, Sequence[str]], test: Rows, resamples: int) -> pd.DataFrame:
    """For each search and figure, the model's, the lead's, and their difference with a paired 95% interval."""
    leads, tables = _rouge([lead(row["article"]) for row in test], test), []
    for search, written in summaries.items():
        scores = _rouge(written, test)
        low, high = mean_interval(scores - leads, resamples)
        columns = {"search": search, "figure": FIGURES, "articles": len(test), "model": scores.mean(0)}
        columns |= {"lead": leads.mean(0), "over_lead": (scores - leads).mean(0)}
        tables.append(pd.DataFrame(columns | {"over_lead_low": low, "over_lead_high": high}))
    return pd.concat(tables)


def _rouge(summaries: Sequence[str], rows: Rows) -> np.ndarray:
    return score_articles(summaries, [row["summary"] for row in rows])[:, [ROUGE.index(name) for name in FIGURES]]


def audit(summarizer: Summarizer, test: Rows, summaries: Sequence[str], plan: Plan, out: Path) -> Audit:
    return run_audit(
        summarizer,
        [Record(row["id"], row["article"], row["summary"]) for row in test],
        cast(Taggers, _TaggersAtHome(plan.taggers)),
        out,
        AuditSettings(max_words=plan.max_words, analysis=plan.analysis),
        check=check_scores,
        corpus={"source": "the kit", "split": "test", "generated": plan.generated, "skipped": 0, "notes": []},
        tags=[Tags(row["pos"], row["ner"]) for row in test],
        summaries=summaries,
    )


class _TaggersAtHome:
    """They tagged the articles. The summaries go without tags, which only the report's prose and one figure use."""

    def __init__(self, described: dict[str, str]) -> None:
        self.describe = described.copy

    def tag(self, texts: Sequence[Text], what: str) -> list[Tags]:
        return []


def check_scores(scores: pd.DataFrame, ids: Sequence[str], heads: Sequence[Head]) -> None:
    """What a fault on the device would break first. A study's whole check needs Great Expectations."""
    if len(scores) != len(ids) * len(heads):
        raise HeadwiseError(f"There are {len(scores)} rows of scores for {len(ids)} articles and {len(heads)} heads.")
    if wrong := int((~np.isclose(scores["total_mass"], 1, atol=TOLERANCE) & (scores["rows"] > 0)).sum()):
        raise HeadwiseError(f"In {wrong} rows of scores, the attention does not sum to 1.")
