"""A Hugging Face T5, BART, Pegasus or Marian checkpoint as a Summarizer."""

import re
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from headwise.config import Decoding
from headwise.errors import HeadwiseError
from headwise.files import digest
from headwise.heads.alignment import Alignment
from headwise.heads.edits import HeadEdit
from headwise.heads.head import Head, Kind, transformer_kinds
from headwise.heads.layer import LayerAttention, Links, Listener, PieceRows, Tokens
from headwise.heads.recorded import ForcedTexts
from headwise.models.evaluating import evaluating
from headwise.models.hub.decoding import generate_settings, search_size
from headwise.models.hub.families import FAMILIES
from headwise.models.hub.generation_config import make_savable
from headwise.models.hub.pieces import Pieces, PieceSplitter
from headwise.models.hub.search import generate
from headwise.models.hub.wrapping import replaced, wrap
from headwise.models.lengths import check_tokens, opening
from headwise.models.padding import model_inputs, padded
from headwise.models.saving import folder_to_save_in
from headwise.models.search_budget import fitting_batches
from headwise.models.summarizer import IGNORED, Article, AttentionParts, Forced, NextTokens, Parts, Trainable
from headwise.models.summary import Summary
from headwise.text.words import Text, split_words


class HubSummarizer(Trainable):
    def __init__(self, model: Any, tokenizer: Any, name: str) -> None:
        config = model.config
        self.model, self.name = model, name
        self.facts = {"architecture": config.model_type, "parameters": model.num_parameters()}
        self.own_decoding = dict((getattr(config, "task_specific_params", None) or {}).get("summarization", {}))
        self.facts["prefix"] = self.own_decoding.pop("prefix", getattr(config, "prefix", None)) or ""
        if not isinstance(self.facts["prefix"], str):
            raise HeadwiseError(f"{name} has a prefix that is not text. Correct it in config.json.")
        self.splitter = PieceSplitter(tokenizer, self.facts["prefix"])
        self.limit: int | None = getattr(config, "max_position_embeddings", None)  # T5's positions are relative

        self._modules = {
            kind: [module for path, module in model.named_modules() if re.fullmatch(pattern, path)]
            for kind, pattern in FAMILIES[config.model_type].items()
        }
        heads = [
            getattr(config, f"{side}_attention_heads", config.num_attention_heads) for side in ("encoder", "decoder")
        ]
        self.kinds = transformer_kinds(len(self._modules["encoder"]), heads[0], len(self._modules["cross"]), heads[1])
        self._written: dict[str, array[int]] = {}  # the tokens behind the plain texts that `summarize` has given out
        # Two lengths, so that the check has padding to mask.
        trial = self._forced_inputs(
            *(
                [split(text).ids[:8] for text in ("It is so.", "So")]
                for split in (self.splitter.article, self.splitter.summary)
            )
        )
        with evaluating(model):
            self._wrapper = wrap(model, self._modules, self.kinds, lambda: model(**trial, use_cache=False).logits, name)

    @classmethod
    def load(cls, name: str) -> "HubSummarizer":
        model, loading = AutoModelForSeq2SeqLM.from_pretrained(
            name, attn_implementation="eager", dtype=torch.float32, trust_remote_code=False, output_loading_info=True
        )
        if missing := loading["missing_keys"]:
            raise HeadwiseError(f"{name} lacks {len(missing)} of a summarizer's weights, such as {sorted(missing)[0]}.")
        return cls(model, AutoTokenizer.from_pretrained(name, trust_remote_code=False), name)

    def make_savable(self) -> None:
        make_savable(self.model, self.own_decoding, self.name)

    def save(self, folder: str | Path) -> None:
        folder = folder_to_save_in(self, folder)
        self.make_savable()
        self.model.save_pretrained(folder)
        self.splitter.tokenizer.save_pretrained(folder)

    def _within_limits(self, text: Text, what: str) -> Text:
        split = self.splitter.article if what == "article" else self.splitter.summary
        if not (kept := self._fit(text, split)) and what == "article":
            raise HeadwiseError(
                f"The first word of the article {opening(text.text)} alone passes the {self.limit} pieces "
                f"that {self.name} reads. Mend or remove the article."
            )
        check_tokens(kept, len(split(kept.text).ids), what)
        return kept

    def source_links(self, article: Text) -> Alignment:
        return Alignment.of(self.splitter.article(article.text).spans, article)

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
        return generate_settings(config, self.own_decoding, asked, self.name, self.limit, self.model.config.vocab_size)

    def summarize(self, articles: Sequence[Article], decoding: Decoding | None = None) -> list[str]:
        """Callers hand these texts back to `attend` and `log_probs`, so tokens that a text would not give are kept."""
        found = HubSummarizer.search(self, articles, decoding)
        for article, summary in zip(articles, found, strict=True):
            self._written.pop(key := self._key(article, summary.text), None)
            if summary.ids and list(summary.ids) != self.splitter.summary(summary.text).ids:
                self._written[key] = array("i", summary.ids)
        return [summary.text for summary in found]

    @torch.inference_mode()
    def search(self, articles: Sequence[Article], decoding: Decoding | None = None) -> list[Summary]:
        if not (sources := self._sources(articles)):
            return []
        settings, found = self.decoding_settings(decoding), []
        with self._running():
            for batch in fitting_batches(sources, max(map(len, sources)), *search_size(settings)):
                found += generate(self._wrapper, self._inputs(batch, None), settings)
        texts = self.splitter.decode(found)
        return [Summary(text, tuple(ids), self.splitter.digest) for text, ids in zip(texts, found, strict=True)]

    def log_probs(self, articles: Sequence[Article], summaries: Sequence[Forced]) -> NextTokens:
        targets = [
            self._own_ids(article, summary) or self._target(Summary.of(summary).text)
            for article, summary in zip(articles, summaries, strict=True)
        ]
        sources = self._sources(articles)
        with self._running():
            logits = self.model(**self._forced_inputs(sources, targets), use_cache=False).logits
        return NextTokens(logits.float().log_softmax(-1), padded(targets, IGNORED).to(logits.device))

    @torch.inference_mode()
    def record(self, article: Article, summary: Forced, listener: Listener) -> ForcedTexts:
        article, ids, summary = self.readable(article), self._own_ids(article, summary), Summary.of(summary)
        if ids:
            written, target = split_words(summary.text), self.splitter.written(ids, summary.text, self.limit)
        else:
            written = self.readable_summary(summary.text)
            target = self.splitter.summary(written.text)
        source, texts = self.splitter.article(article.text), ForcedTexts(article, written)
        read, emitted = Alignment.of(source.spans, article), Alignment.of(target.spans, written)
        fed = Alignment.of([None, *target.spans[:-1]], written)  # a step is fed the piece before the one it emits
        sides = {"encoder": (read, read), "cross": (emitted, read), "decoder": (fed, fed)}

        spell = self.splitter.tokenizer.convert_ids_to_tokens
        pieces, steps = spell(source.ids), spell(target.ids)
        tokens = {"encoder": Tokens(pieces), "cross": Tokens(pieces, steps), "decoder": Tokens(["", *steps[:-1]])}

        def hear(kind: Kind, number: int, rows: PieceRows, queries: int) -> None:
            links = Links(sides[kind.name][0], {kind.keys: sides[kind.name][1]}, tokens[kind.name])
            listener(LayerAttention(kind, number, texts.by_side(), links, rows, queries))

        with self._running(), ExitStack() as listening:
            for kind in self.kinds:
                for number, tap in enumerate(self._wrapper.taps[kind.name]):
                    listening.enter_context(replaced(tap, "listener", partial(hear, kind, number)))
            inputs = self._forced_inputs([source.ids], [target.ids])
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
        self, articles: Sequence[str], summaries: Sequence[str], max_words: int, max_summary_words: int
    ) -> dict[str, Tensor]:
        def ids(texts: Sequence[str], words: int, what: str, split: Callable[[str], Pieces]) -> list[list[int]]:
            return [split(self._within_limits(split_words(text, words), what).text).ids for text in texts]

        sources = ids(articles, max_words, "article", self.splitter.article)
        targets = ids(summaries, max_summary_words, "summary", self.splitter.summary)
        return model_inputs(sources, targets, self.model.config.pad_token_id)

    @contextmanager
    def edited(self, edits: Mapping[Head, HeadEdit] | Mapping[str, HeadEdit]) -> Iterator[None]:
        with super().edited(edits), self._wrapper.installed():
            yield

    @contextmanager
    def _running(self) -> Iterator[None]:
        with evaluating(self.model), self._wrapper.installed():
            yield

    def _edits_of(self, kind: str, layer: int) -> dict[int, HeadEdit]:
        return self._wrapper.taps[kind][layer].edits

    def _key(self, article: Article, summary: str) -> str:
        return digest(self.readable(article).text, summary)

    def _own_ids(self, article: Article, summary: Forced) -> list[int] | None:
        """The tokens of a summary that a search with this vocabulary wrote."""
        if isinstance(summary, str):
            return list(self._written.get(self._key(article, summary), ())) if self._written else None
        return list(summary.ids) if summary.ids and summary.vocabulary == self.splitter.digest else None

    def _forced_inputs(self, sources: Sequence[list[int]], targets: Sequence[list[int]]) -> dict[str, Tensor]:
        """The decoder starts with the token that the search starts with."""
        configs = (self.model.generation_config, self.model.config)
        starts = (getattr(each, f"{name}_token_id", None) for each in configs for name in ("decoder_start", "bos"))
        start: Any = next(
            (token for token in starts if token in range(self.model.config.vocab_size)), self.model.config.pad_token_id
        )
        fed = padded([[start, *target[:-1]] for target in targets], self.model.config.pad_token_id)
        return self._inputs(sources, None) | {"decoder_input_ids": fed.to(self.model.device)}

    def _sources(self, articles: Sequence[Article]) -> list[list[int]]:
        return [self.splitter.article(self.readable(article).text).ids for article in articles]

    def _target(self, summary: str) -> list[int]:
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

    def _fit(self, text: Text, split: Callable[[str], Pieces]) -> Text:
        """The most whole words that stay within the model's hard limit."""
        while self.limit and len((pieces := split(text.text)).ids) > self.limit:
            links = Alignment.of(pieces.spans, text)
            beyond = links.word[links.piece >= self.limit - 1]  # the end token takes the last position
            text = text.first(int(beyond.min()) if len(beyond) else max(0, len(text) - 1))
        return text
