"""Numbers and changed texts, as sentences and pages show them."""

import math
from collections.abc import Iterable
from difflib import SequenceMatcher

import regex

from headwise.results.result_folder import Row


def signed(value: float, digits: int) -> str:
    """What rounds to 0 has no sign."""
    if math.isnan(value):
        return "–"
    return f"{value:+.{digits}f}".replace("-", "−") if round(value, digits) else f"{0:.{digits}f}"


def for_script(value: float) -> float:
    """Few digits, which a page's script still rounds to three or fewer as it would round the value itself."""
    if (short := round(value, 4)) == value:
        return short
    return round(short + math.copysign(1e-5, value - short), 5)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def listed(names: Iterable[str], most: int | None = None) -> str:
    """As a sentence lists them. Those past `most` are counted."""
    names = list(names)
    if most is not None and len(names) > most + 1:
        names = [*names[:most], f"{len(names) - most:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def percent(share: float) -> str:
    """With a decimal below 10%, so that a small share is not shown as none."""
    return "under 0.1%" if 0 < share < 0.0005 else f"{share:.1%}" if 0 < share < 0.0995 else f"{share:.0%}"


def duration(seconds: float) -> str:
    unit, size = next(each for each in (("hours", 3600), ("minutes", 60), ("seconds", 0)) if seconds >= 2 * each[1])
    return f"{max(2, round(seconds / (size or 1))):,} {unit}" if seconds else "0 seconds"


def with_interval(row: Row, name: str, digits: int) -> str:
    """With up to two more digits, where those show on which side of 0 an end lies."""
    ends = [end for end in (row[f"{name}_low"], row[f"{name}_high"]) if round(end, digits + 2)]
    digits = next(more for more in range(digits, digits + 3) if all(round(end, more) for end in ends))
    value, low, high = (signed(row[name + end], digits) for end in ("", "_low", "_high"))
    return value if low == "–" else f"{value} ({low} to {high})"


def mark_changes(before: str, after: str) -> dict[str, list[tuple[bool, str]]]:
    """Both summaries in stretches, each with whether it differs."""
    old, new = (regex.findall(r"\w+|\W", text) for text in (before, after))
    changes = SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    return {
        "old": [(change != "equal", "".join(old[start:end])) for change, start, end, _, _ in changes],
        "new": [(change != "equal", "".join(new[start:end])) for change, _, _, start, end in changes],
    }
