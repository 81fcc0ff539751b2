"""The one interface. Everything downstream of a model sees a Summarizer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from headwise.config import Decoding
from headwise.errors import HeadwiseError
from headwise.heads.alignment import Alignment
from headwise.heads.edits import HeadEdit
from headwise.heads.head import Head, Kind
from headwise.heads.layer import Listener
from headwise.heads.recorded import ArticleAttention, ForcedTexts, PieceAttention, PieceRecorder, WordRecorder
from headwise.models.lengths import check_characters, check_tokens
from headwise.models.summary import Summary
from headwise.text.words import Text, split_words

IGNORED = -100  # the label of padding, as Trainer expects it

Article = str | Text
Forced = str | Summary  # a summary that the model is made to write


@dataclass(frozen=True)
class NextTokens:
    """A teacher-forced pass: step t predicts `targets[:, t]`, which is IGNORED on padding."""

    log_probs: Float[Tensor, "article step token"]
    targets: Int[Tensor, "article step"]
    unknown: int | None = None  # the target that stands for a word that the model cannot write

    def target_log_probs(self) -> Float[Tensor, " step"]:
        """Each target's log-probability, one article after another and without the padding."""
        return self.log_probs.gather(2, self.targets.clamp_min(0)[..., None])[..., 0][self.targets != IGNORED]


@dataclass(frozen=True)
class AttentionParts:
    """One layer of one kind of attention."""

    module: nn.Module  # the innermost module whose output this layer's edits change
    values: nn.Module | None  # its first call in a pass gives every key's values: [batch, key, heads * head width]
    output: Float[Tensor, "width values"] | None  # what mixes the heads' contexts, if anything does
    mixer: nn.Module | None = None  # the module that does so. It is given them as [batch, position, values].


@dataclass(frozen=True)
class Parts:
    """Where a model keeps what the probes and the interventions listen to."""

    network: nn.Module
    embedding: nn.Module  # its first call in a pass embeds the article's pieces
    encoder_layers: Sequence[nn.Module]  # each gives [batch, piece, width], alone or first in a tuple
    attention: Mapping[str, Sequence[AttentionParts]]  # by kind
    other_embeddings: Sequence[nn.Module] = ()  # as `embedding`, for a model that reads the article in several ways
    blocks: Sequence[nn.Module] = ()  # if given, a repeated pass remembers only these modules' outputs, to save memory


