"""What a summary and its article have in common, word for word. No model takes part."""

import math
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
import regex
from jaxtyping import Float

from headwise.text.sentences import sentence_ranges
from headwise.text.words import Span, Text

LONGEST_PHRASE = 4
STEM = 5  # letters
PASSAGE_SENTENCES = 3
LONGEST_SENTENCE = 100  # words
_RUN_TOGETHER = regex.compile(r"""(?<=[\p{Ll}\d]{2}[)"”’]?[.!?]["”’]?)(?=“?\p{Lu}[\p{Ll} '’])""")
OVERLAP_FEATURES = (
    *(f"new_{size}_gram" for size in range(1, LONGEST_PHRASE + 1)),
    *("new_stem", "not_in_best_sentence", "not_in_passage", "is_number", "is_punctuation", "place"),
)


def folded(text: Text) -> list[str]:
    """Its words, without the differences of case, accents' encoding and quotation marks."""
    return [unicodedata.normalize("NFKC", word).casefold().translate(_QUOTES) for word in text.words]


_QUOTES = str.maketrans("‘’`“”", "'''\"\"")


def is_punctuation(word: str) -> bool:
    return not any(map(str.isalnum, word))


def passage_sentences(article: Text) -> list[Span]:
    """Its sentences, also where scraping left no space between them. An overlong one is divided evenly."""
    starts, cuts = [start for start, _ in article.offsets], {last for _, last in sentence_ranges(article)}
    cuts |= {bisect_left(starts, found.end()) for found in _RUN_TOGETHER.finditer(article.text)}
    for first, last in pairwise(sorted({0, *cuts})):
        cuts |= set(np.linspace(first, last, math.ceil((last - first) / LONGEST_SENTENCE) + 1, dtype=int).tolist())
    return list(pairwise(sorted({0, *cuts})))


class ArticleIndex:
    """An article's words, phrases and sentences."""

    def __init__(self, text: Text) -> None:
        self.text, self.words, self.sentences = text, folded(text), passage_sentences(text)
        self._sentences_with: defaultdict[str, set[int]] = defaultdict(set)
        for number, (first, last) in enumerate(self.sentences):
            for word in self.words[first:last]:
                self._sentences_with[word[:STEM]].add(number)

    @cached_property
    def _phrases(self) -> set[tuple[str, ...]]:
        return {phrase for size in range(1, LONGEST_PHRASE + 1) for phrase in _phrases(self.words, size)}

    def passage(self, sentence: Sequence[str]) -> list[int]:
        """The article's sentences that together hold most of these words, the best first. Rare words count more."""
        wanted = {word[:STEM] for word in sentence if not is_punctuation(word)} & self._sentences_with.keys()
        chosen: list[int] = []
        while wanted and len(chosen) < PASSAGE_SENTENCES:
            gains = np.zeros(len(self.sentences))
            for stem in sorted(wanted):
                having = list(self._sentences_with[stem])
                gains[having] += math.log1p(len(self.sentences) / len(having))
            chosen.append(int(gains.argmax()))
            wanted = {stem for stem in wanted if chosen[-1] not in self._sentences_with[stem]}
        return chosen

    def overlap(self, summary: Text) -> Float[np.ndarray, "word feature"]:
        """OVERLAP_FEATURES. A word is a new n-gram if the article has none of the phrases of n words around it."""
        words = folded(summary)
        found = np.ones((len(words), len(OVERLAP_FEATURES)))
        for first, last in sentence_ranges(summary):
            sentence = words[first:last]
            for column in range(LONGEST_PHRASE):
                size = min(column + 1, len(sentence))
                for start, phrase in enumerate(_phrases(sentence, size), first):
                    found[start : start + size, column] *= phrase not in self._phrases
            passage = self.passage(sentence)
            for row, word in enumerate(sentence, first):
                having = self._sentences_with.get(word[:STEM], set())
                found[row, LONGEST_PHRASE:] = (
                    *(not having, having.isdisjoint(passage[:1]), having.isdisjoint(passage)),
                    *(any(map(str.isdigit, word)), is_punctuation(word), (row + 0.5) / len(words)),
                )
        return found


def _phrases(words: Sequence[str], size: int) -> list[tuple[str, ...]]:
    return [tuple(words[start : start + size]) for start in range(len(words) - size + 1)]
