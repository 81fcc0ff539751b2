"""How long an article or a summary may be. Attention's memory grows with the square of its tokens."""

from headwise.config.limits import MAX_LENGTH
from headwise.errors import HeadwiseError
from headwise.text.words import Text

MAX_TOKENS = {"article": 8192, "summary": MAX_LENGTH}
BASE_TOKENS, TOKENS_PER_WORD = 2048, 3  # so that a cut at `max_words` also bounds the memory
MAX_CHARACTERS = 1_000_000
MAX_WORD_CHARACTERS = 2000

_REMEDIES = {
    "article": "Lower --max-words (max_words), or mend or remove the article.",
    "summary": "Shorten or remove it, and check that the summaries come from the right column or file.",
}


def token_limit(words: int, what: str, context: int | None = None) -> int:
    """A model that declares a `context` of more tokens may read articles that long."""
    most = max(MAX_TOKENS[what], context or 0) if what == "article" else MAX_TOKENS[what]
    return min(most, BASE_TOKENS + TOKENS_PER_WORD * words)


def check_tokens(text: Text, tokens: int, what: str, context: int | None = None) -> None:
    """`what` is "article" or "summary"."""
    if tokens > (limit := token_limit(len(text), what, context)):
        by_words = limit == BASE_TOKENS + TOKENS_PER_WORD * len(text)
        rule = f" ({BASE_TOKENS:,}, and {TOKENS_PER_WORD} for each word)" if by_words else ""
        raise _refusal(text, what, f"has {tokens:,} tokens in {len(text):,} words. The limit is {limit:,} tokens{rule}")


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
