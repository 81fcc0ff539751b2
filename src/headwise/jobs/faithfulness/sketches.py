"""How a probe knows the articles that it was fitted on, and their near-copies, without holding their text."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from headwise.text.copies import PHRASE
from headwise.text.words import unicode_tokens

SIZE = 24  # the smallest hashes of an article's phrases
SHARED = 1 / 3  # of both sketches. Articles that share half of their phrases share about half of these.


def sketch(article: str) -> str:
    words = unicode_tokens(article) or [article]
    phrases = {" ".join(words[start : start + PHRASE]) for start in range(max(1, len(words) - PHRASE + 1))}
    return " ".join(sorted({f"{zlib.crc32(phrase.encode()):08x}" for phrase in phrases})[:SIZE])


def among(articles: Iterable[str], sketches: Sequence[str]) -> list[bool]:
    known, holders = [each.split() for each in sketches], defaultdict[str, list[int]](list)
    for number, hashes in enumerate(known):
        for each in hashes:
            holders[each].append(number)

    def is_known(hashes: list[str]) -> bool:
        shared = Counter(number for each in hashes for number in holders.get(each, ()))
        return any(count >= SHARED * max(len(hashes), len(known[number])) for number, count in shared.items())

    return [bool(known) and is_known(sketch(article).split()) for article in articles]
