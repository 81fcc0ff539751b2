"""Summaries for many articles, decoded in batches of similar length."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

from headwise.config import Decoding
from headwise.console import progress
from headwise.jobs.sharing import SharedWork, chunked
from headwise.models.summarizer import Summarizer
from headwise.models.summary import Summary
from headwise.text.words import Text


def search_all(
    summarizer: Summarizer,
    articles: Sequence[Text],
    decoding: Decoding,
    batch_size: int,
    work: SharedWork | None = None,
) -> list[Summary]:
    order = sorted(range(len(articles)), key=lambda index: -summarizer.pieces_per_word(articles[index]).sum())
    batches, found = chunked(order, batch_size), []

    def decode(batch: Sequence[int]) -> list[Any]:
        return list(map(astuple, summarizer.search([articles[index] for index in batch], decoding)))

    if work is None:
        with progress("summarizing", len(articles)) as advance:
            for batch in batches:
                found += decode(batch)
                advance(len(batch))
    else:
        found = work.gather("summarizing", batches, decode)
    return [
        Summary(text, ids and tuple(ids), vocabulary)
        for _, (text, ids, vocabulary) in sorted(zip(order, found, strict=True))
    ]


def summarize_all(
    summarizer: Summarizer,
    articles: Sequence[Text],
    decoding: Decoding,
    batch_size: int,
    work: SharedWork | None = None,
) -> list[str]:
    return [summary.text for summary in search_all(summarizer, articles, decoding, batch_size, work)]
