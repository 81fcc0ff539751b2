"""The copy transformer as a Summarizer."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from headwise.attention.alignment import Alignment
from headwise.attention.edits import HeadEdit
from headwise.attention.heads import Head, transformer_kinds
from headwise.attention.multihead import MultiHeadAttention
from headwise.attention.reading import PieceReading
from headwise.config import Decoding, validated
from headwise.corpus.words import list_words, split_words
from headwise.decoding.beam import Search, beam_search
from headwise.errors import HeadwiseError, check_format
from headwise.files import read_json
from headwise.models.copy_transformer import CHECKPOINT_FORMAT, COPY_HEAD, TINY, CopyTransformer, Encoded, shift_right
from headwise.models.detokenize import detokenize
from headwise.models.padding import model_inputs
from headwise.models.summarizer import Article, AttentionParts, NextTokens, Parts, Trainable
from headwise.models.vocabulary import BREAK, END, PAD, START, UNKNOWN, Vocabulary, summary_tokens

PAPER_DECODING = Decoding(
    beams=10, min_length=35, max_length=100, length_penalty=0.9, coverage_penalty=5.0, block_ngrams=3
)


class CopySummarizer(Trainable):
    def __init__(self, model: CopyTransformer, vocabulary: Vocabulary, name: str = "copy transformer") -> None:
        config = model.config
        self.model, self.vocabulary, self.name, self.max_words = model, vocabulary, name, config.max_words
        self.kinds = transformer_kinds(config.encoder_layers, config.heads, config.decoder_layers, config.heads)
        self.copy_head = Head("cross", config.decoder_layers - 1, COPY_HEAD)
        self.facts = {"architecture": config.model_type, "parameters": model.num_parameters()}
        self._modules: dict[str, list[MultiHeadAttention]] = {
            "encoder": [layer.attention for layer in model.encoder],
            "cross": [layer.cross_attention for layer in model.decoder],
            "decoder": [layer.self_attention for layer in model.decoder],
        }

    @classmethod
    def load(cls, folder: Path) -> "CopySummarizer":
        check_format(read_json(folder / "config.json").get("format"), CHECKPOINT_FORMAT, folder)
        model, loading = CopyTransformer.from_pretrained(folder, output_loading_info=True)
        vocabulary = Vocabulary.load(folder)
        if loading["missing_keys"] or len(vocabulary) != model.config.vocab_size:
            raise HeadwiseError(f"{folder} is damaged: its weights, settings and vocabulary do not fit together.")
        return cls(model, vocabulary, str(folder))

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)
        self.vocabulary.save(folder)

    def decoding_settings(self, decoding: Decoding | None = None) -> dict[str, Any]:
        settings = PAPER_DECODING.model_dump() | self._asked(decoding)
        return validated(Decoding, settings, f"Decoding with {self.name}").model_dump()

    @torch.inference_mode()
    def summarize(self, articles: Sequence[Article], decoding: Decoding | None = None) -> list[str]:
        if not articles:
            return []
        texts = [self.readable(article) for article in articles]
        sources, extras = zip(*(self.vocabulary.encode_article(text.words) for text in texts), strict=True)
        encoded = self.model.eval().encode(**model_inputs(sources, None, PAD, self.model.device))
        exempt = (BREAK, self.vocabulary.ids.get(".", BREAK))
        search = Search(**self.decoding_settings(decoding), end=END, exempt=exempt)
        found = beam_search(_Stepper(self.model, encoded), encoded.ids.new_full((len(texts),), START), search)
        return [
            detokenize(self.vocabulary.decode(ids, extra), text)
            for ids, extra, text in zip(found, extras, texts, strict=True)
        ]

    def parts(self) -> Parts:
        attention = {
            kind: [AttentionParts(module, module.value, module.output.weight) for module in modules]
            for kind, modules in self._modules.items()
        }
        return Parts(self.model, self.model.embedding, list(self.model.encoder), attention)

    def log_probs(self, articles: Sequence[Article], summaries: Sequence[str]) -> NextTokens:
        inputs = self._inputs([self.readable(article).words for article in articles], map(summary_tokens, summaries))
        probabilities = self.model.probabilities(*self._force(inputs), inputs["input_ids"])
        return NextTokens((probabilities + TINY).log(), inputs["labels"], UNKNOWN)

    def training_batch(
        self, articles: Sequence[str], summaries: Sequence[str], max_words: int, max_summary_words: int
    ) -> dict[str, Tensor]:
        sources = [list_words(article, max_words) for article in articles]
        inputs = self._inputs(sources, (summary_tokens(summary)[:max_summary_words] for summary in summaries))
        if inputs["attention_mask"].all():  # the fastest attention kernels take no mask
            del inputs["attention_mask"]
        return inputs

    def _edits_of(self, kind: str, layer: int) -> dict[int, HeadEdit]:
        return self._modules[kind][layer].edits

    def _inputs(self, articles: Sequence[Sequence[str]], summaries: Iterable[Sequence[str]]) -> dict[str, Tensor]:
        sources, extras = zip(*map(self.vocabulary.encode_article, articles), strict=True)
        targets = [self.vocabulary.encode_summary(*pair) for pair in zip(summaries, extras, strict=True)]
        return model_inputs(sources, targets, PAD)

    def _force(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        inputs.update({name: tensor.to(self.model.device) for name, tensor in inputs.items()})
        encoded = self.model.eval().encode(inputs["input_ids"], inputs["attention_mask"])
        return self.model.decode(shift_right(inputs["labels"]), encoded)

    @torch.inference_mode()
    def read(self, article: Article, summary: str) -> PieceReading:
        article, written, tokens = self.readable(article), split_words(summary), summary_tokens(summary)
        recorded: dict[str, list[Tensor]] = {kind: [] for kind in self._modules}
        try:
            for kind, modules in self._modules.items():
                for module in modules:
                    module.recorder = recorded[kind]
            states, _ = self._force(self._inputs([article.words], [tokens]))
        finally:
            for modules in self._modules.values():
                for module in modules:
                    module.recorder = None

        offsets = iter(written.offsets)
        spans = [None if token == "\n" else next(offsets) for token in tokens]
        source = self.source_links(article)
        emitted, fed = Alignment.of([*spans, None], written), Alignment.of([None, *spans], written)
        sides = {"encoder": (source, source), "cross": (emitted, source), "decoder": (fed, fed)}
        layers = {kind: [layer[0] for layer in recorded[kind]] for kind in sides}
        gate = self.model.gate(states)[0, :, 0].float().sigmoid().cpu()
        return PieceReading(article, written, layers, sides, gate[emitted.piece].numpy())


class _Stepper:
    """The model as beam search's cached decoder."""

    def __init__(self, model: CopyTransformer, encoded: Encoded) -> None:
        self.model, self.encoded = model, encoded

    def step(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        self.beams = tokens.shape[1]
        states, copying = self.model.decode(tokens.reshape(-1, 1), self.encoded)
        log_probs = self.model.probabilities(states, copying, self.encoded.ids).log_()
        log_probs[..., [PAD, UNKNOWN, START]] = -torch.inf
        log_probs[..., END].clamp_(min=-1e4)  # a hypothesis can always end, even under a saturated gate
        return log_probs, copying

    def select(self, articles: Tensor, parents: Tensor) -> None:
        encoded, rows = self.encoded, (articles[:, None] * self.beams + parents).flatten()
        some_finished = len(articles) < len(encoded.ids)
        for cache in encoded.layers:
            assert cache.past is not None
            cache.past = cache.past[0].index_select(0, rows), cache.past[1].index_select(0, rows)
            if some_finished:
                cache.source = cache.source[0][articles], cache.source[1][articles]
        encoded.ids = encoded.ids[articles]
        encoded.allowed = None if encoded.allowed is None else encoded.allowed[articles]
