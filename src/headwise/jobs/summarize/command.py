"""The `summarize` command."""

import json
from typing import TYPE_CHECKING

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
    Split,
    loads_model,
    reads_corpus,
)

if TYPE_CHECKING:
    from headwise.config import Loading


@reads_corpus
@loads_model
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
    loading: "Loading | None" = None,
) -> None:
    """Write summaries to standard output, as JSON Lines."""
    from headwise.config import Decoding, validated
    from headwise.corpus.selection import load_corpus
    from headwise.jobs.prompt_columns import for_prompt
    from headwise.jobs.summarize.run import summarize_all
    from headwise.models.loading import load_model, stored_loading
    from headwise.text.words import list_words

    decoding = validated(Decoding, {"beams": beams, "min_length": min_length, "max_length": max_length}, "The command")
    records, _ = load_corpus(corpus, split, limit, for_prompt(reading, stored_loading(model, loading).prompt))
    summarizer = load_model(model, loading)
    max_words = max_words or summarizer.max_words
    texts = [summarizer.readable(item.text(max_words)) for item in records]
    if cut := sum(len(text) < len(list_words(item.article)) for text, item in zip(texts, records, strict=True)):
        say(f"{cut} of {len(records)} articles are cut, at {max_words} words or at the model's limit.")
    summaries = summarize_all(summarizer, texts, decoding, batch_size)
    for record, summary in zip(records, summaries, strict=True):
        print(json.dumps({"id": record.id, "summary": summary}))
