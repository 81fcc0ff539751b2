"""Which words of each article belong to each class, and what a user must be told of that."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Bool

from headwise.corpus.records import Record
from headwise.tagging.classes.cells import marked_in
from headwise.tagging.classes.definitions import WordClass
from headwise.tagging.classes.patterns import Pattern
from headwise.tagging.classes.phrases import Phrases, folded, phrase_of
from headwise.text.copies import units_of
from headwise.text.words import Span, Text, split_words

TOP_WORDS = 8
Mask = Bool[np.ndarray, " word"]
Marks = dict[str, Mask]  # by class


def covered(text: Text, spans: Iterable[Span]) -> Mask:
    """The words that have a character in any of the spans."""
    starts, ends = np.array(text.offsets, int).reshape(-1, 2).T
    found = np.zeros(len(text), bool)
    for start, end in spans:
        found[ends.searchsorted(start, "right") : starts.searchsorted(end)] |= start < end
    return found


@dataclass
class _Faults:
    total: int = 0
    found: list[tuple[str, str]] = field(default_factory=list)  # an article's id, and the text at fault

    def said(self, what: str) -> str:
        name, text = self.found[0]
        shown = text if len(text) <= 60 else f"{text[:60]}…"
        return f"{len(self.found):,} of {self.total:,} {what} (first: “{shown}” in article {name})"


class Marker:
    """Finds one class's words, and counts the spans and passages that seem to be wrong."""

    def __init__(self, word_class: WordClass) -> None:
        self.word_class, self._phrases = word_class, Phrases(word_class.words)
        self._pattern = Pattern(word_class.pattern, f"The class {word_class.name!r}") if word_class.pattern else None
        self._passages, self._spans = _Faults(), _Faults()

    def in_text(self, text: Text, where: str) -> Mask:
        """By the word list and the pattern, which need no corpus."""
        found, words = np.zeros(len(text), bool), list(map(folded, text.words))
        for first, phrase in self._phrases.places(words):
            found[first : first + len(phrase)] = True
        if self._pattern:
            spans = self._pattern.spans(text.text, where)
            found |= covered(text, (_less_closing_mark(text.text, *span) for span in spans))
        return found

    def in_article(self, record: Record, whole: Text) -> Mask:
        found = self.in_text(whole, f"article {record.id!r:.80}")
        if self.word_class.column is None:
            return found
        spans, passages = marked_in(record, self.word_class.column)
        places = list(Phrases(passages).places(list(map(folded, whole.words))))
        for first, phrase in places:
            found[first : first + len(phrase)] = True
        present = {phrase for _, phrase in places}
        self._passages.total += len(passages)
        self._passages.found += [(record.id, passage) for passage in passages if phrase_of(passage) not in present]
        inside = {place for start, end in whole.offsets for place in range(start + 1, end)} if spans else set()
        self._spans.total += len(spans)
        self._spans.found += [(record.id, whole.text[slice(*span)]) for span in spans if inside.intersection(span)]
        return found | covered(whole, spans)

    def notes(self) -> list[str]:
        opening, found = f"In the class “{self.word_class.name}”, ", []
        if self._passages.found:
            found.append(f"{opening}{self._passages.said('passages were not found in their articles')}.")
        if self._spans.found:
            found.append(
                f"{opening}{self._spans.said('spans begin or end inside a word')}. Such a word counts whole. Check "
                "that spans count characters from 0, not words or bytes, and end after their last character."
            )
        return found


def _less_closing_mark(text: str, start: int, end: int) -> Span:
    r"""`\d[\d,.]*` also takes the full stop after a year, which would make a head on full stops a head on numbers."""
    return start, start + (len(text[start:end].rstrip(".,")) or end - start)


@dataclass(frozen=True)
class Marked:
    marks: list[Marks]  # of each article
    facts: dict[str, dict[str, Any]]  # of each class, for run.json

    @property
    def notes(self) -> list[str]:
        return [note for facts in self.facts.values() for note in facts["notes"]]


def mark_articles(classes: Sequence[WordClass], records: Sequence[Record], texts: Sequence[Text]) -> Marked:
    """`texts` are the articles as far as the model reads them. Matching sees them whole, so a cut changes no mark."""
    if not classes:
        return Marked([{} for _ in texts], {})
    markers, marks, unread = list(map(Marker, classes)), list[Marks](), Counter[str]()
    for record, text in zip(records, texts, strict=True):
        whole = split_words(record.article)
        found = {marker.word_class.name: marker.in_article(record, whole) for marker in markers}
        unread.update({name: int(mask[len(text) :].sum()) for name, mask in found.items()})
        marks.append({name: mask[: len(text)].copy() for name, mask in found.items()})
    facts, units = {}, units_of([text.text for text in texts])
    for marker in markers:
        name = marker.word_class.name
        found_in = _counted([each[name] for each in marks], texts, units) | {"words_past_cut": unread[name]}
        notes = [*_coverage_notes(marker.word_class, found_in), *marker.notes()]
        facts[name] = found_in | {"notes": notes, "definition": marker.word_class.definition()}
    return Marked(marks, facts)


def summary_share(word_class: WordClass, summaries: Sequence[Text]) -> float | None:
    """The class's share of the summaries' words. A column says nothing of them."""
    marker, written = Marker(word_class), [text for text in summaries if len(text)]
    if word_class.column or not written:
        return None
    return float(np.mean([marker.in_text(text, "a summary").mean() for text in written]))


def _counted(masks: Sequence[Mask], texts: Sequence[Text], units: np.ndarray) -> dict[str, Any]:
    pairs = zip(masks, texts, strict=True)
    words = Counter(folded(text.text[slice(*text.offsets[at])]) for mask, text in pairs for at in np.flatnonzero(mask))
    return {
        "articles": sum(bool(mask.any()) for mask in masks),
        "units": len({unit for unit, mask in zip(units.tolist(), masks, strict=True) if mask.any()}),
        "words": words.total(),
        "word_share": float(np.mean([mask.mean() if len(mask) else 0 for mask in masks])),
        "top_words": dict(words.most_common(TOP_WORDS)),
    }


def _coverage_notes(word_class: WordClass, counts: dict[str, Any]) -> list[str]:
    name, read, unread = word_class.name, counts["words"], counts["words_past_cut"]
    if not read and not unread:
        return [f"The class “{name}” matches no word in these articles."]
    if unread and (word_class.column or not read):  # a word list is as good past the cut, but marked spans are few
        return [
            f"Of the {read + unread:,} words of the class “{name}”, {unread:,} lie past the cut of their articles, and "
            "count for nothing. A larger max_words reads more, up to the model's own limit."
        ]
    return []
