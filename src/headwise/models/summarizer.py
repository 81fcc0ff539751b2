"""The one interface. Everything downstream of a model sees a Summarizer."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from torch import Tensor

from headwise.attention.edits import HeadEdit
from headwise.attention.heads import Head, Kind
from headwise.attention.reading import Reading
from headwise.config import Decoding
from headwise.corpus.words import Text, split_words
from headwise.errors import HeadwiseError

IGNORED = -100  # the label of padding, as Trainer expects it

Article = str | Text


@dataclass(frozen=True)
class NextTokens:
    """A teacher-forced pass: step t predicts `targets[:, t]`, which is IGNORED on padding."""

    log_probs: Float[Tensor, "article step token"]
    targets: Int[Tensor, "article step"]


class Summarizer(ABC):
    """An article given as a string is cut at `max_words` words; one given as a `Text` is read as it is."""

    name: str
    kinds: list[Kind]
    max_words: int = 400
    copy_head: Head | None = None
    saved_decoding = Decoding()  # what its study decoded with
    facts: dict[str, Any]  # for run.json: what the model is, and how it was trained

    def heads(self) -> list[Head]:
        return [head for kind in self.kinds for head in kind.all_heads()]

    def readable(self, article: Article) -> Text:
        """The words that the model reads: all of a `Text`, unless they pass the model's hard limit."""
        text = split_words(article, self.max_words) if isinstance(article, str) else article.first(len(article))
        if not text:
            raise HeadwiseError("An article is empty: there is nothing to summarize.")
        return text

    def pieces_per_word(self, article: Text) -> Float[np.ndarray, " word"]:
        return np.ones(len(article), dtype=np.float32)

    def _asked(self, decoding: Decoding | None) -> dict[str, Any]:
        """The settings that replace the architecture's or the checkpoint's defaults."""
        chosen = (self.saved_decoding, decoding or Decoding())
        return {name: value for each in chosen for name, value in each.model_dump(exclude_none=True).items()}

    @abstractmethod
    def decoding_settings(self, decoding: Decoding | None = None) -> dict[str, Any]:
        """The checkpoint's own settings for summarization, with those of `decoding` in their place."""

    @abstractmethod
    def summarize(self, articles: Sequence[Article], decoding: Decoding | None = None) -> list[str]: ...

    @abstractmethod
    def attend(self, articles: Sequence[Article], summaries: Sequence[str]) -> Iterator[Reading]:
        """Word-level attention from a teacher-forced pass, one article at a time so that memory stays flat."""

    @abstractmethod
    def log_probs(self, articles: Sequence[Article], summaries: Sequence[str]) -> NextTokens:
        """Differentiable next-token log-probabilities."""

    @abstractmethod
    def _edits_of(self, kind: str, layer: int) -> dict[int, HeadEdit]:
        """The live table of edits that one attention module obeys, by head."""

    @contextmanager
    def edited(self, edits: Mapping[Head, HeadEdit] | Mapping[str, HeadEdit]) -> Iterator[None]:
        """Run the block under these edits. They are undone however it ends."""
        named = {Head.parse(head) if isinstance(head, str) else Head(*head): edit for head, edit in edits.items()}
        if unknown := [str(head) for head in named if head not in self.heads()]:
            sizes = ", ".join(f"{kind.name} has {kind.layers} layers of {kind.heads} heads" for kind in self.kinds)
            raise HeadwiseError(f"{self.name} has no head {unknown[0]}: {sizes}, counted from 0.")
        tables = {head: self._edits_of(head.kind, head.layer) for head in named}
        before = [(table, dict(table)) for table in tables.values()]
        try:
            for head, edit in named.items():
                tables[head][head.head] = edit
            yield
        finally:
            for table, entries in before:
                table.clear()
                table.update(entries)


class Trainable(Summarizer):
    """A Summarizer that Trainer can train: `model(**batch)["loss"]` is the mean loss per token."""

    model: Any

    @abstractmethod
    def training_batch(
        self, articles: Sequence[str], summaries: Sequence[str], max_words: int, max_summary_words: int
    ) -> dict[str, Tensor]: ...

    @abstractmethod
    def save(self, folder: Path) -> None: ...
