"""A user's regular expression, held to a budget of size and of time."""

import re
import time

import regex

from headwise.errors import HeadwiseError
from headwise.text.words import Span

MAX_SIZE = 100_000  # elements, with every repeat written out
SPARE_SECONDS, SECONDS_PER_CHARACTER = 2.0, 5e-5  # of processor time; a usual pattern takes a thousandth of the second
_ELEMENT = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|\{\s*(?P<least>\d[\d\s]*)(?:,[\d\s]*)?\}|\S", re.DOTALL)


def compiled(pattern: str, place: str) -> regex.Pattern[str]:
    """`^` and `$` match at every line."""
    if re.search(r"[\a\b]", pattern):
        raise HeadwiseError(
            f"{place}: the pattern holds a control character, which is what \\b becomes in double quotes. "
            "Put it in single quotes, or in Python write r'…'."
        )
    if len(pattern) > MAX_SIZE or _size(pattern) > MAX_SIZE:
        raise HeadwiseError(
            f"{place}: the pattern is too large. With its repeats written out, the limit is {MAX_SIZE:,} elements."
        )
    try:
        return regex.compile(pattern, regex.MULTILINE)
    except (regex.error, RecursionError, ValueError, KeyError, OverflowError) as error:
        raise HeadwiseError(f"{place}: the pattern {pattern!r:.80} is no regular expression: {error}.") from None


def _size(pattern: str) -> int:
    """Compiling has no timeout, and writes out each repeat: 30 nested `+` would take an hour and all the memory."""
    groups, last, after_repeat = [0], 0, False  # the sizes of the open groups, and of what a repeat would apply to
    for found in _ELEMENT.finditer(pattern):
        if found["least"] or (found[0] == "+" and not after_repeat):
            more = last * int("".join((found["least"] or "1").split())[:12])
            groups[-1], last = groups[-1] + more, last + more
        elif found[0] == "(":
            groups.append(0)
        else:
            last = groups.pop() + 1 if found[0] == ")" and len(groups) > 1 else 1
            groups[-1] += last
        after_repeat = bool(found["least"]) or found[0] in "*+?"
        if groups[-1] > MAX_SIZE:
            break
    return sum(groups)


class Pattern:
    """Each text adds to the time that it may take, so one that is slow on all is stopped as early as one that hangs."""

    def __init__(self, pattern: str, place: str) -> None:
        self._pattern, self._place, self._spare = compiled(pattern, place), place, SPARE_SECONDS

    def spans(self, text: str, where: str) -> list[Span]:
        allowed, started = self._spare + SECONDS_PER_CHARACTER * len(text), time.process_time()
        try:
            found = [match.span() for match in self._pattern.finditer(text, timeout=allowed)]
        except (TimeoutError, MemoryError):
            raise HeadwiseError(
                f"{self._place}: the pattern takes too long, and was stopped on {where}. "
                "Look for a repeat inside a repeat, as in (\\w+\\s?)+, or give a long list as words."
            ) from None
        self._spare = min(SPARE_SECONDS, max(0, allowed - (time.process_time() - started)))
        return found
