"""A Hugging Face T5, BART, Pegasus or Marian checkpoint as a Summarizer."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, GenerationConfig
from transformers.modeling_outputs import BaseModelOutput

from headwise.config import Decoding
from headwise.errors import HeadwiseError
from headwise.heads.alignment import Alignment
from headwise.heads.edits import HeadEdit
from headwise.heads.head import Head, transformer_kinds
from headwise.heads.recorded import PieceAttention
from headwise.models.hub.decoding import generate_settings, search_size
from headwise.models.hub.families import FAMILIES
from headwise.models.hub.generation_config import make_savable
from headwise.models.hub.interception import Interceptor, StepCounter
from headwise.models.hub.pieces import Pieces, PieceSplitter
from headwise.models.hub.shared_source import shared_source
from headwise.models.lengths import check_tokens, opening
from headwise.models.padding import model_inputs
from headwise.models.saving import folder_to_save_in
from headwise.models.search_budget import fitting_batches
from headwise.models.summarizer import Article, AttentionParts, NextTokens, Parts, Trainable
from headwise.text.words import Text, split_words


class _Decoded(str):
    """A summary with the pieces that the search chose. Splitting its text again need not give the same ones."""

    ids: list[int]


class HubSummarizer(Trainable):
    def __init__(self, model: Any, tokenizer: Any, name: str) -> None:
        config = model.config
        model.set_attn_implementation("eager")  # the fused back ends neither return weights nor call softmax
        self.model, self.name = model, name
        self.facts = {"architecture": config.model_type, "parameters": model.num_parameters()}
        self.own_decoding = dict((config.task_specific_params or {}).get("summarization", {}))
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
        counter = StepCounter(model.get_decoder())
        self._interceptors = {
            kind: [Interceptor(module, None if kind == "encoder" else counter) for module in modules]
            for kind, modules in self._modules.items()
        }

    @classmethod
    def load(cls, name: str) -> "HubSummarizer":
        model, loading = AutoModelForSeq2SeqLM.from_pretrained(
            name, attn_implementation="eager", trust_remote_code=False, output_loading_info=True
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
        if not (sources := self._sources(articles)):
            return []
        batches = fitting_batches(sources, max(map(len, sources)), *search_size(self.decoding_settings(decoding)))
        return [summary for batch in batches for summary in self.splitter.decode(self._search(batch, decoding))]

    def summarize_exactly(self, article: Article, decoding: Decoding | None = None) -> str:
        found = self._search(self._sources([article]), decoding)
        summary = _Decoded(self.splitter.decode(found)[0])
        summary.ids = found[0, 1:].tolist()
        return summary

    @torch.inference_mode()
    def _search(self, sources: Sequence[list[int]], decoding: Decoding | None) -> Tensor:
        # One at a time: no arithmetic goes to padding, and one article's attention is all that memory holds.
        encoder = self.model.eval().get_encoder()
        states = [encoder(input_ids=self._inputs([ids], None)["input_ids"]).last_hidden_state[0] for ids in sources]
        with shared_source(self._modules["cross"], len(sources)) as cache:
            return self.model.generate(
                encoder_outputs=BaseModelOutput(torch.nn.utils.rnn.pad_sequence(states, batch_first=True)),
                attention_mask=self._inputs(sources, None)["attention_mask"],
                generation_config=GenerationConfig(**self.decoding_settings(decoding)),
                use_model_defaults=False,
                past_key_values=cache,
            )

    def log_probs(self, articles: Sequence[Article], summaries: Sequence[str]) -> NextTokens:
        sources = self._sources(articles)
        targets = [text.ids if isinstance(text, _Decoded) else self._target(text) for text in summaries]
        inputs = self._inputs(sources, targets)
        labels = inputs.pop("labels")  # given them, the model would compute a loss that nothing reads
        inputs["decoder_input_ids"] = self.model.prepare_decoder_input_ids_from_labels(labels)
        return NextTokens(self.model.eval()(**inputs, use_cache=False).logits.float().log_softmax(-1), labels)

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
        try:
            with super().edited(edits):
                yield
        finally:
            for interceptors in self._interceptors.values():
                for interceptor in interceptors:
                    interceptor.close()

    def _edits_of(self, kind: str, layer: int) -> dict[int, HeadEdit]:
        return self._interceptors[kind][layer].edits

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

    @torch.inference_mode()
    def read(self, article: Article, summary: str) -> PieceAttention:
        article, written = self.readable(article), self.readable_summary(summary)
        source, target = self.splitter.article(article.text), self.splitter.summary(written.text)
        output = self.model.eval()(**self._inputs([source.ids], [target.ids]), output_attentions=True, use_cache=False)
        read, emitted = Alignment.of(source.spans, article), Alignment.of(target.spans, written)
        fed = Alignment.of([None, *target.spans[:-1]], written)  # a step is fed the piece before the one it emits
        links = {"encoder": (read, read), "cross": (emitted, read), "decoder": (fed, fed)}
        layers = {kind: [layer[0] for layer in output[f"{kind}_attentions"]] for kind in links}
        return PieceAttention(article, written, layers, links)
