"""Steering: force a head onto a class of words, and see what becomes of the summary's entities."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import groupby

import numpy as np
import torch

from headwise.errors import HeadwiseError
from headwise.heads.alignment import Alignment
from headwise.jobs.steer.edits import Steer
from headwise.jobs.steer.own_classes import own_class
from headwise.metrics.roles import class_role
from headwise.tagging.classes.definitions import WordClass
from headwise.tagging.tagset import ENTITY_CLASSES, POS_TAGS, Tags

LONGEST_SWAP = 5  # words; a longer replacement is a rewrite, in which anything may come and go


@dataclass(frozen=True)
class Tagged:
    words: Sequence[str]
    tags: Tags
    marks: Mapping[str, np.ndarray] = field(default_factory=dict)  # of the user's classes, by role

    def labels(self, name: str) -> list[str]:
        if name in self.marks:
            return [name if marked else "" for marked in self.marks[name]]
        return self.tags.ner if name in ENTITY_CLASSES else self.tags.pos

    def count(self, name: str) -> int:
        """Mentions of an entity class, each a run of words, or words of any other class."""
        labels = self.labels(name)
        return sum(label == name for label, _ in groupby(labels)) if name in ENTITY_CLASSES else labels.count(name)


def word_class(name: str, own: Sequence[WordClass] = ()) -> str:
    """A tag, or the role of one of the user's `own` classes, which comes first."""
    if found := own_class(name, own):
        return class_role(found.name)
    if name.upper() not in (*ENTITY_CLASSES, *POS_TAGS):
        known = ", ".join((*(each.name for each in own), *ENTITY_CLASSES, *POS_TAGS))
        raise HeadwiseError(f"{name!r} is no class of words. Choose from {known}, or define it with --classes FILE.")
    return name.upper()


def steer_onto(name: str, article: Tagged, links: Alignment, strength: float) -> Steer | None:
    """None if the article has no such word."""
    is_chosen = torch.tensor([label == name for label in article.labels(name)], dtype=torch.float32)
    chosen = torch.zeros(int(links.piece.max()) + 1).index_add_(0, links.piece, is_chosen[links.word] * links.share)
    return Steer(chosen, strength) if chosen.any() else None


def count_swaps(article: Tagged, before: Tagged, after: Tagged, source: str | None, target: str) -> int:
    """The places where a few words with an entity of class `source` (by default any) gave way to the class `target`.

    A name in a place's slot misleads a tagger, so a word that the article mostly uses as an entity keeps that class.
    """
    votes: dict[str, Counter[str]] = {}
    for word, label in zip(article.words, article.tags.ner, strict=True):
        votes.setdefault(word.lower(), Counter())[label] += 1
    known = {word: label for word, found in votes.items() if (label := found.most_common(1)[0][0]) in ENTITY_CLASSES}

    def classes(text: Tagged, start: int, end: int) -> set[str]:
        """The entity classes, parts of speech and user's classes of these words."""
        entities = {known.get(text.words[n].lower(), text.tags.ner[n]) for n in range(start, end)}
        return (
            entities
            | set(text.tags.pos[start:end])
            | {name for name in text.marks if text.marks[name][start:end].any()}
        )

    old, new = ([word.lower() for word in text.words] for text in (before, after))
    sources, swaps = {source} if source else set(ENTITY_CLASSES), 0
    for change, *ends in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if change == "replace" and max(ends[1] - ends[0], ends[3] - ends[2]) <= LONGEST_SWAP:
            gone, come = classes(before, *ends[:2]), classes(after, *ends[2:])
            swaps += target in (come - gone) and bool(sources & (gone - come))
    return swaps
