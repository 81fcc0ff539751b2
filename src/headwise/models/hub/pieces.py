"""A Hugging Face tokenizer's pieces with their character offsets. Text that spells a special token is ordinary text."""

import re
from dataclasses import dataclass
from functools import lru_cache
from os.path import commonprefix
from typing import Any

from tokenizers import Regex, Tokenizer, models, pre_tokenizers

from headwise.errors import HeadwiseError
from headwise.files import digest
from headwise.text.words import Span

LINE_BREAK = "<n>"  # Pegasus's sentence marker


@dataclass(frozen=True)
class Pieces:
    """Ids as the model takes them. The span of a special token, or of the task prefix, is None."""

    ids: list[int]
    spans: list[Span | None]


class PieceSplitter:
    def __init__(self, tokenizer: Any, prefix: str) -> None:
        self.tokenizer, self.prefix = tokenizer, prefix
        if not tokenizer.is_fast and not hasattr(tokenizer, "spm_source"):
            raise HeadwiseError(f"{type(tokenizer).__name__} gives no character offsets. Save a fast tokenizer.")
        self._backend = _plain_text_backend(tokenizer) if tokenizer.is_fast else None
        vocabulary = tokenizer.get_vocab()
        self._line_break, self.digest = vocabulary.get(LINE_BREAK), digest(vocabulary)[:16]
        # The special tokens that the tokenizer puts before and after any text.
        frame = tokenizer("a", return_special_tokens_mask=True)
        ids, special = frame["input_ids"], frame["special_tokens_mask"]
        self._opening, self._closing = ids[: special.index(0)], ids[len(ids) - special[::-1].index(0) :]
        self.article = lru_cache(maxsize=64)(self._article)  # every pass over an article asks again
        self._summary_pieces = lru_cache(maxsize=64)(self._summary)

    def _article(self, text: str) -> Pieces:
        shift, prefix_end = len(self.prefix), len(self.prefix.rstrip())
        return self._framed(
            [
                (piece, None if start < prefix_end and end <= prefix_end else (start - shift, end - shift))
                for piece, (start, end) in self._split(self.prefix + text, target=False)
            ]
        )

    def summary(self, text: str) -> Pieces:
        return self._summary_pieces(text)

    def _summary(self, text: str) -> Pieces:
        pieces: list[tuple[int, Span | None]] = []
        shift = 0
        for line in [text] if self._line_break is None else text.split("\n"):
            pieces += [(self._line_break, None)] if shift else []
            pieces += [(piece, (start + shift, end + shift)) for piece, (start, end) in self._split(line, target=True)]
            shift += len(line) + 1
        return self._framed(pieces)

    def written(self, ids: list[int], text: str, limit: int | None = None) -> Pieces:
        """The pieces that a search wrote, with their places in the text that they decode to.

        A summary that was cut off gets an end token as its last target, so that its last piece is read too.
        """
        ids = ids if ids[-1:] == self._closing[-1:] else [*ids, *self._closing[-1:]][:limit]
        if (split_again := self.summary(text)).ids == ids:
            return split_again
        ends = [len(commonprefix([part, text])) for part in self.decode([ids[:count] for count in range(len(ids) + 1)])]
        special = {*self.tokenizer.all_special_ids, self._line_break}
        # A piece that adds no whole character, as a lone space or the first byte of an `é`, belongs to the next one.
        spans = [(start, max(end, start + 1)) for start, end in zip(ends, ends[1:], strict=False)]
        return Pieces(ids, [None if piece in special else span for piece, span in zip(ids, spans, strict=True)])

    def decode(self, ids: Any) -> list[str]:
        texts = self.tokenizer.batch_decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return [text if self._line_break is None else text.replace(LINE_BREAK, "\n") for text in texts]

    def _framed(self, pieces: list[tuple[int, Span | None]]) -> Pieces:
        framed = [*((piece, None) for piece in self._opening), *pieces, *((piece, None) for piece in self._closing)]
        return Pieces([piece for piece, _ in framed], [span for _, span in framed])

    def _split(self, text: str, target: bool) -> list[tuple[int, Span]]:
        if self._backend is not None:
            encoding = self._backend.encode(text, add_special_tokens=False)
            return list(zip(encoding.ids, encoding.offsets, strict=True))
        # Marian has no fast tokenizer, but its SentencePiece models know their offsets.
        tokenizer = self.tokenizer
        vocabulary = tokenizer.target_encoder if target and tokenizer.separate_vocabs else tokenizer.encoder
        found = (tokenizer.spm_target if target else tokenizer.spm_source).encode(text, return_type="offset_mapping")
        ids = [vocabulary.get(piece, vocabulary[tokenizer.unk_token]) for piece in found["pieces"]]
        return list(zip(ids, found["offsets"], strict=True))


def _plain_text_backend(tokenizer: Any) -> Tokenizer:
    """A copy that never cuts, never pads, and never finds a special token in the text."""
    backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    backend.no_truncation()
    backend.no_padding()
    backend.encode_special_tokens = True
    if isinstance(backend.model, models.Unigram):  # it also holds them as ordinary pieces, so break them up
        openings = "|".join(f"{re.escape(name[0])}(?={re.escape(name[1:])})" for name in tokenizer.all_special_tokens)
        steps = [backend.pre_tokenizer, pre_tokenizers.Split(Regex(openings), "merged_with_previous")]
        backend.pre_tokenizer = pre_tokenizers.Sequence([step for step in steps if step is not None])
    return backend