class Summarizer(ABC):
    """An article given as a string is cut at `max_words` words; one given as a `Text` is read as it is."""

    name: str
    kinds: list[Kind]
    max_words: int = 400
    copy_head: Head | None = None
    saved_decoding = Decoding()  # what its study decoded with
    facts: dict[str, Any]  # for run.json: what the model is, and how it was trained
    pruned: frozenset[Head] = frozenset()  # heads whose learned gates are closed, or whose output weights are 0

    _own_record: Callable[[Article, Forced, Listener], ForcedTexts] | None = None

    def __init_subclass__(cls) -> None:
        """Earlier releases called `summarize` and `read`, so a subclass that overrides only those is still obeyed."""
        own = vars(cls)
        if "summarize" in own and "search" not in own:
            cls.search = Summarizer.search  # type: ignore[method-assign]
        if "read" in own and "record" not in own and cls.record is not Summarizer.record:
            cls._own_record, cls.record = cls.record, Summarizer.record  # type: ignore[assignment, method-assign]

    def heads(self) -> list[Head]:
        return [head for kind in self.kinds for head in kind.all_heads()]

    def prompt_columns(self) -> Sequence[str]:
        """The corpus's columns that its prompt names beside the article."""
        return ()

    def readable(self, article: Article) -> Text:
        """The words that the model reads: all of a `Text`, unless they pass the model's hard limit."""
        text = split_words(article, self.max_words) if isinstance(article, str) else article.first(len(article))
        if not text:
            raise HeadwiseError("An article is empty: there is nothing to summarize.")
        check_characters(text, "article")
        return self._within_limits(text, "article")

    def most_readable(self, article: Text) -> Text:
        """As many of its words as the model can read. One that states no limit gets as many as it was trained on."""
        return self.readable(article.first(self.max_words))

    def check_forced(self, article: Text, summary: Forced) -> None:
        """Refuse a summary that could not be forced whole after this article."""
        self.readable_summary(Summary.of(summary).text)

    def readable_summary(self, summary: str) -> Text:
        """As `readable`, for a summary that is to be forced. Long work calls this first, to be refused at once."""
        check_characters(text := split_words(summary), "summary")
        return self._within_limits(text, "summary")

    def _within_limits(self, text: Text, what: str) -> Text:
        """A model whose tokens are not words counts them here."""
        check_tokens(text, len(text), what)
        return text

    def source_links(self, article: Text) -> Alignment:
        """How the keys of a head that attends to this article map onto its words."""
        return Alignment.of(article.offsets, article)

    def pieces_per_word(self, article: Text) -> Float[np.ndarray, " word"]:
        return self.source_links(article).pieces_per_word()

    def article_start(self, article: Text) -> int:
        """The place in the model's input of the key that `source_links` calls 0."""
        return 0

    def attention_on_repeats(self, length: int, seed: int) -> Float[Tensor, "head query key"] | None:
        """A decoder-only model's attention on a start token, `length` random tokens, and the same tokens again."""
        return None

    def parts(self) -> Parts | None:
        """Without them, nothing is reused between passes, and values, states and gradients cannot be probed."""
        return None

    def record(self, article: Article, summary: Forced, listener: Listener) -> ForcedTexts:
        """One teacher-forced pass, which shows each layer's attention to the listener and keeps none.

        A model implements this. One that has only `read`, or only `attend`, is heard after its pass.
        """
        text = Summary.of(summary).text
        if type(self).read is not Summarizer.read:
            whole = self.read(article, text)
        elif type(self).attend is not Summarizer.attend:
            whole = next(self.attend([article], [text])).as_pieces(self.kinds)
        else:
            raise NotImplementedError(f"{type(self).__name__} must implement `record`.")
        for layer in whole.each_layer(self.kinds):
            listener(layer)
        return whole.texts

    def record_scored(self, article: Text, summaries: Iterable[tuple[Forced, Listener]]) -> Iterator[NextTokens]:
        """`record` and `log_probs` for each summary of one article. Heads that read no summary may go unheard."""
        for summary, listener in summaries:
            self.record(article, summary, listener)
            with torch.inference_mode():
                scored = self.log_probs([article], [summary])
            yield scored

    def read(self, article: Article, summary: Forced) -> PieceAttention:
        """Every layer's whole matrices, between the model's own pieces."""
        recorder = PieceRecorder()
        return recorder.attention(self.kinds, (self._own_record or self.record)(article, summary, recorder))

    def _asked(self, decoding: Decoding | None) -> dict[str, Any]:
        """The settings that replace the architecture's or the checkpoint's defaults."""
        chosen = (self.saved_decoding, decoding or Decoding())
        return {name: value for each in chosen for name, value in each.model_dump(exclude_none=True).items()}

    @abstractmethod
    def decoding_settings(self, decoding: Decoding | None = None) -> dict[str, Any]:
        """The checkpoint's own settings for summarization, with those of `decoding` in their place."""

    @abstractmethod
    def summarize(self, articles: Sequence[Article], decoding: Decoding | None = None) -> list[str]: ...

    def search(self, articles: Sequence[Article], decoding: Decoding | None = None) -> list[Summary]:
        """As `summarize`, with the tokens that were written. A model whose texts split back exactly needs no more."""
        return list(map(Summary.of, self.summarize(articles, decoding)))

    def summarize_exactly(self, article: Article, decoding: Decoding | None = None) -> str:
        return self.summarize([article], decoding)[0]

    def attend(self, articles: Sequence[Article], summaries: Sequence[Forced]) -> Iterator[ArticleAttention]:
        """Word-level attention from a teacher-forced pass, one article at a time so that memory stays flat."""
        for article, summary in zip(articles, summaries, strict=True):
            recorder = WordRecorder()
            yield recorder.attention(self.kinds, self.record(article, summary, recorder))

    @abstractmethod
    def log_probs(self, articles: Sequence[Article], summaries: Sequence[Forced]) -> NextTokens:
        """Differentiable next-token log-probabilities."""

    def repeatable(self, articles: Sequence[Article], summaries: Sequence[Forced]) -> Callable[[int], NextTokens]:
        """`log_probs`, to be called many times, each on a batch of so many copies."""
        return lambda copies: self.log_probs([*articles] * copies, [*summaries] * copies)

    def summary_pass(self, article: Article, summary: Forced) -> Callable[[], NextTokens] | None:
        """`log_probs` of one article, to be called many times under `on_article` edits. The prompt is read once."""
        return None

    def free_steps(self, forced: NextTokens) -> NextTokens:
        """The steps at which the model chooses the token. A loss counts only these."""
        return forced

    @abstractmethod
    def _edits_of(self, kind: str, layer: int) -> dict[int, HeadEdit]:
        """The live table of edits that one attention module obeys, by head."""

    def edited_heads(self) -> list[Head]:
        return [head for head in self.heads() if head.head in self._edits_of(head.kind, head.layer)]

    def check_heads(self, heads: Iterable[Head]) -> None:
        known = set(self.heads())
        if unknown := [str(head) for head in heads if head not in known]:
            sizes = ", ".join(f"{kind.name} has {kind.layers} layers of {kind.heads} heads" for kind in self.kinds)
            raise HeadwiseError(f"{self.name} has no head {unknown[0]}: {sizes or 'it has no heads'}, counted from 0.")

    @contextmanager
    def edited(self, edits: Mapping[Head, HeadEdit] | Mapping[str, HeadEdit]) -> Iterator[None]:
        """Run the block under these edits. They are undone however it ends."""
        named = {Head.parse(head) if isinstance(head, str) else Head(*head): edit for head, edit in edits.items()}
        self.check_heads(named)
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

    def make_savable(self) -> None:
        """Mend whatever would stop the model from being saved, and say so. Training calls this before it starts."""

    @abstractmethod
    def save(self, folder: Path) -> None: ...
