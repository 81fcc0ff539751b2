"""What Hugging Face's encoder-decoders and decoder-only models have in common as Summarizers."""

from abc import abstractmethod
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from headwise.config import Decoding
from headwise.console import say
from headwise.errors import HeadwiseError
from headwise.files import digest
from headwise.heads.alignment import Alignment
from headwise.heads.edits import HeadEdit
from headwise.heads.head import Head, Kind
from headwise.heads.layer import PieceRows
from headwise.models.evaluating import evaluating
from headwise.models.head_outputs import without_output
from headwise.models.hub.generation_config import make_savable
from headwise.models.hub.pieces import Pieces, PieceSplitter
from headwise.models.hub.wrapping import Wrapper, plain_outputs, replaced
from headwise.models.lengths import MAX_TOKENS, opening
from headwise.models.saving import folder_to_save_in
from headwise.models.summarizer import Article, Forced, Trainable
from headwise.models.summary import Summary
from headwise.text.words import Text

Hearer = Callable[[Kind, int, PieceRows, int], None]  # given a layer's kind, number, rows, and how many rows there are


class HubModel(Trainable):
    splitter: PieceSplitter
    _wrapper: Wrapper

    def __init__(self, model: Any, name: str) -> None:
        self.model, self.name = model, name
        self.facts = {"architecture": model.config.model_type, "parameters": model.num_parameters()}
        self.facts |= {"dtype": str(model.dtype).removeprefix("torch."), "device": model.device.type}
        self.own_decoding: dict[str, Any] = {}  # its settings for the task of summarization
        self._written: dict[str, array[int]] = {}  # the tokens behind the plain texts that `summarize` has given out

    def note(self, sentence: str) -> None:
        """Tell the user now, and the report's reader later."""
        if sentence not in self.facts.setdefault("notes", []):
            self.facts["notes"].append(sentence)
            say(sentence)

    @cached_property
    def pruned(self) -> frozenset[Head]:  # type: ignore[override]
        return without_output(self)

    def prompt_columns(self) -> Sequence[str]:
        return self.splitter.prompt.columns

    def most_readable(self, article: Text) -> Text:
        return self.readable(self._fit_article(article, max(MAX_TOKENS["article"], self._context() or 0)))

    @abstractmethod
    def _context(self) -> int | None:
        """How many tokens the model is made to read, if it says."""

    def make_savable(self) -> None:
        make_savable(self.model, self.own_decoding, self.name)

    def save(self, folder: str | Path) -> None:
        folder = folder_to_save_in(self, folder)
        self.make_savable()
        self.model.save_pretrained(folder)
        self.splitter.tokenizer.save_pretrained(folder)

    def summarize(self, articles: Sequence[Article], decoding: Decoding | None = None) -> list[str]:
        """Callers hand these texts back to `attend` and `log_probs`, so tokens that a text would not give are kept."""
        found = HubModel.search(self, articles, decoding)
        for article, summary in zip(articles, found, strict=True):
            self._written.pop(key := self._key(article, summary.text), None)
            if summary.ids and list(summary.ids) != self.splitter.summary(summary.text).ids:
                self._written[key] = array("i", summary.ids)
        return [summary.text for summary in found]

    def search(self, articles: Sequence[Article], decoding: Decoding | None = None) -> list[Summary]:
        if not (sources := [self._source(self.readable(article)) for article in articles]):
            return []
        settings = self.decoding_settings(decoding)
        with self._running():
            found = self._generate(sources, settings)
        texts = self.splitter.decode(found)
        return [Summary(text, tuple(ids), self.splitter.digest) for text, ids in zip(texts, found, strict=True)]

    @abstractmethod
    def _generate(self, sources: Sequence[Pieces], settings: dict[str, Any]) -> list[list[int]]:
        """Each article's summary, up to and with the end token if one was written."""

    @contextmanager
    def edited(self, edits: Mapping[Head, HeadEdit] | Mapping[str, HeadEdit]) -> Iterator[None]:
        with super().edited(edits), self._wrapper.installed():
            yield

    @contextmanager
    def _running(self) -> Iterator[None]:
        with evaluating(self.model), plain_outputs(self.model), self._wrapper.installed():
            yield

    @contextmanager
    def _listening(self, hear: Hearer) -> Iterator[None]:
        with self._running(), ExitStack() as listening:
            for kind in self.kinds:
                for number, tap in enumerate(self._wrapper.taps[kind.name]):
                    listening.enter_context(replaced(tap, "listener", partial(hear, kind, number)))
            yield

    def _edits_of(self, kind: str, layer: int) -> dict[int, HeadEdit]:
        return self._wrapper.taps[kind][layer].edits

    def _source(self, article: Text) -> Pieces:
        return self.splitter.article(article.text, article.columns)

    def _target(self, summary: Text) -> Pieces:
        return self.splitter.summary(summary.text)

    def _key(self, article: Article, summary: str) -> str:
        return digest((text := self.readable(article)).text, text.columns, summary)

    def _own_ids(self, article: Article, summary: Forced) -> list[int] | None:
        """The tokens of a summary that a search with this vocabulary wrote."""
        if isinstance(summary, str):
            return list(self._written.get(self._key(article, summary), ())) if self._written else None
        return list(summary.ids) if summary.ids and summary.vocabulary == self.splitter.digest else None

    def _fit_article(self, text: Text, limit: int | None) -> Text:
        if not (kept := fit(text, self._source, limit)):
            raise HeadwiseError(
                f"The first word of the article {opening(text.text)} alone passes the {limit} pieces "
                f"that {self.name} reads, with the prompt. Mend or remove the article, or shorten the prompt."
            )
        return kept


def fit(text: Text, split: Callable[[Text], Pieces], limit: int | None) -> Text:
    """The most whole words that stay within `limit` pieces."""
    while limit and text and (excess := len((pieces := split(text)).ids) - limit) > 0:
        links = Alignment.of(pieces.spans, text)
        beyond = links.word[links.piece > links.piece.max() - excess] if len(links.piece) else links.word
        text = text.first(int(beyond.min()) if len(beyond) else len(text) - 1)
    return text
