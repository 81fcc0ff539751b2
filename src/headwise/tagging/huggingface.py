"""Runs any Hugging Face token classifier as a tagger. A word takes the label of its first token."""

import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from transformers import AutoModelForTokenClassification, AutoTokenizer

from headwise.errors import HeadwiseError
from headwise.models.checkpoint_files import pinned
from headwise.models.devices import chosen_device
from headwise.tagging.base import Tagger, windows
from headwise.tagging.tagset import OUTSIDE, Task, canonical

PIECES_PER_BATCH = 1024

# Classifiers are often saved with a pooler that they never use. Weights that are missing are an error below.
_UNUSED = re.compile(r"not used when initializing \w+ForTokenClassification|ForTokenClassification LOAD REPORT")
logging.getLogger("transformers.modeling_utils").addFilter(lambda record: not _UNUSED.search(record.getMessage()))


class HuggingFaceTagger(Tagger):
    def __init__(self, name: str, task: Task, device: str | None = None) -> None:
        source: Any = {"revision": pinned.get(name), "trust_remote_code": False}
        self.tokenizer = AutoTokenizer.from_pretrained(name, add_prefix_space=True, **source)
        self.model, loading = AutoModelForTokenClassification.from_pretrained(name, output_loading_info=True, **source)
        if loading["missing_keys"] or not self.tokenizer.is_fast:
            raise HeadwiseError(f"{name} is not a trained token classifier with a fast tokenizer.")
        self.model.eval().to(chosen_device(device))
        self.labels = {index: canonical(label, task, name) for index, label in self.model.config.id2label.items()}
        self.unread = "X" if task == "pos" else OUTSIDE
        positions = getattr(self.model.config, "max_position_embeddings", 514) - 2  # RoBERTa reserves two.
        self.limit = min(self.tokenizer.model_max_length, positions) - self.tokenizer.num_special_tokens_to_add()

    def tag_sentences(self, sentences: Sequence[Sequence[str]]) -> list[list[str]]:
        # A word of which the tokenizer keeps no character has no piece, and keeps this label.
        labels = [[self.unread] * len(words) for words in sentences]
        jobs = []
        for number, words in enumerate(sentences):
            owners = self._encode([words], add_special_tokens=False, verbose=False).word_ids(0)
            sizes = torch.bincount(torch.tensor(owners, dtype=torch.long), minlength=len(words)).tolist()
            for window, kept in windows(sizes, self.limit):
                jobs.append((sum(sizes[window.start : window.stop]), number, window, kept))
        for batch in _batches(sorted(jobs, key=lambda job: job[0])):
            predicted = self._predict([sentences[number][window.start : window.stop] for _, number, window, _ in batch])
            for (_, number, window, kept), in_window in zip(batch, predicted, strict=True):
                for index in kept:
                    labels[number][index] = in_window.get(index - window.start, self.unread)
        return labels

    def _encode(self, sentences: Sequence[Sequence[str]], **options: Any) -> Any:
        return self.tokenizer([list(words) for words in sentences], is_split_into_words=True, **options)

    @torch.inference_mode()
    def _predict(self, sentences: Sequence[Sequence[str]]) -> list[dict[int, str]]:
        # Only a single word longer than the window is truncated, and its first piece is all that counts.
        longest = self.limit + self.tokenizer.num_special_tokens_to_add()
        inputs = self._encode(sentences, padding=True, truncation=True, max_length=longest, return_tensors="pt")
        best = self.model(**inputs.to(self.model.device)).logits.argmax(-1).tolist()
        return [
            {word: self.labels[label] for word, label in reversed(list(zip(inputs.word_ids(row), pieces, strict=True)))}
            for row, pieces in enumerate(best)
        ]


def _batches(jobs: list[tuple[int, int, range, range]]) -> Iterator[list[tuple[int, int, range, range]]]:
    """Group jobs, which are sorted by size, so that little of a batch is padding."""
    batch: list[tuple[int, int, range, range]] = []
    for job in jobs:
        if batch and (len(batch) + 1) * job[0] > PIECES_PER_BATCH:
            yield batch
            batch = []
        batch.append(job)
    if batch:
        yield batch
