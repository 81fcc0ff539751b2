"""Warnings about articles that would make the results mislead: repeats, lower case, and other languages."""

import re

from headwise.corpus.records import Record
from headwise.corpus.seen import Seen

WARNING_SHARE = 0.05  # below this, a stray table of scores in English news would raise a warning
_OPENING = 600  # characters
_ENGLISH = frozenset(
    """the and of to that is was for with it he she they we you i his her their are were be been has have had not but
    from this at by on as will would which who what there said""".split()
)
# The commonest words of other languages in Latin script, less those that are also English.
_FOREIGN = frozenset(
    """der die das und ist nicht ein eine den dem mit von zu auf für sich im le la les des du et est une dans pour que
    qui au el los las y en del por con una se il di che è della não um uma em os het een van niet och att är på og
    de się nie na ve bir yang""".split()
)


class Survey:
    def __init__(self) -> None:
        self.articles = self.lower_case = self.foreign = self.repeats = 0
        self._seen, self._example = Seen(), ""

    def add(self, record: Record, digest: str, split: str = "") -> None:
        self.articles += 1
        self.lower_case += record.article.islower()
        self.foreign += is_foreign(record.article)
        if (first := self._seen.add(split + digest, record.id)) is not None:
            self.repeats += 1
            self._example = self._example or f"{record.id!r:.60} repeats {first!r:.60}"

    @property
    def notes(self) -> list[str]:
        notes, least = [], max(1, WARNING_SHARE * self.articles)
        if self.lower_case >= least:
            notes.append(
                f"{self.lower_case} of {self.articles} articles are all lower case. The taggers rely on capitals, "
                "so they miss names, and the entity and part-of-speech figures mislead."
            )
        if self.foreign >= least:
            notes.append(
                f"{self.foreign} of {self.articles} articles do not look like English. The default taggers are "
                "for English, so their figures mislead. ROUGE reads such text with a Unicode tokenizer."
            )
        if self.repeats:
            notes.append(
                f"{self.repeats} of {self.articles} articles repeat an earlier one of their split ({self._example}). "
                "They are kept, and count as if they were independent."
            )
        return notes


def is_english(text: str) -> bool:
    """Whether English function words prevail, and few words have a letter beyond a to z, as names and `café` do."""
    words = re.findall(r"[^\W\d_]+", text)
    english, foreign = (sum(word.lower() in known for word in words) for known in (_ENGLISH - {"i"}, _FOREIGN))
    odd = [word for word in words if not word.isascii()]
    borrowed = sum(len(word) for word in odd if word[0].islower() or word[0] > "\u024f")
    return not odd or (english > foreign and 5 * borrowed < sum(map(len, words)))


def is_foreign(article: str) -> bool:
    """By the script and the function words of its opening."""
    opening = article[:_OPENING].lower()
    words = re.findall(r"[^\W\d_]+", opening)
    if not opening.isascii() and 2 * sum(len(word) for word in words if word[0] > "\u024f") > sum(map(len, words)):
        return True
    english, foreign = (sum(map(known.__contains__, words)) for known in (_ENGLISH, _FOREIGN))
    return foreign > max(english, 1) or (len(words) >= 25 and english < 0.04 * len(words))
