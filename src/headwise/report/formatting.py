"""Numbers and changed texts, as sentences and pages show them."""

import math
from difflib import SequenceMatcher

import regex

from headwise.results.result_folder import Row


def signed(value: float, digits: int) -> str:
    return "–" if math.isnan(value) else f"{value + 0.0:+.{digits}f}".replace("-", "−")


def percent(share: float) -> str:
    """With a decimal below 10%, so that a small share is not shown as none."""
    return "under 0.1%" if 0 < share < 0.0005 else f"{share:.1%}" if 0 < share < 0.0995 else f"{share:.0%}"


def duration(seconds: float) -> str:
    unit, size = next(each for each in (("hours", 3600), ("minutes", 60), ("seconds", 0)) if seconds >= 2 * each[1])
    return f"{max(2, round(seconds / (size or 1))):,} {unit}" if seconds else "0 seconds"


def with_interval(row: Row, name: str, digits: int) -> str:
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
