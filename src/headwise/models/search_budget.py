"""How much one search may hold in memory."""

from collections.abc import Sequence
from typing import TypeVar

from headwise.config.limits import MAX_SEARCH_TOKENS
from headwise.console import say
from headwise.errors import HeadwiseError

MAX_HYPOTHESES = 4096  # each has a score for every token of the vocabulary
MAX_HELD_TOKENS = 200_000  # of articles and hypotheses, whose keys and values are cached

T = TypeVar("T")


def check_search(beams: int, max_length: int) -> None:
    if beams * max_length > MAX_SEARCH_TOKENS:
        raise HeadwiseError(
            f"beams ({beams}) × max_length ({max_length}) passes the limit of {MAX_SEARCH_TOKENS:,} tokens. "
            "Lower --beams or --max-length."
        )


def fitting_batches(articles: Sequence[T], longest: int, beams: int, max_length: int) -> list[Sequence[T]]:
    """The articles in order, as many at a time as fit. `longest` is the most tokens that one of them has."""
    size = max(1, min(MAX_HYPOTHESES // beams, MAX_HELD_TOKENS // (longest + beams * max_length)))
    if size < len(articles):
        say(f"With {beams} beams and up to {max_length} tokens, batches are split to save memory.", once=True)
    return [articles[start : start + size] for start in range(0, len(articles), size)]
