"""Makes a Summarizer of a word model: the copy transformer, one of its variants, or a recurrent model."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from headwise.config import Decoding, validated
from headwise.console import say
from headwise.errors import HeadwiseError, check_format
from headwise.files import read_json
from headwise.heads.alignment import Alignment
from headwise.heads.edits import HeadEdit
from headwise.heads.head import Head, Kind
from headwise.heads.layer import LayerAttention, Links, Listener
from headwise.heads.recorded import ForcedTexts, rows_of
from headwise.models.devices import evaluating, overriding
from headwise.models.head_outputs import without_output
from headwise.models.lengths import MAX_TOKENS, check_search, check_tokens, fitting_batches
from headwise.models.summarizer import (
    Article,
    AttentionParts,
    Forced,
    NextTokens,
    Parts,
    Summary,
    SummarySteps,
    Trainable,
    model_inputs,
    padded,
)
from headwise.models.weights import folder_to_save_in
from headwise.models.word.base import CHECKPOINT_FORMAT, TINY, Cache, WordModel, shift_right
from headwise.models.word.beam import Search, beam_search
from headwise.models.word.copy_transformer import CopyTransformer, VariantTransformer
from headwise.models.word.multihead import Heads, listening
from headwise.models.word.recurrent import RecurrentModel
from headwise.models.word.vocabulary import BREAK, END, PAD, START, UNKNOWN, Vocabulary, detokenize, summary_tokens
from headwise.text.sentences import sentence_ranges
from headwise.text.words import Span, Text, list_words, split_words

PAPER_DECODING = Decoding(
    beams=10, min_length=35, max_length=100, length_penalty=0.9, coverage_penalty=5.0, block_ngrams=3
)
MODELS = {model.config_class.model_type: model for model in (CopyTransformer, VariantTransformer, RecurrentModel)}


class CopySummarizer(Trainable):
    max_words: int

    def __init__(self, model: WordModel, vocabulary: Vocabulary, name: str = "copy transformer") -> None:
        self.model, self.vocabulary, self.name, self.max_words = model, vocabulary, name, model.config.max_words
        self.kinds, self.copy_head, self._modules = model.kinds(), model.copy_head, model.attention_layers()
        self.facts = {"architecture": model.config.model_type, "parameters": model.num_parameters()}

    @property
    def tokenizer(self) -> Vocabulary:
        return self.vocabulary

    @cached_property
    def _without_output(self) -> frozenset[Head]:
        return without_output(self) - {self.copy_head}

    @property
    def pruned(self) -> frozenset[Head]:  # type: ignore[override]
        gates = ((head, self._modules[head.kind][head.layer].gates) for head in self.heads())
        closed = frozenset(head for head, gate in gates if gate is not None and gate.settled()[head.head] == 0)
        return closed | self._without_output

    @classmethod
    def load(cls, folder: Path) -> "CopySummarizer":
        config = read_json(folder / "config.json")
        check_format(config.get("format"), CHECKPOINT_FORMAT, folder)
        model, loading = MODELS[config["model_type"]].from_pretrained(folder, output_loading_info=True)
        vocabulary = Vocabulary.load(folder)
        if loading["missing_keys"] or loading["unexpected_keys"] or len(vocabulary) != model.config.vocab_size:
            raise HeadwiseError(f"{folder} is damaged: its weights, settings and vocabulary do not fit together.")
        return cls(model, vocabulary, str(folder))

    def save(self, folder: str | Path) -> None:
        folder = folder_to_save_in(self, folder)
        self.model.save_pretrained(folder)
        self.vocabulary.save(folder)

    def decoding_settings(self, decoding: Decoding | None = None) -> dict[str, Any]:
        asked = self._asked(decoding)
        if asked.pop("repetition_penalty", 1) != 1:
            raise HeadwiseError("repetition_penalty applies to Hugging Face models only. Use block_ngrams.")
        if self.copy_head is None and asked.setdefault("coverage_penalty", 0.0):
            raise HeadwiseError("coverage_penalty counts the copy head's attention, and this model does not copy.")
        settings = validated(Decoding, PAPER_DECODING.model_dump() | asked, f"Decoding with {self.name}").model_dump()
        check_search(settings["beams"], settings["max_length"])
        return settings

    def search(self, articles: Sequence[Article], decoding: Decoding | None = None) -> list[Summary]:
        if not articles:
            return []
        texts = [self.readable(article) for article in articles]
        exempt = (BREAK, self.vocabulary.ids.get(".", BREAK))
        search = Search(**self.decoding_settings(decoding), end=END, exempt=exempt)
        batches = fitting_batches(texts, max(map(len, texts)), search.beams, search.max_length)
        with evaluating(self.model):
            return [Summary(text) for batch in batches for text in self._search(batch, search)]

    @torch.inference_mode()
    def _search(self, texts: Sequence[Text], search: Search) -> list[str]:
        sources, extras = zip(*(self.vocabulary.encode_article(text.words) for text in texts), strict=True)
        encoded = self._encode(model_inputs(sources, None, PAD) | self._queries(texts))
        written = beam_search(_Stepper(self.model, encoded), encoded.ids.new_full((len(texts),), START), search)
        return [
            detokenize(self.vocabulary.decode(ids, extra), text)
            for ids, extra, text in zip(written, extras, texts, strict=True)
        ]

    def parts(self) -> Parts:
        attention = {
            kind: [AttentionParts(module, module.value, module.output_weight(), module.output) for module in modules]
            for kind, modules in self._modules.items()
        }
        model = self.model
        return Parts(model, model.embedding, model.residual_encoder_layers(), attention, model.other_embeddings())

    def log_probs(self, articles: Sequence[Article], summaries: Sequence[Forced]) -> NextTokens:
        texts = [self.readable(article) for article in articles]
        targets = (summary_tokens(self.readable_summary(Summary.of(summary).text).text) for summary in summaries)
        inputs = self._inputs([text.words for text in texts], targets) | self._queries(texts)
        with evaluating(self.model):
            probabilities = self.model.probabilities(*self._force(inputs), inputs["input_ids"])
        return NextTokens((probabilities + TINY).log(), inputs["labels"], UNKNOWN)

    def training_batch(
        self,
        articles: Sequence[str],
        summaries: Sequence[str],
        max_words: int,
        max_summary_words: int,
        queries: Sequence[str | None] | None = None,
    ) -> dict[str, Tensor]:
        sources = [list_words(article, max_words) for article in articles]
        targets = [summary_tokens(summary)[:max_summary_words] for summary in summaries]
        for what, texts, rows in (("article", articles, sources), ("summary", summaries, targets)):
            for text, row in zip(texts, rows, strict=True):
                if len(row) > MAX_TOKENS[what]:
                    check_tokens(split_words(text, len(row)), len(row), what)
        inputs = self._inputs(sources, targets)
        if inputs["attention_mask"].all():  # The fastest attention kernels take no mask.
            del inputs["attention_mask"]
        pairs = zip(articles, queries or [None] * len(articles), strict=True)
        return inputs | self._queries(Text(a, split_words(a, max_words).offsets, query) for a, query in pairs)

    @torch.inference_mode()
    def record(self, article: Article, summary: Forced, listener: Listener) -> ForcedTexts:
        article, text = self.readable(article), Summary.of(summary).text
        written, tokens = self.readable_summary(text), summary_tokens(text)
        spans = _token_spans(written)
        # A step emits one token and is fed the one before: the last emits the end, and the first is fed the start.
        emitted, fed = Alignment.of([*spans, None], written), Alignment.of([None, *spans], written)
        sides = {"article": self.source_links(article), "summary": emitted}
        if (query := query_of(article, self.max_words) if self.model.reads_query else None) is not None:
            sides["query"] = Alignment.of(query.offsets, query)
        texts = ForcedTexts(article, written, None, query)

        def hear(kind: Kind, number: int, calls: list[Tensor], weights: Tensor) -> None:
            """A recurrent decoder calls once a step, so its rows wait for the last."""
            calls.append(weights[0])
            if kind.queries != "summary" or sum(call.shape[1] for call in calls) > len(tokens):
                whole = calls[0] if len(calls) == 1 else torch.cat(calls, 1)
                calls.clear()
                queries, keys = (fed, fed) if kind.keys == "summary" else (sides[kind.queries], sides[kind.keys])
                links, rows = Links(queries, {kind.keys: keys}), partial(rows_of, whole)
                listener(
                    LayerAttention(kind, number, texts.by_side(), links, rows, whole.shape[1], None, whole.is_cuda)
                )

        taps = {
            module: partial(hear, kind, number, [])
            for kind in self.kinds
            for number, module in enumerate(self._modules[kind.name])
        }
        with evaluating(self.model), listening(taps):
            states, _ = self._force(self._inputs([article.words], [tokens]) | self._queries([article]))
            gate = self.copy_head and self.model.gate(states)[0, :, 0].float().sigmoid().cpu()[emitted.piece].numpy()
        return replace(texts, copy_gate=gate)

    def summary_steps(self, article: Text, summary: Text, targets: list[int]) -> SummarySteps:
        extra = self.vocabulary.encode_article(article.words)[1]
        links = Alignment.of(_token_spans(summary), summary)
        return SummarySteps(links, lambda token: f" {self.vocabulary.decode([token], extra)[0]}", UNKNOWN)

    def _within_limits(self, text: Text, what: str) -> Text:
        check_tokens(text, len(text) if what == "article" else len(summary_tokens(text.text)), what)
        return text

    def _edits_of(self, kind: str, layer: int) -> dict[int, HeadEdit]:
        return self._modules[kind][layer].edits

    def _inputs(self, articles: Sequence[Sequence[str]], summaries: Iterable[Sequence[str]]) -> dict[str, Tensor]:
        sources, extras = zip(*map(self.vocabulary.encode_article, articles), strict=True)
        copyable = extras if self.copy_head else [{} for _ in extras]
        targets = [self.vocabulary.encode_summary(*pair) for pair in zip(summaries, copyable, strict=True)]
        return model_inputs(sources, targets, PAD)

    def _queries(self, articles: Iterable[Text]) -> dict[str, Tensor]:
        if not self.model.reads_query:
            return {}
        queries = (query_of(text, self.max_words) for text in articles)
        return {"query_ids": padded([self.vocabulary.encode_query(query.words) for query in queries], PAD)}

    def _encode(self, inputs: dict[str, Tensor]) -> Cache:
        """Encode the articles. `inputs` are also moved to the model's device in place, since callers use them again."""
        is_padded = not inputs["attention_mask"].all()
        inputs.update({name: tensor.to(self.model.device) for name, tensor in inputs.items()})
        mask = inputs["attention_mask"] if is_padded else None  # Masking takes as long as the softmax.
        return self.model.encode(inputs["input_ids"], mask, inputs.get("query_ids"))

    def _force(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor | None]:
        encoded = self._encode(inputs)
        fed = shift_right(inputs["labels"])
        with overriding("written", dict.fromkeys(_edited_modules(self.model), fed[:, 1:])):
            return self.model.decode(fed, encoded)


