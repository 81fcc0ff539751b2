"""The word splitter. Every word is a slice of the text, so tags and attention can meet on offsets."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice

import regex

Span = tuple[int, int]
Columns = tuple[tuple[str, str], ...]  # each a name and its text

TITLES = "mr|mrs|ms|dr|prof|sen|rep|gov|gen|lt|col|sgt|capt|cpl|maj|adm|rev|st|mt|jr|sr|inc|corp|ltd|vs"
_CLITIC = r"(?:n['’]t|['’](?:s|d|m|re|ve|ll))(?![\p{L}\p{N}\p{M}])"
_LETTER = r"[\p{L}\p{N}]"
_INSIDE = r"[\p{L}\p{N}\p{M}]"
# No rule looks at case: a lower-cased model's output must split as the cased text does.
_WORD = regex.compile(
    rf"""
      (?:[a-z]\.){{2,}} | (?:{TITLES})\.                       # U.S., Dr.
    | \d+(?:[.,:]\d+)+{_INSIDE}*                                # 3.5, 1,200, 10:30
    | {_CLITIC}                                                 # n't, 's
    | {_LETTER}(?:(?!{_CLITIC})(?:{_INSIDE}|['’\u00ad\u200c\u200d](?=\p{{L}})))*   # O'Neil, up to any clitic
    | -{{2,}} | \.{{2,}}
    | (?![\s\p{{Cf}}\p{{Cc}}])\X                                # any other visible character; an emoji stays whole
    """,
    regex.VERBOSE | regex.IGNORECASE,
)
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_TOKEN = regex.compile(
    rf"[[{_UNSPACED}]&&\p{{L}}]\p{{M}}*|(?:[[\p{{L}}\p{{N}}]--[[{_UNSPACED}]&&\p{{L}}]]\p{{M}}*)+", regex.V1
)


@dataclass(frozen=True)
class Text:
    """A string and the character offsets of its words."""

    text: str
    offsets: tuple[Span, ...]
    query: str | None = None  # an article's second input, which only co-attention reads
    columns: Columns = ()  # the cells of its row that a prompt names

    @property
    def words(self) -> list[str]:
        """Made anew on each use: a corpus of texts would otherwise hold a string for every word."""
        return [self.text[start:end] for start, end in self.offsets]

    def __len__(self) -> int:
        return len(self.offsets)

    def first(self, count: int) -> "Text":
        """The text up to the end of its first `count` words."""
        offsets = self.offsets[:count]
        return Text(self.text[: offsets[-1][1]] if offsets else "", offsets, self.query, self.columns)


def split_words(text: str, max_words: int | None = None) -> Text:
    """Split into words, punctuation apart. With `max_words`, the text ends with its last kept word."""
    offsets = (
        (chunk.start() + start, chunk.start() + end)
        for chunk in re.finditer(r"\S+", text)
        for start, end in _split_chunk(chunk.group())[0]
    )
    whole = Text(text, tuple(islice(offsets, max_words)))
    return whole if max_words is None else whole.first(max_words)


def list_words(text: str, max_words: int | None = None) -> list[str]:
    """The words of `split_words` without their offsets, several times faster."""
    return list(islice(chain.from_iterable(_split_chunk(chunk)[1] for chunk in text.split()), max_words))


def unicode_tokens(text: str) -> list[str]:
    """Runs of letters and digits of any script, without case. In a script without spaces, each letter is a token."""
    if text.isascii():
        return re.findall("[a-z0-9]+", text.lower())
    return _TOKEN.findall(unicodedata.normalize("NFKC", text).casefold().replace("i\u0307", "i"))


def has_words(text: str) -> bool:
    return _WORD.search(text) is not None


@lru_cache(maxsize=1 << 16)
def _split_chunk(chunk: str) -> tuple[tuple[Span, ...], tuple[str, ...]]:
    """No word holds white space, so each run between spaces is split alone, and most runs recur."""
    spans = tuple(match.span() for match in _WORD.finditer(chunk))
    return spans, tuple(chunk[start:end] for start, end in spans)
