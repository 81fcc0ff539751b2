"""How long an article or a summary may be. Attention's memory grows with the square of its tokens."""

import math

from headwise.config.limits import MAX_LENGTH
from headwise.errors import HeadwiseError
from headwise.text.words import Text

MAX_TOKENS = {"article": 8192, "summary": MAX_LENGTH}
BASE_TOKENS, TOKENS_PER_WORD = 2048, 3  # so that a cut at `max_words` also bounds the memory
BYTES_PER_WORD = 16  # in place of TOKENS_PER_WORD, for a model that reads bytes
MAX_MASKED_TOKENS = 16_384  # for a model whose sliding window is a mask on every pair of tokens
MAX_EDITED_WEIGHTS = 1 << 29  # of one layer on an article past MAX_TOKENS. An edit makes several copies of them.
MAX_CHARACTERS = 1_000_000
MAX_WORD_CHARACTERS = 2000

_REMEDIES = {
    "article": "Lower --max-words (max_words), or mend or remove the article.",
    "summary": "Shorten or remove it, and check that the summaries come from the right column or file.",
}


def token_limit(words: int, what: str, context: int | None = None, per_word: int = TOKENS_PER_WORD) -> int:
    """A model that declares a `context` of more tokens may read articles that long."""
    most = max(MAX_TOKENS[what], context or 0) if what == "article" else MAX_TOKENS[what]
    return min(most, BASE_TOKENS + per_word * words)


def check_tokens(
    text: Text, tokens: int, what: str, context: int | None = None, per_word: int = TOKENS_PER_WORD
) -> None:
    """`what` is "article" or "summary"."""
    if tokens > (limit := token_limit(len(text), what, context, per_word)):
        by_words = limit == BASE_TOKENS + per_word * len(text)
        rule = f" ({BASE_TOKENS:,}, and {per_word} for each word)" if by_words else ""
        raise _refusal(text, what, f"has {tokens:,} tokens in {len(text):,} words. The limit is {limit:,} tokens{rule}")


def check_edited(heads: int, queries: int, keys: int) -> None:
    """An edited head's whole matrix is worked out, which an audit never needs."""
    if queries > MAX_TOKENS["article"] and heads * queries * keys > MAX_EDITED_WEIGHTS:
        most = max(MAX_TOKENS["article"], math.isqrt(MAX_EDITED_WEIGHTS // heads))
        raise HeadwiseError(
            f"With {heads} of a layer's heads edited, a text may have {most:,} tokens, and this one has {queries:,}. "
            "Lower --max-words (max_words)."
        )


def check_characters(text: Text, what: str) -> None:
    """Comes before any tokenizer or tagger sees the text."""
    for number, (start, end) in enumerate(text.offsets, 1):
        if end - start > MAX_WORD_CHARACTERS:
            problem = f"has {end - start:,} characters in word {number:,}. The limit for a word is"
            raise _refusal(text, what, f"{problem} {MAX_WORD_CHARACTERS:,}")
    if len(text.text) > MAX_CHARACTERS:
        raise _refusal(text, what, f"has {len(text.text):,} characters. The limit is {MAX_CHARACTERS:,}")


def opening(text: str) -> str:
    """A text's first words, in quotes, by which a user can find it."""
    return repr(" ".join(text.lstrip()[:60].split()) + "…")


def _refusal(text: Text, what: str, problem: str) -> HeadwiseError:
    return HeadwiseError(f"The {what} that begins {opening(text.text)} {problem}. {_REMEDIES[what]}")
