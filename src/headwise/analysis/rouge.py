"""ROUGE F1 x 100 from rouge-score, with stemming. `rougeLsum` is the figure that papers call ROUGE-L."""

from collections.abc import Sequence
from functools import lru_cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from jaxtyping import Float
from nltk.stem.porter import PorterStemmer
from rouge_score import rouge_scorer, tokenize

from headwise.analysis.statistics import bootstrap_interval
from headwise.console import progress, say
from headwise.corpus.sentences import one_sentence_per_line

ROUGE = ("rouge1", "rouge2", "rougeL", "rougeLsum")


def score_articles(predictions: Sequence[str], references: Sequence[str]) -> Float[np.ndarray, "article rouge"]:
    # rouge-score's own tokenizer and stemmer, remembering stems: stemming is otherwise most of the time.
    stemmer = SimpleNamespace(stem=lru_cache(maxsize=None)(PorterStemmer().stem))
    tokenizer = SimpleNamespace(tokenize=lambda text: tokenize.tokenize(text, stemmer))
    scorer = rouge_scorer.RougeScorer(ROUGE, tokenizer=tokenizer)
    if blind := sum(not tokenizer.tokenize(reference) for reference in references):
        say(f"Warning: ROUGE reads only a-z and 0-9. {blind} references have none, and score 0.", once=True)
    scores = np.zeros((len(references), len(ROUGE)))
    with progress("ROUGE", len(references)) as advance:
        for row, (prediction, reference) in enumerate(zip(predictions, references, strict=True)):
            found = scorer.score(one_sentence_per_line(reference), one_sentence_per_line(prediction))
            scores[row] = [100 * found[name].fmeasure for name in ROUGE]
            advance(1)
    return scores


def summarize_scores(scores: Float[np.ndarray, "article rouge"], resamples: int = 1000) -> dict[str, Any]:
    """The mean of each figure, and its 95% bootstrap interval over articles."""
    ordered = scores[np.lexsort(scores.T)]  # so that the articles' order changes no interval
    intervals = bootstrap_interval(ordered, resamples).T.round(4).tolist()
    return {
        **dict(zip(ROUGE, ordered.mean(0).round(4).tolist(), strict=True)),
        "intervals": dict(zip(ROUGE, intervals, strict=True)),
        "articles": len(scores),
    }
