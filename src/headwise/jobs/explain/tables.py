"""An explanation's tables. Each row names a word of the summary by its `position`, from 0."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from headwise.jobs.explain.effects import WordPass
from headwise.jobs.explain.sources import Sources
from headwise.text.words import Text, list_words

SOURCES, RIVALS = 20, 5  # kept for each word
LEAST_SHARE = 0.005  # of a source that is kept

Effects = Float[np.ndarray, "word head"]


def word_table(run: WordPass, sources: Sources, whole_article: str) -> pd.DataFrame:
    """`token` is a word's least likely one, where its rivals stood the best chance."""
    read, whole = ({word.lower() for word in words} for words in (run.article.words, list_words(whole_article)))
    shares, tokens = sources.shares(), run.targets.tolist()
    table = pd.DataFrame(run.summary.offsets, columns=["start", "end"])
    table = _about(run, range(len(table))).join(table).assign(log_prob=run.word_log_probs)
    table = table.join(_places(run.article, np.where(shares.any(1), shares.argmax(1), -1), "source"))
    steps = [_least_likely_step(run, word) for word in table.index]
    table = table.assign(
        source_share=np.where(shares.any(1), shares.max(1), np.nan),
        in_article=[word.lower() in read for word in table["word"]],
        only_in_cut_part=[word.lower() in whole and word.lower() not in read for word in table["word"]],
        unknown=[any(tokens[step] == run.steps.unknown for step in run.steps_of(word)) for word in table.index],
        tokens=[len(run.steps_of(word)) for word in table.index],
        token=[None if step is None else run.steps.spell(tokens[step]) for step in steps],
    )
    return table if sources.copied is None else table.assign(copied=sources.copied)


def head_table(run: WordPass, estimates: Effects, exact: Effects, sources: Sources) -> pd.DataFrame:
    """`effect` is the exact fall where a head was `checked`, and otherwise the estimate."""
    words, heads = np.nonzero(~np.isnan(estimates))
    named = pd.DataFrame(run.summarizer.heads(), columns=["kind", "layer", "head"]).iloc[heads].reset_index(drop=True)
    table = _about(run, words).join(named)
    table = table.assign(
        effect=best_known(estimates, exact)[words, heads],
        checked=~np.isnan(exact[words, heads]),
        estimate=estimates[words, heads],
        exact=exact[words, heads],
    )
    attended = _places(run.article, sources.attended[words, heads], "attended")
    return table.join(attended).assign(attended_weight=sources.attention[words, heads])


def source_table(run: WordPass, sources: Sources) -> pd.DataFrame:
    shares = sources.shares()
    order = np.argsort(-shares, axis=1, kind="stable")[:, :SOURCES]
    least = np.minimum(LEAST_SHARE, shares.max(1, keepdims=True))
    words, ranks = np.nonzero(((largest := np.take_along_axis(shares, order, 1)) >= least) & (largest > 0))
    places = _places(run.article, order[words, ranks], "source")
    readers = np.array([*map(str, run.summarizer.heads()), None], object)[sources.read_by[words, order[words, ranks]]]
    return _about(run, words).join(places).assign(share=largest[words, ranks], read_by=readers)


def rival_table(run: WordPass) -> pd.DataFrame:
    """The likeliest tokens at each word's least likely step, and the one that was written, wherever it ranks."""
    rows = []
    for word, text in enumerate(run.summary.words):
        if (step := _least_likely_step(run, word)) is not None:
            log_probs, written = run.log_probs[step], int(run.targets[step])
            for token in dict.fromkeys([*log_probs.topk(min(RIVALS + 1, len(log_probs))).indices.tolist(), written]):
                rank = int((log_probs > log_probs[token]).sum()) + 1
                rows.append((word, text, rank, run.steps.spell(token), float(log_probs[token]), token == written))
    return pd.DataFrame(rows, columns=["position", "word", "rank", "token", "log_prob", "written"])


def best_known(estimates: Effects, exact: Effects) -> Effects:
    return np.where(np.isnan(exact) | np.isnan(estimates), estimates, exact)


def _least_likely_step(run: WordPass, word: int) -> int | None:
    steps = run.steps_of(word).tolist()
    return min(steps, key=lambda step: float(run.log_probs[step, run.targets[step]]), default=None)


def _about(run: WordPass, words: Sequence[int] | np.ndarray) -> pd.DataFrame:
    positions = np.asarray(words, int)
    return pd.DataFrame({"position": positions, "word": np.array(run.summary.words, object)[positions]})


def _places(article: Text, words: np.ndarray, name: str) -> pd.DataFrame:
    """The word -1 is none."""
    texts: list[Any] = [*article.words, None]
    starts = pd.array([*(start for start, _ in article.offsets), None], dtype="Int64")
    return pd.DataFrame({f"{name}_word": np.array(texts, object)[words], f"{name}_start": starts[words]})
