"""The commands that need no study: audit and summarize."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from headwise.cli.rouge import rouge
from headwise.console import say
from headwise.corpus.options import ReadOptions
from headwise.jobs.options import (
    BatchSize,
    Beams,
    Corpus,
    Limit,
    MaxLength,
    MaxWords,
    MinLength,
    Model,
    Out,
    Split,
    Tagger,
    TaggerPair,
    reads_corpus,
)

__all__ = ["audit", "rouge", "summarize"]


@reads_corpus
def audit(
    model: Model,
    corpus: Corpus,
    out: Out,
    limit: Limit = None,
    split: Split = None,
    beams: Beams = None,
    batch_size: BatchSize = 16,
    taggers: TaggerPair = "auto",
    pos_tagger: Tagger = None,
    ner_tagger: Tagger = None,
    summaries: Annotated[Path | None, Option(help="A file of summaries, or `references`: decode nothing.")] = None,
    max_words: MaxWords = None,
    min_length: MinLength = None,
    max_length: MaxLength = None,
    norm_weighted: Annotated[
        bool,
        Option("--norm-weighted", help="Also audit attention weighted by the size of each value, into norm/."),
    ] = False,
    reading: ReadOptions | None = None,
    summaries_column: Annotated[str | None, Option(help="The column of --summaries that holds them.")] = None,
    summaries_id_column: Annotated[
        str | None, Option(help="The column of --summaries that holds the articles' ids, or `none` to pair by order.")
    ] = None,
) -> None:
    """Audit a model's attention heads on a corpus."""
    from headwise import api
    from headwise.jobs.audit.findings import caveats, findings

    result = api.audit(
        model,
        corpus,
        out,
        limit=limit,
        split=split,
        beams=beams,
        batch_size=batch_size,
        taggers=taggers,
        pos_tagger=pos_tagger,
        ner_tagger=ner_tagger,
        summaries=summaries,
        max_words=max_words,
        decoding={"min_length": min_length, "max_length": max_length},
        norm_weighted=norm_weighted,
        reading=reading,
        summaries_column=summaries_column,
        summaries_id_column=summaries_id_column,
    )
    print(*(finding["claim"] for finding in findings(result)), *caveats(result), f"Report: {result.report}", sep="\n")


@reads_corpus
def summarize(
    model: Model,
    corpus: Corpus,
    limit: Limit = None,
    split: Split = None,
    beams: Beams = None,
    batch_size: BatchSize = 16,
    max_words: MaxWords = None,
    min_length: MinLength = None,
    max_length: MaxLength = None,
    reading: ReadOptions | None = None,
) -> None:
    """Write summaries to standard output, as JSON Lines."""
    from headwise.config import Decoding, validated
    from headwise.corpus.selection import load_corpus
    from headwise.jobs.summarize.run import summarize_all
    from headwise.models.loading import load_model
    from headwise.text.words import list_words

    decoding = validated(Decoding, {"beams": beams, "min_length": min_length, "max_length": max_length}, "The command")
    records, _ = load_corpus(corpus, split, limit, reading)
    summarizer = load_model(model)
    max_words = max_words or summarizer.max_words
    texts = [summarizer.readable(item.text(max_words)) for item in records]
    if cut := sum(len(text) < len(list_words(item.article)) for text, item in zip(texts, records, strict=True)):
        say(f"{cut} of {len(records)} articles are cut, at {max_words} words or at the model's limit.")
    summaries = summarize_all(summarizer, texts, decoding, batch_size)
    for record, summary in zip(records, summaries, strict=True):
        print(json.dumps({"id": record.id, "summary": summary}))
