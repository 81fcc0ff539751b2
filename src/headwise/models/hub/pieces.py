"""An article in its prompt, and a summary, as a Hugging Face model's pieces with their character offsets."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from os.path import commonprefix
from typing import Any

from headwise.errors import HeadwiseError
from headwise.files import digest
from headwise.models.hub.encoding import Encoder
from headwise.models.prompts import Prompt
from headwise.text.words import Span

LINE_BREAK = "<n>"  # Pegasus's sentence marker
Frame = tuple[list[int], list[int]]  # the special tokens that a tokenizer puts before and after any text
Linked = Sequence[tuple[int, Span | None]]


@dataclass(frozen=True)
class Pieces:
    """Ids as the model takes them. The span of a special token, or of a piece of the prompt, is None."""

    ids: list[int]
    spans: list[Span | None]


class PieceSplitter:
    """For an encoder-decoder. `embeddings` is how many tokens the model has."""

    def __init__(self, tokenizer: Any, prefix: str | Prompt, embeddings: int | None = None) -> None:
        self.prompt = prefix if isinstance(prefix, Prompt) else Prompt((prefix, ""))
        self.tokenizer, self.prefix, self._embeddings = tokenizer, self.prompt.texts[0], embeddings
        self._encoder = Encoder(tokenizer, "".join(self.prompt.texts))
        vocabulary = tokenizer.get_vocab()
        self._line_break, self.digest = vocabulary.get(LINE_BREAK), digest(vocabulary)[:16]
        self._source_frame = self._target_frame = _frame(tokenizer, text="a")
        if getattr(tokenizer, "tgt_lang", None):  # mBART marks each side with its language
            self._target_frame = _frame(tokenizer, text_target="a")
        if self.prompt.chat:
            self._source_frame = [], []
        self.article = lru_cache(maxsize=64)(self._article)  # every pass over an article asks again
        self._summary_pieces = lru_cache(maxsize=64)(self._summary)

    def _article(self, text: str, columns: tuple[tuple[str, str], ...] = ()) -> Pieces:
        filled = self.prompt.filled(text, dict(columns))
        first, last = filled.article
        lead = len(filled.text[:first].rstrip(" "))  # a space belongs to the word after it

        def in_article(span: Span | None) -> Span | None:
            if span is None or (span[0] < lead and span[1] <= lead) or span[0] >= last:
                return None
            return span[0] - first, span[1] - first

        pieces = self._encoder.prompt(filled.text, filled.values)
        return self._framed([(piece, in_article(span)) for piece, span in pieces], self._source_frame)

    def summary(self, text: str) -> Pieces:
        return self._summary_pieces(text)

    def _summary(self, text: str) -> Pieces:
        pieces: list[tuple[int, Span | None]] = []
        shift = 0
        for line in [text] if self._line_break is None else text.split("\n"):
            pieces += [(self._line_break, None)] if shift else []
            pieces += [(piece, (start + shift, end + shift)) for piece, (start, end) in self._encoder.text(line, True)]
            shift += len(line) + 1
        return self._framed(pieces, self._target_frame)

    @property
    def language(self) -> int | None:
        """The first mBART puts a summary's language after its end token, and starts the decoder with it."""
        return closing[-1] if len(closing := self._target_frame[1]) > 1 else None

    def written(self, ids: list[int], text: str, limit: int | None = None) -> Pieces:
        """The pieces that a search wrote, with their places in the text that they decode to.

        A summary that was cut off gets an end token as its last target, so that its last piece is read too.
        """
        ids = ids if self._has_ended(ids) else [*ids, *self._target_frame[1][:1]][:limit]
        if (split_again := self.summary(text)).ids == ids:
            return split_again
        ends = [len(commonprefix([part, text])) for part in self.decode([ids[:count] for count in range(len(ids) + 1)])]
        added = self.tokenizer.added_tokens_decoder.items()
        special = {*self.tokenizer.all_special_ids, *(number for number, token in added if token.special)}
        special.add(self._line_break)
        # A piece that adds no whole character, as a lone space or the first byte of an `é`, belongs to the next one.
        spans = [(start, max(end, start + 1)) for start, end in zip(ends, ends[1:], strict=False)]
        return Pieces(ids, [None if piece in special else span for piece, span in zip(ids, spans, strict=True)])

    def decode(self, ids: Any) -> list[str]:
        texts = self.tokenizer.batch_decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return [text if self._line_break is None else text.replace(LINE_BREAK, "\n") for text in texts]

    def spelled(self, ids: list[int]) -> list[str]:
        """A model may have more embeddings than its tokenizer has tokens."""
        names = self.tokenizer.convert_ids_to_tokens(ids)
        return [name or f"<token {number}>" for number, name in zip(ids, names, strict=True)]

    def _has_ended(self, ids: list[int]) -> bool:
        return ids[-1:] == self._target_frame[1][:1]

    def _framed(self, pieces: Linked, frame: Frame) -> Pieces:
        framed = [*((piece, None) for piece in frame[0]), *pieces, *((piece, None) for piece in frame[1])]
        ids = [piece for piece, _ in framed]
        if self._embeddings is not None and (highest := max(ids, default=0)) >= self._embeddings:
            raise HeadwiseError(
                f"The tokenizer makes {self.spelled([highest])[0]!r} token {highest:,}, and the model has only "
                f"{self._embeddings:,} embeddings. Save the model after resize_token_embeddings, or name the "
                "tokenizer that it was trained with: --tokenizer."
            )
        return Pieces(ids, [span for _, span in framed])


class AnswerSplitter(PieceSplitter):
    """For a decoder-only model, whose summary goes on from the prompt. Any of `ends` ends it."""

    def __init__(self, tokenizer: Any, prompt: Prompt, embeddings: int, ends: Sequence[int]) -> None:
        super().__init__(tokenizer, prompt, embeddings)
        after = prompt.after_summary.lstrip()
        of_template = [number for number, name in self._encoder.control.items() if after.startswith(name)]
        self.ends = list(dict.fromkeys([*of_template, *ends]))
        self._source_frame, self._target_frame = (self._source_frame[0], []), ([], self.ends[:1])
        self._line_break = None

    def _summary(self, text: str) -> Pieces:
        """After a line break, since at the start of a text some tokenizers add a space."""
        opening, body = "\n" + self.prompt.before_summary, text.strip()
        shift = len(text) - len(text.lstrip()) - len(opening)
        pieces = self._encoder.text(opening + body) if body else []
        linked = [(piece, (start + shift, end + shift)) for piece, (start, end) in pieces if end > 1]
        return self._framed(linked, self._target_frame)

    def decode(self, ids: Any) -> list[str]:
        return [text.strip() for text in super().decode([row[:-1] if self._has_ended(row) else row for row in ids])]

    def _has_ended(self, ids: list[int]) -> bool:
        return bool(ids) and ids[-1] in self.ends


def _frame(tokenizer: Any, **text: str) -> Frame:
    found = tokenizer(**text, return_special_tokens_mask=True)
    ids, special = found["input_ids"], found["special_tokens_mask"]
    return ids[: special.index(0)], ids[len(ids) - special[::-1].index(0) :]
