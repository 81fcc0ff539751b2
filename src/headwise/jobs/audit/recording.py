"""An audit's passes over its articles: attention is recorded, reduced to scores, and let go."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from headwise.config import Analysis
from headwise.corpus.records import Record
from headwise.heads.recorded import ArticleAttention, WordRecorder
from headwise.jobs.audit.row_sample import choose_sample, sampled_words
from headwise.jobs.sharing import Arrays, SharedWork, chunked
from headwise.metrics.layout import Layout
from headwise.metrics.position_check import own_word_shares, position_table
from headwise.metrics.score_table import ScoreTable
from headwise.models.probes import Probed, listen
from headwise.models.summarizer import Summarizer
from headwise.models.summary import Summary
from headwise.tagging.tagset import Tags
from headwise.text.sentences import lead
from headwise.text.words import Text

ARTICLES_PER_CHUNK = 16
PLAIN, NORM = "attention", "norm"  # the two views of a head


@dataclass(frozen=True)
class AuditedArticle:
    """An article as the model read it, with its tags and its summary."""

    record: Record
    text: Text
    tags: Tags
    summary: str
    written: Summary | None = None  # if the model wrote it

    @property
    def forced(self) -> Summary:
        return self.written or Summary(self.summary)


@dataclass(frozen=True)
class Recorded:
    scores: dict[str, pd.DataFrame]  # by view
    positions: pd.DataFrame
    summary_words: int  # that the model read


def _views(analysis: Analysis) -> tuple[str, ...]:
    return (PLAIN, NORM) if analysis.norm_weighted else (PLAIN,)


def views_of(probed: Probed) -> dict[str, ArticleAttention]:
    return {PLAIN: probed.reading} | ({NORM: probed.norm_weighted} if probed.norm_weighted else {})


def record_scores(
    summarizer: Summarizer,
    items: Mapping[str, AuditedArticle],
    layouts: Mapping[str, Layout],
    analysis: Analysis,
    work: SharedWork,
) -> Recorded:
    tables = {view: ScoreTable(summarizer.kinds, layouts, analysis.partners) for view in _views(analysis)}
    rows = tables[PLAIN].rows

    def score(names: Sequence[str]) -> Arrays:
        words, shares = [], []
        for name in names:
            with ExitStack() as scoring:
                listeners = [scoring.enter_context(table.scoring(name)) for table in tables.values()]
                texts, inputs, states = listen(summarizer, items[name].text, items[name].forced, *listeners)
            words.append(len(texts.summary))
            shares.append(np.zeros((0, 2)) if inputs is None else own_word_shares(inputs, states))
        values = {view: table.values[:, [rows[name] for name in names]] for view, table in tables.items()}
        return {**values, "words": np.array(words), "shares": np.stack(shares)}

    ordered = sorted(items)  # so that the articles' order changes no interval
    chunks, shares, words = chunked(ordered, ARTICLES_PER_CHUNK), [], 0
    for names, done in zip(chunks, work.map("scoring heads", chunks, score), strict=True):
        for view, table in tables.items():
            table.values[:, [rows[name] for name in names]] = done[view]
        shares.append(done["shares"])
        words += int(done["words"].sum())
    positions = position_table(np.concatenate(shares), analysis.resamples)
    return Recorded({view: table.frame() for view, table in tables.items()}, positions, words)


def record_rows(summarizer: Summarizer, items: Mapping[str, AuditedArticle], analysis: Analysis) -> dict[str, Arrays]:
    """By view, the arrays of rows.npz. The reference is forced, or without one the lead, so that models line up."""
    names = choose_sample(list(items), analysis.match_articles) if summarizer.kinds else []
    found: dict[str, dict[str, np.ndarray]] = {view: {} for view in (PLAIN, NORM)}
    for name in names:
        item, row = items[name], list(items).index(name)
        forced = lead(item.text.text) if item.record.summary is None else item.record.summary
        recorders = [WordRecorder(partial(sampled_words, name)) for _ in _views(analysis)]
        texts, *_ = listen(summarizer, item.text, forced, *recorders)
        for view, recorder in zip(_views(analysis), recorders, strict=True):
            for kind, rows in recorder.attention(summarizer.kinds, texts).attention.items():
                found[view][f"{row}.{kind}.weights"] = rows.weights.astype(np.float16)
                found[view][f"{row}.{kind}.words"] = rows.row_words
    return dict(found)
