"""Finding words and phrases in a text, whatever their letter case, spacing and kind of quotation marks."""

import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from headwise.text.words import list_words

Phrase = tuple[str, ...]
_PLAIN_SIGNS = str.maketrans("’‘“”‐‑", "''\"\"--", "\u00ad")


@lru_cache(maxsize=1 << 16)
def folded(word: str) -> str:
    return unicodedata.normalize("NFKC", word).casefold().replace("i\u0307", "i").translate(_PLAIN_SIGNS)


def phrase_of(text: str) -> Phrase:
    return tuple(map(folded, list_words(text)))


class Phrases:
    def __init__(self, texts: Iterable[str]) -> None:
        self._phrases = set(filter(None, map(phrase_of, texts)))
        self._lengths: dict[str, set[int]] = {}  # by first word
        for phrase in self._phrases:
            self._lengths.setdefault(phrase[0], set()).add(len(phrase))

    def places(self, words: Sequence[str]) -> Iterator[tuple[int, Phrase]]:
        """Every occurrence among these folded words, with the place of its first word."""
        for first, word in enumerate(words):
            for length in self._lengths.get(word, ()):
                if (phrase := tuple(words[first : first + length])) in self._phrases:
                    yield first, phrase
