"""Summaries for many articles, decoded in batches of similar length."""

from collections.abc import Sequence

from headwise.config import Decoding
from headwise.console import progress
from headwise.corpus.words import Text
from headwise.models.summarizer import Summarizer


def summarize_all(summarizer: Summarizer, articles: Sequence[Text], decoding: Decoding, batch_size: int) -> list[str]:
    order = sorted(range(len(articles)), key=lambda index: -summarizer.pieces_per_word(articles[index]).sum())
    summaries: dict[int, str] = {}
    with progress("summarizing", len(articles)) as advance:
        for start in range(0, len(order), batch_size):
            batch = order[start : start + batch_size]
            summaries.update(zip(batch, summarizer.summarize([articles[i] for i in batch], decoding), strict=True))
            advance(len(batch))
    return [summaries[index] for index in range(len(articles))]
