"""The audit: summarize, record attention, score every head, and write the folder."""

import platform
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from headwise import __version__
from headwise.analysis.examples import choose_examples
from headwise.analysis.heads import head_table, word_shares
from headwise.analysis.layout import Layout
from headwise.analysis.rouge import ROUGE, score_articles, summarize_scores
from headwise.analysis.scores import ScoreTable
from headwise.attention.heads import Head
from headwise.config import Analysis, Decoding
from headwise.console import progress
from headwise.corpus.records import Record
from headwise.corpus.sentences import lead
from headwise.corpus.words import Text, list_words, split_words
from headwise.files import staged_folder, write_json, write_json_lines
from headwise.models.summarizer import Summarizer
from headwise.report.audit_page import write_audit_report
from headwise.report.folder import AUDIT_FORMAT, Audit, check_audit_target
from headwise.report.packing import pack_article
from headwise.tagging.taggers import Taggers
from headwise.tagging.tagset import Tags
from headwise.workflows.summarize import summarize_all

# Given the scores, the articles' ids and the model's heads, raises if the scores are not sound.
Check = Callable[[pd.DataFrame, Sequence[str], Sequence[Head]], None]


@dataclass(frozen=True, kw_only=True)
class AuditSettings:
    max_words: int = 400
    decoding: Decoding = field(default_factory=Decoding)
    analysis: Analysis = field(default_factory=Analysis)


@dataclass(frozen=True)
class _Item:
    """An article as the model read it, with its tags and its summary."""

    record: Record
    text: Text
    tags: Tags
    summary: str


def run_audit(
    summarizer: Summarizer,
    records: Sequence[Record],
    taggers: Taggers,
    out: Path,
    settings: AuditSettings,
    *,
    check: Check,
    corpus: Mapping[str, Any],
    tags: Sequence[Tags] | None = None,
    summaries: Sequence[str] | None = None,
) -> Audit:
    """`tags` cover each article's first `max_words` words. With `summaries`, nothing is decoded."""
    check_audit_target(out)
    analysis = settings.analysis
    decoding = summarizer.decoding_settings(settings.decoding) if summaries is None else None
    cut = [record.text(settings.max_words) for record in records]
    texts = [summarizer.readable(text) for text in cut]
    tags = taggers.tag(cut) if tags is None else tags
    if summaries is None:
        summaries = summarize_all(summarizer, texts, settings.decoding, analysis.batch_size)
    items = {
        record.id: _Item(record, text, found.first(len(text)), summary)
        for record, text, found, summary in zip(records, texts, tags, summaries, strict=True)
    }
    layouts = {
        name: Layout.of(item.tags.pos, item.tags.ner, summarizer.pieces_per_word(item.text))
        for name, item in items.items()
    }
    scores, summary_words_read = _score(summarizer, items, layouts, analysis.partners)
    check(scores, list(items), summarizer.heads())
    heads = head_table(scores, list(layouts.values()), analysis, summarizer.copy_head)
    summary_texts = [split_words(summary) for summary in summaries]
    summary_tags = taggers.tag(summary_texts, "summaries")
    rouge = _rouge(records, summaries)

    run = {
        "format": AUDIT_FORMAT,
        "model": {"name": summarizer.name, **summarizer.facts},
        "kinds": [asdict(kind) for kind in summarizer.kinds],
        "corpus": dict(corpus),
        "articles": len(items),
        "taggers": taggers.describe(),
        "settings": {"max_words": settings.max_words, "decoding": decoding, "analysis": analysis.model_dump()},
        **{
            name: None if table is None else summarize_scores(table, analysis.resamples)
            for name, table in rouge.items()
        },
        "article_shares": word_shares(layouts.values()),
        "summary_shares": word_shares(Layout.of(found.pos, found.ner) for found in summary_tags),
        "counts": {
            **_cuts("max_words", [len(list_words(record.article)) for record in records], list(map(len, cut))),
            **_cuts("model_limit", list(map(len, cut)), list(map(len, texts))),
            "summary_words_past_model_limit": sum(map(len, summary_texts)) - summary_words_read,
            "empty_summaries": sum(not text for text in summary_texts),
            "articles_without_entities": sum(set(item.tags.ner) == {"O"} for item in items.values()),
        },
        "versions": {"headwise": __version__, "python": platform.python_version()}
        | {name: version(name) for name in ("torch", "transformers", "rouge-score")},
    }
    with staged_folder(out) as folder:
        write_json(folder / "run.json", run)
        write_json_lines(folder / "articles.jsonl", _article_rows(items, rouge))
        write_json(folder / "viewer.json", _viewer(summarizer, items, scores, heads))
        scores.to_parquet(folder / "scores.parquet", index=False, row_group_size=20_000)
        heads.to_csv(folder / "heads.csv", index=False)
        write_audit_report(Audit(folder, scores))
    return Audit(out, scores)


def _score(
    summarizer: Summarizer, items: Mapping[str, _Item], layouts: Mapping[str, Layout], partners: int
) -> tuple[pd.DataFrame, int]:
    """The scores, and the number of summary words that the model read."""
    table, summary_words = ScoreTable(summarizer.kinds, layouts, partners), 0
    readings = summarizer.attend([item.text for item in items.values()], [item.summary for item in items.values()])
    with progress("scoring heads", len(items)) as advance:
        for name, reading in zip(items, readings, strict=True):
            table.add_reading(name, reading)
            summary_words += len(reading.summary)
            advance(1)
    return table.frame(), summary_words


def _rouge(records: Sequence[Record], summaries: Sequence[str]) -> dict[str, np.ndarray | None]:
    references = [record.summary for record in records if record.summary is not None]
    if not references:
        return {"rouge": None, "lead_rouge": None}
    leads = [lead(record.article) for record in records]
    return {"rouge": score_articles(summaries, references), "lead_rouge": score_articles(leads, references)}


def _cuts(limit: str, before: Sequence[int], after: Sequence[int]) -> dict[str, int]:
    lost = np.subtract(before, after)
    return {f"articles_cut_at_{limit}": int((lost > 0).sum()), f"words_past_{limit}": int(lost.sum())}


def _article_rows(items: Mapping[str, _Item], rouge: Mapping[str, np.ndarray | None]) -> Iterator[dict[str, Any]]:
    for index, (name, item) in enumerate(items.items()):
        yield {
            "id": name,
            "text": item.text.text,
            "offsets": item.text.offsets,
            "pos": item.tags.pos,
            "ner": item.tags.ner,
            "summary": item.summary,
            "reference": item.record.summary,
            **{
                key: None if table is None else dict(zip(ROUGE, table[index].round(4).tolist(), strict=True))
                for key, table in rouge.items()
            },
        }


def _viewer(
    summarizer: Summarizer, items: Mapping[str, _Item], scores: pd.DataFrame, heads: pd.DataFrame
) -> dict[str, Any]:
    """Only now is it known which articles to show, so the model reads those few again."""
    shown, examples = choose_examples(scores, heads)
    readings = summarizer.attend([items[name].text for name in shown], [items[name].summary for name in shown])
    articles = [
        pack_article(name, reading, items[name].tags, summarizer.kinds)
        for name, reading in zip(shown, readings, strict=True)
    ]
    return {"examples": examples, "articles": articles}
