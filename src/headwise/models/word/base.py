"""What the models that Headwise trains from scratch share: words in, words out, copying, and the loss.

Ids at or past `vocab_size` stand for an article's own unknown words: they are read as unknown, and can be copied.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Protocol

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn import functional
from transformers import PretrainedConfig, PreTrainedModel

from headwise.config.attention import Mechanism, Pruning, Supervision
from headwise.heads.head import Head, Kind
from headwise.models.summarizer import IGNORED
from headwise.models.word.multihead import CopyWeights, Design, Heads, States, recorded
from headwise.models.word.objectives import guidance_loss, reinforce_loss
from headwise.models.word.vocabulary import PAD, START, UNKNOWN

CHECKPOINT_FORMAT = 1
COPY_HEAD = 0  # of the last cross-attention layer
TINY = 1e-20  # added to a probability before its logarithm is taken

Ids = Int[Tensor, "batch position"]
Inputs = tuple[Ids, Ids, Tensor | None, Ids | None]  # input_ids, labels, attention_mask, query_ids


class WordModelConfig(PretrainedConfig):
    # As params.yaml gives them. The plain copy transformer's config.json has neither.
    attention: ClassVar[Mapping[str, Any]] = {}
    pruning: ClassVar[Mapping[str, Any] | None] = None

    def __init_subclass__(cls) -> None:
        """transformers 5 gives a config without an `__init__` of its own one that ignores the inherited one."""
        cls.__init__ = cls.__init__  # type: ignore[method-assign]
        super().__init_subclass__()

    def __init__(
        self,
        vocab_size: int = 50_005,
        encoder_layers: int = 4,
        decoder_layers: int = 4,
        heads: int = 8,
        width: int = 512,
        feed_forward: int = 2048,
        dropout: float = 0.2,
        label_smoothing: float = 0.0,
        max_words: int = 400,
        format: int = CHECKPOINT_FORMAT,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"is_encoder_decoder": True, "tie_word_embeddings": False, **kwargs})
        self.vocab_size, self.encoder_layers, self.decoder_layers = vocab_size, encoder_layers, decoder_layers
        self.heads, self.width, self.feed_forward = heads, width, feed_forward
        self.dropout, self.label_smoothing = dropout, label_smoothing
        self.max_words, self.format = max_words, format

    def design(self, kind: str, score: str = "scaled_dot") -> Design:
        """`score` is the architecture's own, for a kind whose settings name none."""
        mechanism = Mechanism(**self.attention.get(kind, {}))
        pruning = self.pruning and Pruning(**self.pruning)
        speed = pruning.speed if pruning and kind in (pruning.kinds or [kind]) else None
        return Design(mechanism.model_copy(update={"score": mechanism.score or score}), speed)


class Cache(Protocol):
    """Articles as a decoder needs them, and what it has written so far."""

    ids: Ids

    def select(self, articles: Int[Tensor, " kept"], rows: Int[Tensor, " hypothesis"]) -> None:
        """Go on with these articles, and with these rows of what is kept per hypothesis."""


