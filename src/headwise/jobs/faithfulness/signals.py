"""What a forced pass shows about each word of a summary: its probability, and where each head looked."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from headwise.heads.alignment import Alignment
from headwise.heads.head import Kind
from headwise.heads.layer import LayerAttention, WordRows
from headwise.jobs.faithfulness.overlap import OVERLAP_FEATURES, ArticleIndex, folded
from headwise.models.summarizer import Forced, NextTokens, Summarizer
from headwise.models.summary import Summary
from headwise.statistics.entropy import negative_entropy
from headwise.text.words import Text, split_words

PROBABILITY_FEATURES = ("log_surprisal", "probability", "log_gap_to_best", "next_token_entropy")
TINY = 1e-9


def summary_kinds(summarizer: Summarizer) -> list[Kind]:
    return [kind for kind in summarizer.kinds if kind.queries == "summary" and kind.keys != "query"]


def feature_names(summarizer: Summarizer) -> list[str]:
    """The columns of `word_features`. A head's are named as `cross.2.5/same_word` is."""
    kinds = summary_kinds(summarizer)
    of_heads = [f"{head}/{name}" for kind in kinds for head in kind.all_heads() for name in _names(kind)]
    return [*OVERLAP_FEATURES, *PROBABILITY_FEATURES, *of_heads]


def source_of(feature: str) -> str:
    return "overlap" if feature in OVERLAP_FEATURES else "probability" if feature in PROBABILITY_FEATURES else "heads"


def _names(kind: Kind) -> tuple[str, ...]:
    """`lookback` is the weight on the article over that on the article and the summary (Chuang et al. 2024)."""
    return ("mass", "entropy", "peak", *["same_word"] * (kind.keys == "article"), *["lookback"] * kind.decoder_only)


def word_features(
    summarizer: Summarizer, article: ArticleIndex, read: Text, summaries: Sequence[Forced]
) -> Iterator[Float[np.ndarray, "word feature"]]:
    """For each summary. The model reads the part of the article that is `read`, and overlap counts all of it."""
    kinds = summary_kinds(summarizer)
    recorders = [_Recorder(kinds, article, len(read), split_words(Summary.of(each).text)) for each in summaries]
    passes = summarizer.record_scored(read, zip(summaries, recorders, strict=True))
    for recorder, scored in zip(recorders, passes, strict=True):
        overlap = torch.from_numpy(article.overlap(recorder.summary)).float()
        yield torch.cat([overlap, _probabilities(scored, recorder.steps), *recorder.take_columns()], 1).numpy()


class _Recorder:
    """A listener that reduces each layer's rows to a few numbers for each word and head."""

    steps: Alignment  # from the steps of the pass to the words that they write

    def __init__(self, kinds: Sequence[Kind], article: ArticleIndex, read: int, summary: Text) -> None:
        numbers: dict[str, int] = {}
        self._article = torch.tensor([numbers.setdefault(word, len(numbers)) for word in article.words[:read]])
        self._summary = torch.tensor([numbers.get(word, -1) for word in folded(summary)])
        self.summary, self._kinds, self._layers = summary, kinds, dict[tuple[str, int], Tensor]()

    def __call__(self, layer: LayerAttention) -> None:
        if layer.kind not in self._kinds:
            return
        if layer.kind.keys == "article":
            self.steps = layer.links.queries
        names = _names(layer.kind)
        found = torch.zeros(len(self._summary), layer.kind.heads, len(names))  # 0 for a word that has no row
        for rows in layer.blocks():
            values = self._of_rows(rows, layer.kind.keys == "article")
            found[rows.row_words.cpu()] = torch.stack([values[name].float().T for name in names], -1).cpu()
        self._layers[layer.kind.name, layer.number] = found.flatten(1)

    def _of_rows(self, rows: WordRows, on_article: bool) -> dict[str, Float[Tensor, "head row"]]:
        shares = rows.weights / rows.mass.float().clamp_min(TINY)[..., None]
        found = {"mass": rows.mass, "entropy": -negative_entropy(shares), "peak": shares.amax(-1)}
        if on_article:
            same = self._summary[rows.row_words.cpu(), None] == self._article
            found["same_word"] = (shares * same.to(shares)).sum(-1)
            found["lookback"] = rows.mass / (1 - rows.special).clamp_min(TINY).maximum(rows.mass)
        return found

    def take_columns(self) -> list[Float[Tensor, "word feature"]]:
        return [self._layers.pop((kind.name, number)) for kind in self._kinds for number in range(kind.layers)]


def _probabilities(scored: NextTokens, steps: Alignment) -> Float[Tensor, "word feature"]:
    def by_word(values: Tensor) -> Tensor:
        return torch.zeros(steps.words).index_add_(0, steps.word, values.cpu()[steps.piece] * steps.share)

    every, own = scored.log_probs[0], scored.target_log_probs()
    surprisal, gap = by_word(-own).clamp(0, 1e4), by_word(every.amax(-1) - own).clamp(0, 1e4)
    entropy = by_word(-negative_entropy(every.exp())) / by_word(torch.ones_like(own)).clamp_min(TINY)
    return torch.stack([surprisal.log1p(), (-surprisal).exp(), gap.log1p(), entropy], 1)