def query_of(article: Text, max_words: int) -> Text:
    """Return co-attention's second input: the article's query, or its first sentence if the query has no words."""
    query = split_words(article.query or "", max_words + 1)
    if len(query) > max_words:
        say(f"Warning: queries of more than {max_words} words are cut there.", once=True)
    return query.first(max_words) or article.first(sentence_ranges(article)[0][1])


def _token_spans(summary: Text) -> list[Span | None]:
    """Return the characters of each of the summary's tokens. A sentence marker has none."""
    offsets = iter(summary.offsets)
    return [None if token == "\n" else next(offsets) for token in summary_tokens(summary.text)]


def _edited_modules(model: WordModel) -> list[Heads]:
    return [module for modules in model.attention_layers().values() for module in modules if module.edits]


class _Stepper:
    """Presents a word model as the cached decoder that beam search needs."""

    def __init__(self, model: WordModel, encoded: Cache) -> None:
        self.model, self.encoded, self.edited = model, encoded, _edited_modules(model)
        # These are each hypothesis's tokens, from the start token on.
        self.fed = encoded.ids.new_empty(len(encoded.ids), 0)

    def step(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        self.beams = tokens.shape[1]  # This is 1 at the first step.
        self.fed = torch.cat([self.fed, tokens.reshape(-1, 1)], 1)
        with overriding("written", dict.fromkeys(self.edited, self.fed[:, 1:])):
            states, copying = self.model.decode(self.fed[:, -1:], self.encoded)
        log_probs = self.model.probabilities(states, copying, self.encoded.ids).log_()
        log_probs[..., [PAD, UNKNOWN, START]] = -torch.inf
        log_probs[..., END].clamp_(min=-1e4)  # A hypothesis can always end, even under a saturated gate.
        return log_probs, log_probs.new_zeros(*tokens.shape, 1) if copying is None else copying

    def select(self, articles: Tensor, parents: Tensor) -> None:
        self.encoded.select(articles, rows := (articles[:, None] * self.beams + parents).flatten())
        self.fed = self.fed[rows]