class WordModel(PreTrainedModel):
    """A subclass makes `embedding`, `encoder`, `generator` and, if it has a copy head, `gate`."""

    copy_head: Head | None = None
    reads_query = False
    supervision: Sequence[Supervision] = ()  # set for training, whose batches then have a guide for each

    def kinds(self) -> list[Kind]:
        raise NotImplementedError

    def attention_layers(self) -> dict[str, list[Heads]]:
        """By kind."""
        raise NotImplementedError

    def encode(self, input_ids: Ids, attention_mask: Tensor | None = None, query_ids: Ids | None = None) -> Cache:
        raise NotImplementedError

    def decode(self, ids: Ids, encoded: Any) -> tuple[Float[Tensor, "article query width"], CopyWeights | None]:
        """Read further summary tokens, a whole summary or one step's, and add them to the cache."""
        raise NotImplementedError

    def residual_encoder_layers(self) -> list[nn.Module]:
        """Those whose states are in the embeddings' basis, as an LSTM's are not."""
        return []

    def other_embeddings(self) -> list[nn.Module]:
        """Tables that read the article beside `embedding`."""
        return []

    def get_input_embeddings(self) -> nn.Embedding:
        return self.embedding

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Linear | nn.Embedding):
            nn.init.xavier_uniform_(module.weight)
        if isinstance(module, nn.LayerNorm):
            nn.init.ones_(module.weight)
        if isinstance(module, nn.Linear | nn.LayerNorm):
            nn.init.zeros_(module.bias)

    def known(self, ids: Ids) -> Ids:
        return ids.where(ids < self.config.vocab_size, UNKNOWN)

    def forward(
        self,
        input_ids: Ids,
        labels: Ids,
        attention_mask: Tensor | None = None,
        query_ids: Ids | None = None,
        guides: Float[Tensor, "batch guide row key"] | None = None,
    ) -> dict[str, Tensor]:
        """The mean loss per token. Supervision, REINFORCE and pruning add to its gradient, never to its value."""
        inputs = (input_ids, labels, attention_mask, query_ids)
        smoothing = self.config.label_smoothing if self.training else 0.0
        if self.training and (self.config.attention or self.config.pruning or guides is not None):
            return {"loss": self._loss_with_objectives(inputs, smoothing, guides)}
        return {"loss": _mean(*self._token_losses(*inputs, smoothing))}

    def _loss_with_objectives(self, inputs: Inputs, smoothing: float, guides: Tensor | None) -> Tensor:
        """Each objective enters as `term - term.detach()`, which is 0 and has the term's gradient."""
        (input_ids, labels, _, query_ids), layers = inputs, self.attention_layers()
        sides = {module: kind.queries for kind in self.kinds() for module in layers[kind.name]}
        sampling = [module for module in sides if module.distribution.reinforce]
        guided = [
            (layers[head.kind][head.layer], head.head, each, guide)
            for each, guide in (() if guides is None else zip(self.supervision, guides.unbind(1), strict=True))
            for head in map(Head.parse, each.heads)
        ]
        scored = [*sampling, *(module for module, *_ in guided)]
        with recorded(scored, "score_recorder") as scores, recorded(sampling) as samples:
            losses, real = self._token_losses(*inputs, smoothing)

        rows = _real_rows(input_ids, labels, query_ids) if scored else {}
        terms = [self.config.pruning["penalty"] * module.gates.expected_open() for module in sides if module.gates]
        for module, head, each, guide in guided:
            match = each.teacher is not None
            terms.append(each.weight * guidance_loss(scores[module][:, head], guide, rows[sides[module]], match))
        if sampling:
            regret = _by_step(losses.detach() - self._baseline(inputs, smoothing), labels) / real.sum()
            for module in sampling:
                side = sides[module]
                terms.append(reinforce_loss(module, scores[module], samples[module], regret, rows[side], side))
        return sum((term - term.detach() for term in terms), _mean(losses, real))

    def probabilities(
        self, states: States, copying: CopyWeights | None, source: Ids
    ) -> Float[Tensor, "article query token"]:
        """p(w) = (1 - g) * p_vocabulary(w) + g * (the copy head's attention on w), over the extended vocabulary."""
        generated = self.generator(states).float().softmax(-1)
        if copying is None:
            return generated
        gate = self.gate(states).float()
        extra = max(0, int(source.max()) + 1 - self.config.vocab_size)
        extended = functional.pad(generated * (-gate).sigmoid(), (0, extra))
        return extended.scatter_add_(-1, source[:, None, :].expand_as(copying), copying * gate.sigmoid())

    def _token_losses(
        self, input_ids: Ids, labels: Ids, attention_mask: Tensor | None, query_ids: Ids | None, smoothing: float
    ) -> tuple[Float[Tensor, " token"], Bool[Tensor, " token"]]:
        """Each target's loss, and whether it is a real token and not padding.

        The mixture is that of `probabilities`, for the target alone: no extended vocabulary is built.
        """
        states, copying = self.decode(shift_right(labels), self.encode(input_ids, attention_mask, query_ids))
        copied = None if copying is None else (copying * (input_ids[:, None, :] == labels[..., None])).sum(-1).flatten()
        states, labels = states.flatten(0, 1), labels.flatten()
        real = labels != IGNORED
        if real.is_cpu:  # skipping padding saves arithmetic, but on a GPU it would wait for the host
            copied = None if copied is None else copied[real]
            states, labels, real = states[real], labels[real], real[real]

        vocabulary = self.generator(states).float().log_softmax(-1)
        known = labels < self.config.vocab_size
        losses = functional.nll_loss(vocabulary, labels.where(known, IGNORED), reduction="none")
        if copied is not None:
            gate = self.gate(states).float()[:, 0]
            losses = -torch.logaddexp(
                functional.logsigmoid(-gate) - losses.masked_fill(~known, 1e9),
                functional.logsigmoid(gate) + (copied + TINY).log(),
            )
        return (1 - smoothing) * losses - smoothing * vocabulary.mean(-1) if smoothing else losses, real

    @torch.no_grad()
    def _baseline(self, inputs: Inputs, smoothing: float) -> Float[Tensor, " token"]:
        """The losses when every hard head takes its likeliest key, as in self-critical training."""
        try:
            return self.eval()._token_losses(*inputs, smoothing)[0]
        finally:
            self.train()


def shift_right(labels: Ids) -> Ids:
    """The decoder's input: the start token, then each label but the last."""
    return functional.pad(labels.where(labels != IGNORED, PAD)[:, :-1], (1, 0), value=START)


def _mean(losses: Float[Tensor, " token"], real: Bool[Tensor, " token"]) -> Tensor:
    return (losses * real).sum() / real.sum()


def _real_rows(input_ids: Ids, labels: Ids, query_ids: Ids | None) -> dict[str, Tensor]:
    """By side, the rows that are no padding."""
    rows = {"article": input_ids != PAD, "summary": labels != IGNORED}
    return rows if query_ids is None else rows | {"query": query_ids != PAD}


def _by_step(values: Float[Tensor, " token"], labels: Ids) -> Float[Tensor, "batch step"]:
    """Values that stand as `_token_losses` gives them, with 0 on padding."""
    real = labels != IGNORED
    return values.new_zeros(real.shape).masked_scatter_(real, values) if real.is_cpu else values.view_as(real) * real
