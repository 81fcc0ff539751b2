"""TextBlob's lexicon tagger. It ships in its package, so it needs no download."""

import unicodedata
from collections.abc import Sequence

from textblob.en import parser

from headwise.errors import HeadwiseError
from headwise.tagging.base import Tagger
from headwise.tagging.tagset import canonical

_SYMBOLS = "%#@/*"  # Unicode calls these punctuation; Universal Dependencies calls them symbols


class LexiconTagger(Tagger):
    def tag_sentences(self, sentences: Sequence[Sequence[str]]) -> list[list[str]]:
        straightened = ([word.replace("’", "'") for word in words] for words in sentences)
        return [[_tag(word, penn) for word, penn in parser.find_tags(words)] for words in straightened]


def _tag(word: str, penn: str) -> str:
    # The lexicon calls whatever it does not know a noun, curly quotes and emoji included.
    if word != "&" and not any(character.isalnum() for character in word):
        return "PUNC" if unicodedata.category(word[0]).startswith("P") and word not in _SYMBOLS else "X"
    try:
        return canonical(penn.split("|")[0], "pos", "TextBlob")
    except HeadwiseError:  # a few of its entries carry a tag of no scheme
        return "X"
