"""What goes into a template's slots. Every name is made up, and some are kept for the test split."""

import random
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Word(NamedTuple):
    text: str
    pos: str  # a Universal Dependencies tag
    ner: str = "O"


_NOUNS = {
    "animal": "frog beetle lizard moth spider bat snail finch",
    "crime": "fraud theft bribery forgery smuggling",
    "day": "Monday Tuesday Wednesday Thursday Friday Saturday Sunday",
    "goods": "blankets food medicine tents water fuel",
    "hazard": "storm flood fire landslide quake blizzard",
    "month": "January February March April June July August September October November December",
    "office": "mayor governor judge sheriff treasurer",
    "workers": "drivers nurses miners pilots teachers cleaners",
}
_FIRST_NAMES = "Ada Boris Carmen Dev Elif Femi Greta Hugo Ines Jun Kofi Lena Mateo Nora Omar Priya Rosa Sven Tara Yuki"
# A name is a stem and an ending. The first stems recur often enough to enter a model's vocabulary.
_STEMS = "Bel Cor Dun Fal Har Kel Lor Mar Nor Pel Ros Tal Ash Bram Cald Dor Eld Fen Gar Hal Ist Jor Kar Lin Mor Ost"
_TEST_STEMS = "Quil Vash Wren Yar Zel Ulm Thax Oph"
_LINKS = ("", "a", "e", "i", "o", "en", "ar", "il", "um", "ow")
_ENDINGS = {
    "person": "son ski ez berg",
    "place": "ford mouth ville wick",
    "org": "tex corp ix",
    "people": "ian ese",
}
_SECOND_WORDS = {"org": "Group Bank Foundation Industries Institute", "team": "United Rovers", "event": "Cup Trophy"}


class Chance:
    """Draws with `random()` alone: the one method that Python promises never to change for a given seed."""

    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)

    def below(self, count: int) -> int:
        return int(self._random.random() * count)

    def pick(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return sorted(items, key=lambda _: self._random.random())


def fill(slot: str, chance: Chance, test: bool) -> list[Word]:
    kind = slot.rstrip("2")
    if kind in _NOUNS:
        return [Word(chance.pick(_NOUNS[kind].split()), "NOUN")]
    if kind == "number":
        return [Word(str(2 + chance.below(88)), "NUM")]
    if kind == "people":
        return [Word(_name(kind, chance, test), "ADJ", "B-MISC")]
    label = {"person": "PER", "place": "LOC", "event": "MISC"}.get(kind, "ORG")
    words = [_name(kind if kind in _ENDINGS else "place", chance, test)]
    if kind == "person":
        words.insert(0, chance.pick(_FIRST_NAMES.split()))
    elif kind in _SECOND_WORDS and (kind != "org" or chance.below(3)):
        words.append(chance.pick(_SECOND_WORDS[kind].split()))
    return [Word(word, "PROPN", f"{'I' if index else 'B'}-{label}") for index, word in enumerate(words)]


def _name(kind: str, chance: Chance, test: bool) -> str:
    ending = chance.pick(_ENDINGS[kind].split())
    if chance.below(2):
        return chance.pick(_STEMS.split()[:8]) + ending
    return chance.pick((_TEST_STEMS if test else _STEMS).split()) + chance.pick(_LINKS) + ending
