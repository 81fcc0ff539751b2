"""The whole course of training as one indexable sequence of batches.

Batch n depends only on n and the data seed, so Trainer can resume anywhere, and loader workers need no state.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from jaxtyping import Int
from torch import Tensor

from headwise.config import CopyWarmup, Lesson, Training
from headwise.corpus.kept_columns import kept_columns
from headwise.released import former_names
from headwise.text.sentences import one_sentence_per_line
from headwise.text.words import Text, list_words, split_words
from headwise.training.census import Census, Examples
from headwise.training.guides import Guide, guide_batch

Batch = dict[str, Tensor]
Collate = Callable[..., Batch]  # a Trainable's `training_batch`


class TokenBatches:
    """Articles of similar length, as many as fit in `tokens` with their padding, reshuffled each epoch."""

    def __init__(self, lengths: Int[np.ndarray, " example"], tokens: int, seed: Sequence[int]) -> None:
        self.lengths, self.seed = lengths, seed
        # Sorted lengths are the same in every epoch, and so are the cuts between batches. Only ties move.
        self.cuts = [0]
        for index, length in enumerate(np.sort(lengths).tolist()):
            if index > self.cuts[-1] and (index + 1 - self.cuts[-1]) * length > tokens:
                self.cuts.append(index)
        self.cuts.append(len(lengths))
        self.per_epoch = len(self.cuts) - 1

    def __getitem__(self, index: int) -> list[int]:
        epoch, position = divmod(index, self.per_epoch)
        examples, batches = _shuffled(self, epoch)
        return examples[self.cuts[batches[position]] : self.cuts[batches[position] + 1]].tolist()


@lru_cache(maxsize=2)
def _shuffled(batches: TokenBatches, epoch: int) -> tuple[np.ndarray, np.ndarray]:
    """The examples by length, with ties in random order, and the order of the batches."""
    random = np.random.default_rng([*batches.seed, epoch])
    return np.lexsort((random.random(len(batches.lengths)), batches.lengths)), random.permutation(batches.per_epoch)


@dataclass(frozen=True)
class BatchSource:
    """Examples, their lengths, and the model's way of making tensors of them."""

    examples: Examples
    census: Census
    collate: Collate
    max_words: int
    max_summary_words: int
    reads_query: bool = False
    guides: Sequence[Guide] = ()
    columns: Sequence[str] = ()  # those that the model's prompt names

    def article(self, text: str, row: Mapping[str, Any]) -> str | Text:
        """A row's article, or a part of it, with what the prompt needs of that row."""
        if not self.columns:
            return text
        return replace(split_words(text, self.max_words), columns=kept_columns(row, self.columns, "An example"))


class SummaryBatches:
    """Batches of real summaries. Its length is one epoch, and it can be indexed past that."""

    def __init__(self, material: BatchSource, max_words: int, tokens: int, seed: Sequence[int]) -> None:
        self.material, self.max_words = material, min(max_words, material.max_words)
        lengths = np.minimum(material.census.article_lengths, self.max_words)
        self.batches = TokenBatches(np.maximum(lengths, material.census.summary_lengths), tokens, seed)

    def __len__(self) -> int:
        return self.batches.per_epoch

    def __getitem__(self, index: int) -> Batch:
        material, examples = self.material, self.batches[index]
        rows = [material.examples[example] for example in examples]
        articles = [material.article(row["article"], row) for row in rows]
        summaries = [one_sentence_per_line(row["summary"]) for row in rows]
        queries = {"queries": [row.get("query") for row in rows]} if material.reads_query else {}
        batch = material.collate(articles, summaries, self.max_words, material.max_summary_words, **queries)
        if material.guides:
            batch["guides"] = guide_batch(material.guides, examples, batch)
        return batch


@dataclass(frozen=True)
class CopyBatches:
    """The copy warm-up: write out a random span of a random window of an article."""

    material: BatchSource
    settings: CopyWarmup
    seed: Sequence[int]

    def __getitem__(self, index: int) -> Batch:
        random = np.random.default_rng([*self.seed, index])

        def stretch(words: list[str], size: int) -> list[str]:
            start = random.integers(max(1, len(words) - size + 1))
            return words[start : start + size]

        windows, spans = [], []
        for example in random.integers(len(self.material.examples), size=self.settings.batch_size).tolist():
            row = self.material.examples[example]
            window = stretch(list_words(row["article"], self.material.max_words), self.settings.window)
            windows.append(self.material.article(" ".join(window), row))
            spans.append(" ".join(stretch(window, self.settings.span)))
        return self.material.collate(windows, spans, self.settings.window, self.settings.span)


class TrainingSchedule:
    """The copy warm-up, then each lesson of the curriculum, then whole articles."""

    def __init__(self, material: BatchSource, settings: Training, seed: int) -> None:
        self.parts: list[tuple[int, CopyBatches | SummaryBatches]] = [
            (settings.copy_warmup.steps * settings.accumulate, CopyBatches(material, settings.copy_warmup, (seed, 0)))
        ]
        lessons = [*settings.curriculum, Lesson(steps=settings.steps, max_words=material.max_words)]
        for number, lesson in enumerate(lessons, 1):
            tokens = lesson.batch_tokens or settings.batch_tokens
            batches = SummaryBatches(material, lesson.max_words, tokens, (seed, number))
            self.parts.append((lesson.steps * settings.accumulate, batches))

    def __len__(self) -> int:
        return sum(count for count, _ in self.parts)

    def __getitem__(self, index: int) -> Batch:
        for count, batches in self.parts:
            if index < count:
                return batches[index]
            index -= count
        raise IndexError(index)


__getattr__ = former_names(__name__)
