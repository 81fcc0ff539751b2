"""A Hugging Face encoder-decoder as a Summarizer."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from headwise.config import Decoding, Loading
from headwise.errors import HeadwiseError
from headwise.heads.alignment import Alignment
from headwise.heads.head import Kind, transformer_kinds
from headwise.heads.layer import LayerAttention, Links, Listener, PieceRows, Tokens
from headwise.heads.recorded import ForcedTexts
from headwise.models.evaluating import evaluating
from headwise.models.hub.base import HubModel, fit
from headwise.models.hub.chat import whole_prompt
from headwise.models.hub.checkpoints import load_network, load_tokenizer, tokenizer_source
from headwise.models.hub.decoding import generate_settings, search_size
from headwise.models.hub.families import FAMILIES
from headwise.models.hub.pieces import Pieces, PieceSplitter
from headwise.models.hub.search import generate
from headwise.models.hub.wrapping import plain_outputs, replaced, wrap
from headwise.models.lengths import check_tokens, opening
from headwise.models.padding import model_inputs, padded
from headwise.models.search_budget import fitting_batches
from headwise.models.summarizer import IGNORED, Article, AttentionParts, Forced, NextTokens, Parts
from headwise.models.summary import Summary
from headwise.text.words import Text, split_words


class HubSummarizer(HubModel):
    def __init__(self, model: Any, tokenizer: Any, name: str, loading: Loading | None = None) -> None:
        super().__init__(model, name)
        config = model.config
        self.own_decoding = dict((getattr(config, "task_specific_params", None) or {}).get("summarization", {}))
        self.facts["prefix"] = self.own_decoding.pop("prefix", getattr(config, "prefix", None)) or ""
        if not isinstance(self.facts["prefix"], str):
            raise HeadwiseError(f"{name} has a prefix that is not text. Correct it in config.json.")
        prompt = whole_prompt(tokenizer, loading or Loading(), name, self.facts["prefix"])
        self.facts |= {"prefix": prompt.texts[0], "prompt": str(prompt)}
        tables = (model.get_input_embeddings(), model.get_output_embeddings())
        self.splitter = PieceSplitter(tokenizer, prompt, max(len(table.weight) for table in tables))
        if (language := self.splitter.language) and model.generation_config.decoder_start_token_id is None:
            self.own_decoding.setdefault("decoder_start_token_id", language)
        self.limit: int | None = getattr(config, "max_position_embeddings", None)  # T5's positions are relative

        self._modules = {
            kind: [module for path, module in model.named_modules() if re.fullmatch(pattern, path)]
            for kind, pattern in FAMILIES[config.model_type].items()
        }
        heads = [
            getattr(config, f"{side}_attention_heads", config.num_attention_heads) for side in ("encoder", "decoder")
        ]
        self.kinds = transformer_kinds(len(self._modules["encoder"]), heads[0], len(self._modules["cross"]), heads[1])
        # Two lengths, so that the check has padding to mask.
        pieces = [self.splitter.summary(text).ids[:8] for text in ("It is so.", "So")]
        trial = self._forced_inputs(pieces, pieces)
        with evaluating(model), plain_outputs(model):
            self._wrapper = wrap(model, self._modules, self.kinds, lambda: model(**trial, use_cache=False).logits, name)

    @classmethod
    def load(cls, name: str) -> "HubSummarizer":
        return cls(load_network(name, Loading(device="cpu")), load_tokenizer(tokenizer_source(name, None)), name)

    def _within_limits(self, text: Text, what: str) -> Text:
        kept = self._fit_article(text, self.limit) if what == "article" else fit(text, self._target, self.limit)
        check_tokens(kept, len((self._source if what == "article" else self._target)(kept).ids), what)
        return kept

    def source_links(self, article: Text) -> Alignment:
        return Alignment.of(self._source(article).spans, article)

    def parts(self) -> Parts:
        encoder, t5 = self.model.get_encoder(), self.model.config.model_type == "t5"
        attention = {
            kind: [
                AttentionParts(each, each.v if t5 else each.v_proj, (each.o if t5 else each.out_proj).weight)
                for each in modules
            ]
            for kind, modules in self._modules.items()
        }
        return Parts(self.model, encoder.embed_tokens, list(encoder.block if t5 else encoder.layers), attention)

    def decoding_settings(self, decoding: Decoding | None = None) -> dict[str, Any]:
        config, asked = self.model.generation_config, self._asked(decoding)
        vocabulary = self.model.config.vocab_size
        return generate_settings(config, self.own_decoding, asked, self.name, self.limit, vocabulary, self.note)

    @torch.inference_mode()
    def _generate(self, sources: Sequence[Pieces], settings: dict[str, Any]) -> list[list[int]]:
        rows = [source.ids for source in sources]
        batches = fitting_batches(rows, max(map(len, rows)), *search_size(settings))
        return [ids for batch in batches for ids in generate(self._wrapper, self._inputs(batch, None), settings)]

    def log_probs(self, articles: Sequence[Article], summaries: Sequence[Forced]) -> NextTokens:
        targets = [
            self._own_ids(article, summary) or self._whole_target(Summary.of(summary).text)
            for article, summary in zip(articles, summaries, strict=True)
        ]
        inputs = self._forced_inputs(self._sources(articles), targets)
        with self._running(), replaced(self._wrapper.state, "written", inputs["decoder_input_ids"][:, 1:]):
            logits = self.model(**inputs, use_cache=False).logits
        return NextTokens(logits.float().log_softmax(-1), padded(targets, IGNORED).to(logits.device))

    @torch.inference_mode()
    def record(self, article: Article, summary: Forced, listener: Listener) -> ForcedTexts:
        article, ids, summary = self.readable(article), self._own_ids(article, summary), Summary.of(summary)
        if ids:
            written, target = split_words(summary.text), self.splitter.written(ids, summary.text, self.limit)
        else:
            written = self.readable_summary(summary.text)
            target = self.splitter.summary(written.text)
        source, texts = self._source(article), ForcedTexts(article, written)
        read, emitted = Alignment.of(source.spans, article), Alignment.of(target.spans, written)
        fed = Alignment.of([None, *target.spans[:-1]], written)  # a step is fed the piece before the one it emits
        sides = {"encoder": (read, read), "cross": (emitted, read), "decoder": (fed, fed)}

        pieces, steps = self.splitter.spelled(source.ids), self.splitter.spelled(target.ids)
        tokens = {"encoder": Tokens(pieces), "cross": Tokens(pieces, steps), "decoder": Tokens(["", *steps[:-1]])}

        def hear(kind: Kind, number: int, rows: PieceRows, queries: int) -> None:
            links = Links(sides[kind.name][0], {kind.keys: sides[kind.name][1]}, tokens[kind.name])
            listener(LayerAttention(kind, number, texts.by_side(), links, rows, queries))

        inputs = self._forced_inputs([source.ids], [target.ids])
        with self._listening(hear), replaced(self._wrapper.state, "written", inputs["decoder_input_ids"][:, 1:]):
            states = self.model.get_encoder()(input_ids=inputs["input_ids"]).last_hidden_state
            self.model.get_decoder()(
                input_ids=inputs["decoder_input_ids"], encoder_hidden_states=states, use_cache=False
            )
        return texts

    def free_steps(self, forced: NextTokens) -> NextTokens:
        """bart-large-cnn's search opens with `<s>` however unlikely the model finds it, and a head can move that."""
        opening = self.own_decoding.get("forced_bos_token_id", self.model.generation_config.forced_bos_token_id)
        if opening is None or (forced.targets[:, 0] != opening).any():
            return forced
        return NextTokens(forced.log_probs[:, 1:], forced.targets[:, 1:])

    def training_batch(
        self, articles: Sequence[Article], summaries: Sequence[str], max_words: int, max_summary_words: int
    ) -> dict[str, Tensor]:
        def ids(texts: Sequence[Article], words: int, what: str) -> list[list[int]]:
            cut = (split_words(text, words) if isinstance(text, str) else text.first(words) for text in texts)
            split = self._source if what == "article" else self._target
            return [split(self._within_limits(text, what)).ids for text in cut]

        sources, targets = ids(articles, max_words, "article"), ids(summaries, max_summary_words, "summary")
        return model_inputs(sources, targets, self.model.config.pad_token_id)

    def _forced_inputs(self, sources: Sequence[list[int]], targets: Sequence[list[int]]) -> dict[str, Tensor]:
        """The decoder starts with the token that the search starts with."""
        configs = (self.model.generation_config, self.model.config)
        starts = [self.own_decoding.get("decoder_start_token_id")]
        starts += [getattr(each, f"{name}_token_id", None) for each in configs for name in ("decoder_start", "bos")]
        start: Any = next(
            (token for token in starts if token in range(self.model.config.vocab_size)), self.model.config.pad_token_id
        )
        fed = padded([[start, *target[:-1]] for target in targets], self.model.config.pad_token_id)
        return self._inputs(sources, None) | {"decoder_input_ids": fed.to(self.model.device)}

    def _sources(self, articles: Sequence[Article]) -> list[list[int]]:
        return [self._source(self.readable(article)).ids for article in articles]

    def _whole_target(self, summary: str) -> list[int]:
        self.readable_summary(summary)
        ids = self.splitter.summary(summary).ids
        if self.limit and len(ids) > self.limit:
            raise HeadwiseError(
                f"The summary that begins {opening(summary)} is longer than the {self.limit} pieces "
                f"that {self.name} can write. Shorten or remove it."
            )
        return ids

    def _inputs(self, sources: Sequence[list[int]], targets: Sequence[list[int]] | None) -> dict[str, Tensor]:
        return model_inputs(sources, targets, self.model.config.pad_token_id, self.model.device)
