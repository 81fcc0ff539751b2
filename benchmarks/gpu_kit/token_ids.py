"""Training articles as compressed token ids. An article's unknown words keep ids of their own, and lose their text."""

import bz2
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Int

from headwise.errors import HeadwiseError
from headwise.models.summarizer import IGNORED
from headwise.models.word.vocabulary import END, PAD, Vocabulary, summary_tokens
from headwise.text.sentences import one_sentence_per_line
from headwise.text.words import list_words

STORED = np.dtype(">u2")


@dataclass(frozen=True)
class Padded:
    sources: Int[np.ndarray, "article word"]
    labels: Int[np.ndarray, "article token"]


def check_fits_16_bits(vocabulary: Vocabulary, max_words: int) -> None:
    if len(vocabulary) + max_words > (limit := np.iinfo(STORED).max + 1):
        raise HeadwiseError(f"The vocabulary and max_words must sum to at most {limit:,}. Lower either in the profile.")


def encode(rows: Iterable[Mapping[str, Any]], vocabulary: Vocabulary, max_words: int, max_summary_words: int) -> bytes:
    """Each article, an end token, its summary, and another. bzip2 finds much of a summary in its article."""
    ids: list[int] = []
    for row in rows:
        source, extra = vocabulary.encode_article(list_words(row["article"], max_words))
        summary = summary_tokens(one_sentence_per_line(row["summary"]))[:max_summary_words]
        ids += [*source, END, *vocabulary.encode_summary(summary, extra)]
    return bz2.compress(np.array(ids, STORED).tobytes())


def decode(parts: Sequence[bytes], max_words: int, max_summary_words: int) -> Padded:
    ids = np.frombuffer(b"".join(map(bz2.decompress, parts)), STORED).astype(np.int32)
    texts = np.split(ids, np.flatnonzero(ids == END) + 1)[:-1]
    sources = np.full((len(texts) // 2, max_words), PAD, np.int32)
    labels = np.full((len(sources), max_summary_words + 1), IGNORED, np.int32)
    for row, (source, summary) in enumerate(zip(texts[::2], texts[1::2], strict=True)):
        sources[row, : len(source) - 1], labels[row, : len(summary)] = source[:-1], summary
    return Padded(sources, labels)
