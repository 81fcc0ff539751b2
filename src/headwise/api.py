"""The Python functions: `headwise.load`, `headwise.audit` and `headwise.score_heads`."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from headwise.config import Analysis, Decoding, validated
from headwise.config.limits import MAX_NUMBER
from headwise.console import say
from headwise.corpus.options import ReadOptions
from headwise.corpus.selection import Corpus, load_corpus
from headwise.corpus.summaries import given_summaries
from headwise.errors import HeadwiseError
from headwise.jobs.audit.folder import AUDITS, Audit
from headwise.jobs.audit.run import AuditSettings, run_audit
from headwise.jobs.audit.score_heads import score_heads
from headwise.models.loading import load_model, read_config
from headwise.models.summarizer import Summarizer
from headwise.results.staging import claimed
from headwise.tagging.taggers import Taggers

__all__ = ["HeadwiseError", "audit", "load", "score_heads"]


def load(model: str | Path) -> Summarizer:
    """A summarizer from a hub name or a checkpoint folder."""
    return load_model(model)


def audit(
    model: str | Path | Summarizer,
    corpus: Corpus,
    out: str | Path | None = None,
    *,
    limit: int | None = None,
    split: str | None = None,
    beams: int | None = None,
    batch_size: int = 16,
    taggers: str = "auto",
    pos_tagger: str | None = None,
    ner_tagger: str | None = None,
    summaries: str | Path | Sequence[str] | Mapping[str, str] | None = None,
    max_words: int | None = None,
    decoding: Mapping[str, Any] | None = None,
    analysis: Mapping[str, Any] | None = None,
    norm_weighted: bool = False,
    reading: ReadOptions | Mapping[str, Any] | None = None,
    summaries_column: str | None = None,
    summaries_id_column: str | None = None,
) -> Audit:
    """Audit a model's heads on a corpus, as `headwise audit` does.

    corpus: whatever the command reads, or articles, or rows with an `article` (a DataFrame, a data set, a list).
    out: the audit's folder. By default a new temporary one.
    summaries: a file, a list, a mapping from id, or "references", to audit without decoding.
    decoding, analysis: keys of those sections of params.yaml.
    norm_weighted: also audit attention weighted by the size of each value, into norm/.
    reading: the command's reading options, such as {"article_column": "body"}.
    summaries_column, summaries_id_column: the columns of a file of summaries. An id column of "none" pairs by order.
    """
    from headwise.study.validation import check_scores

    search = validated(Decoding, {"beams": beams, **(decoding or {})}, "The audit")
    weighting = {"norm_weighted": True} if norm_weighted else {}
    thresholds = validated(Analysis, {"batch_size": batch_size, **weighting, **(analysis or {})}, "The audit")
    if any(number is not None and number < 1 for number in (limit, max_words)):
        raise HeadwiseError(f"limit and max_words must be at least 1; found {limit} and {max_words}.")
    if max_words is not None and max_words > MAX_NUMBER:
        raise HeadwiseError(f"max_words must be at most {MAX_NUMBER:,.0f}.")
    if summaries is not None and search != Decoding():
        raise HeadwiseError(
            "Summaries are given, so nothing is decoded. Leave out the beams and other decoding settings."
        )
    if not isinstance(model, Summarizer):
        read_config(model)
    folder = Path(out or tempfile.mkdtemp(prefix="headwise-"))
    with claimed(folder, AUDITS, inputs=(model, corpus, summaries)):
        records, origin = load_corpus(corpus, split, limit, reading)
        # After a skipped row, spare lines may be that row's, and would shift every later summary.
        limited = limit is not None and not origin["skipped"]
        columns = ReadOptions(summary_column=summaries_column, id_column=summaries_id_column)
        given = given_summaries(summaries, records, limited, columns)

        pair = Taggers.choose(taggers, pos_tagger, ner_tagger)
        if pair.generated_text:
            say("Warning: a tagger was trained on the demo's generated text, and tags real text badly.")
        summarizer = model if isinstance(model, Summarizer) else load_model(model)
        settings = AuditSettings(max_words=max_words or summarizer.max_words, decoding=search, analysis=thresholds)
        return run_audit(
            summarizer, records, pair, folder, settings, check=check_scores, corpus=origin, summaries=given
        )
