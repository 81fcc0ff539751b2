"""Steering onto a user's class of words: which class is meant, and which words of a summary count for it."""

from collections.abc import Sequence

from headwise.corpus.records import Record
from headwise.metrics.roles import CLASS, class_named, class_role
from headwise.tagging.classes.definitions import WordClass
from headwise.tagging.classes.marking import Marker, Mask
from headwise.tagging.classes.phrases import folded
from headwise.text.words import Text, split_words


def own_class(name: str, classes: Sequence[WordClass]) -> WordClass | None:
    """By its name, alone or after `class:`, or by its role."""
    by_name = {each.name: each for each in classes}
    names = name, name.removeprefix(f"{CLASS}:"), class_named(name)
    return next((by_name[each] for each in names if each in by_name), None)


class SummaryMarker:
    """A word list or a pattern marks a summary as it does an article. Spans cannot, so a summary's word counts for
    them if the article has it inside the class and nowhere else."""

    def __init__(self, classes: Sequence[WordClass]) -> None:
        self._markers = {class_role(each.name): Marker(each) for each in classes}

    def marks(self, summary: Text, record: Record) -> dict[str, Mask]:
        """By role."""
        found = {role: each.in_text(summary, f"a summary of {record.id!r:.80}") for role, each in self._markers.items()}
        for role, marker in self._markers.items():
            if marker.word_class.column:
                whole = split_words(record.article)
                pairs = list(zip(map(folded, whole.words), marker.in_article(record, whole), strict=True))
                own = {word for word, inside in pairs if inside} - {word for word, inside in pairs if not inside}
                found[role][[place for place, word in enumerate(summary.words) if folded(word) in own]] = True
        return found
