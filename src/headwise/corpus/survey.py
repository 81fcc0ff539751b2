"""Warnings about articles that would make the results mislead: repeats, letter case, and other languages."""

import re
from functools import cache

from langdetect import DetectorFactory, LangDetectException
from langdetect.detector_factory import PROFILES_DIRECTORY

from headwise.corpus.records import Record
from headwise.corpus.seen import Seen

WARNING_SHARE = 0.05  # below this, a stray table of scores in English news would raise a warning
_OPENING, _CASED = 600, 5000  # characters
_DETECTABLE = 10  # words; on fewer, langdetect guesses
_SURELY_ENGLISH = 0.12  # the share of function words that only English has
_ALWAYS_CHECKED, _THEN_EVERY = 1000, 100  # articles whose language is told
_DATELINE = re.compile(r"^.{0,60}?\( ?[A-Z][^()]{0,30}\)")
_ALSO_FOREIGN = frozenset("i at for by her to on is was we he had as be are of it not will".split())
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
        self.articles = self.lower_case = self.capitals = self.checked = self.foreign = self.repeats = 0
        self._seen, self._example = Seen(), ""

    def add(self, record: Record, digest: str, split: str = "") -> None:
        self.articles += 1
        self.lower_case += is_lower_case(record.article)
        self.capitals += is_in_capitals(record.article)
        if self.articles <= _ALWAYS_CHECKED or self.articles % _THEN_EVERY == 0:
            weight = 1 if self.articles <= _ALWAYS_CHECKED else _THEN_EVERY
            self.checked, self.foreign = self.checked + 1, self.foreign + weight * is_foreign(record.article)
        if (first := self._seen.add(split + digest, record.id)) is not None:
            self.repeats += 1
            self._example = self._example or f"{record.id!r:.60} repeats {first!r:.60}"

    @property
    def notes(self) -> list[str]:
        notes, least = [], max(1, WARNING_SHARE * self.articles)
        for count, case in ((self.lower_case, "all lower case"), (self.capitals, "in capitals")):
            if count >= least:
                notes.append(
                    f"{count} of {self.articles} articles are {case}. The taggers tell names by their letter case, "
                    "so any entity and part-of-speech figures mislead."
                )
        if self.foreign >= least:
            notes.append(
                f"{'About ' * (self.checked < self.articles)}{self.foreign} of {self.articles} articles do not look "
                "like English. The default taggers are for English, so any figures from them mislead. "
                "ROUGE reads such text with a Unicode tokenizer."
            )
        if self.repeats:
            notes.append(
                f"{self.repeats} of {self.articles} articles repeat an earlier one of their split ({self._example}). "
                "They are kept, and count as one in tests and intervals."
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
    """By its opening. langdetect is slow, so a text that is full of English function words is spared it."""
    opening = article[:_OPENING].lower()  # it takes capitals for German
    words = re.findall(r"[^\W\d_]+", opening)
    if not opening.isascii() and 2 * sum(len(word) for word in words if word[0] > "\u024f") > sum(map(len, words)):
        return True
    english, foreign = (sum(map(known.__contains__, words)) for known in (_ENGLISH, _FOREIGN))
    if len(words) < _DETECTABLE:
        return foreign > max(english, 1)
    if sum(word in _ENGLISH and word not in _ALSO_FOREIGN for word in words) >= _SURELY_ENGLISH * len(words):
        return False
    detector = _detectors().create()
    detector.append(" ".join(words))
    try:
        return all(guess.lang != "en" for guess in detector.get_probabilities())
    except LangDetectException:  # it knows none of the letters
        return True


@cache
def _detectors() -> DetectorFactory:
    factory = DetectorFactory()
    factory.load_profile(PROFILES_DIRECTORY)
    factory.set_seed(0)
    return factory


def is_lower_case(article: str) -> bool:
    """Apart from a dateline, such as `(CNN)`, and placeholders, such as `<UNK>`."""
    return _DATELINE.sub("", article[:_CASED], 1).replace("UNK", "").islower()


def is_in_capitals(article: str) -> bool:
    opening = article[:_OPENING]
    return sum(map(str.isupper, opening)) > max(_DETECTABLE, 4 * sum(map(str.islower, opening)))
