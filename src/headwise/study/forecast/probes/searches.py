"""What it costs a model to write summaries, alone and in batches.

A model that is not yet trained stops at once or never. So it is made to write as many tokens as the references have,
within its limits on length: that is what it will learn to do.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from headwise.config import Decoding
from headwise.models.hub.base import HubModel
from headwise.models.hub.summarizer import HubSummarizer
from headwise.models.summarizer import Summarizer
from headwise.models.summary import Summary
from headwise.models.word.vocabulary import summary_tokens
from headwise.study.forecast.cost import Cost, timed
from headwise.text.words import Text

SECONDS = 4  # for the batch
FEWEST_TOGETHER = 3
ENCODING_SHARE = 0.7  # of a forced pass: reading the article, which does not grow with the summary


@dataclass(frozen=True)
class SearchCosts:
    alone: Cost  # one article's search
    first: Cost  # a batch's, were its longest summary the only one
    further: Cost  # what each further article adds to that
    tokens: float  # of an average summary

    def of(self, articles: int, batch_size: int) -> Cost:
        batches = -(-articles // batch_size)
        return self.first * batches + self.further * (articles - batches)


def time_searches(
    summarizer: Summarizer,
    texts: Sequence[Text],
    references: Sequence[str],
    decoding: Decoding,
    *,
    trained: bool,
    batch_size: int,
    forced_pass: Cost,
) -> SearchCosts:
    shortest, longest = length_limits(summarizer, decoding)
    expected = np.clip([_tokens(summarizer, Summary(text)) for text in references], shortest, longest)
    if not trained:
        length = max(min(2, longest), round(expected.mean()))
        decoding = decoding.model_copy(update={"min_length": length, "max_length": length})
    (summary,), alone = timed(summarizer.search, texts[:1], decoding)
    count = min(len(texts), alone.fitting(SECONDS * 2, FEWEST_TOGETHER, max(batch_size, 2)))
    written, together = timed(summarizer.search, texts[-count:], decoding)
    lengths = [_tokens(summarizer, each) for each in (summary, *written)] if trained else [length] * (count + 1)
    encoding = (forced_pass * ENCODING_SHARE).at_most(alone)

    def alone_at(tokens: float) -> Cost:
        return encoding + (alone - encoding) * (tokens / lengths[0])

    def longest_of(articles: int) -> float:
        return float(np.quantile(expected, articles / (articles + 1)))

    # A batch lasts as long as its longest summary, and the more summaries it has, the longer that is.
    span = max(lengths[1:])
    grown = min(longest, span * longest_of(batch_size) / longest_of(count)) if trained else longest_of(batch_size)
    further = ((together - alone_at(span)) / max(1, count - 1)).at_most(alone_at(span))
    if isinstance(summarizer, HubSummarizer):  # `generate` keeps finished summaries in the batch
        further += (further - encoding) * max(0.0, grown / span - 1)
    return SearchCosts(alone_at(fmean(lengths)), alone_at(grown), further, fmean(lengths))


def length_limits(summarizer: Summarizer, decoding: Decoding) -> tuple[int, int]:
    settings = summarizer.decoding_settings(decoding)
    shortest = settings.get("min_new_tokens") or settings.get("min_length") or 1
    return shortest, settings.get("max_new_tokens") or settings["max_length"]


def _tokens(summarizer: Summarizer, summary: Summary) -> int:
    if isinstance(summarizer, HubModel):
        return max(1, len(summary.ids or summarizer.splitter.summary(summary.text).ids))
    return max(1, len(summary_tokens(summary.text)))
