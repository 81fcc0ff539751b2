"""Supervision's targets as training takes them: found once for the first articles, then cut to each batch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice, product

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from headwise.config.attention import Supervision
from headwise.console import progress
from headwise.corpus.records import Record
from headwise.errors import HeadwiseError
from headwise.heads.head import Head, Side
from headwise.models.summarizer import Trainable
from headwise.models.word.summarizer import CopySummarizer
from headwise.tagging.tagset import Tags
from headwise.training.census import Examples, rows_of
from headwise.training.targets import Finder, Row, Target, choose_finder, kind_of

_TENSOR_OF_SIDE = {"article": "input_ids", "summary": "labels", "query": "query_ids"}


@dataclass(frozen=True)
class TaggedExamples:
    """Examples whose first rows also have `pos` and `ner`, a label per word."""

    examples: Examples
    tags: Sequence[Tags]

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, index: int, /) -> Row:
        row = self.examples[index]
        return {**row, "pos": self.tags[index].pos, "ner": self.tags[index].ner} if index < len(self.tags) else row

    def __iter__(self) -> Iterator[Row]:
        return chain(map(self.__getitem__, range(len(self.tags))), islice(rows_of(self.examples), len(self.tags), None))


@dataclass(frozen=True)
class Guide:
    targets: Sequence[Target]  # of the first examples
    rows: Side | None  # a teacher has a target for each attending word; otherwise one set of words serves them all


def guide_batch(
    guides: Sequence[Guide], examples: Sequence[int], batch: Mapping[str, Tensor]
) -> Float[Tensor, "batch guide row key"]:
    """Cut as the batch is, with each row summing to 1, or to 0 where there is nothing to aim at."""
    rows = max(batch[_TENSOR_OF_SIDE[guide.rows]].shape[1] if guide.rows else 1 for guide in guides)
    table = np.zeros((len(examples), len(guides), rows, keys := batch["input_ids"].shape[1]), np.float32)
    for (place, example), (number, guide) in product(enumerate(examples), enumerate(guides)):
        if example < len(guide.targets):
            target = guide.targets[example][:rows, :keys]
            table[place, number, : len(target), : target.shape[1]] = target
    return torch.from_numpy(table / np.maximum(table.sum(-1, keepdims=True), 1e-30))


def supervise(
    summarizer: Trainable, supervision: Sequence[Supervision], examples: Examples, max_words: int, summary_words: int
) -> list[Guide]:
    """Tell the model which heads are supervised, and give the guides that its batches must carry."""
    if not supervision:
        return []
    if not isinstance(summarizer, CopySummarizer):
        raise HeadwiseError("supervision applies to Headwise's own models. Leave it out to fine-tune this checkpoint.")
    guides = []
    for each in supervision:
        kinds = [kind_of(Head.parse(name), summarizer, "The supervised model") for name in each.heads]
        rows = list(islice(rows_of(examples), each.articles))
        find: Finder = choose_finder(each, kinds, rows, summary_words)
        targets = []
        with progress(f"finding targets for {each.heads[0]}", len(rows)) as advance:
            for row in rows:
                targets.append(find(row, Record("", row["article"], query=row.get("query")).text(max_words)))
                advance(1)
        if not any(target.any() for target in targets):
            raise HeadwiseError(f"The first {len(rows)} training articles hold nothing to draw {each.heads[0]} toward.")
        guides.append(Guide(targets, None if each.teacher is None else kinds[0].queries))
    summarizer.model.supervision = supervision
    return guides
