"""Summaries for many articles, decoded in batches of similar length."""

from collections.abc import Sequence

from headwise.config import Decoding
from headwise.console import progress
from headwise.jobs.sharing import SharedWork, chunked
from headwise.models.summarizer import Summarizer
from headwise.text.words import Text


def summarize_all(
    summarizer: Summarizer,
    articles: Sequence[Text],
    decoding: Decoding,
    batch_size: int,
    work: SharedWork | None = None,
) -> list[str]:
    order = sorted(range(len(articles)), key=lambda index: -summarizer.pieces_per_word(articles[index]).sum())
    batches, found = chunked(order, batch_size), []

    def decode(batch: Sequence[int]) -> list[str]:
        return summarizer.summarize([articles[index] for index in batch], decoding)

    if work is None:
        with progress("summarizing", len(articles)) as advance:
            for batch in batches:
                found += decode(batch)
                advance(len(batch))
    else:
        found = work.gather("summarizing", batches, decode)
    return [summary for _, summary in sorted(zip(order, found, strict=True))]
