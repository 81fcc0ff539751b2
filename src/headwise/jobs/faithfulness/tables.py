"""The risks as tables: a row for each word, and one for each summary."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import expit

from headwise.jobs.faithfulness.cases import Cases
from headwise.jobs.faithfulness.evaluation import at_level
from headwise.jobs.faithfulness.folder import MARKED, SCORES
from headwise.jobs.faithfulness.overlap import ArticleIndex, folded, is_punctuation
from headwise.text.sentences import sentence_ranges
from headwise.text.words import Text, split_words

_RISKS = ["risk" if name == "all" else f"risk_{name}" for name in SCORES]


def risk_tables(
    cases: Cases, logits: Float[np.ndarray, "word score"], read_words: Sequence[int]
) -> dict[str, pd.DataFrame]:
    """Words in the corpus's order, and summaries with the riskiest first."""
    risks, words, summaries, index = expit(logits), [], [], None
    overall = expit(at_level("summaries", logits, cases.layout))
    for case, start, own, read in zip(cases, cases.layout.starts, overall, read_words, strict=True):
        if index is None or index.text.text != case.record.article:
            index = ArticleIndex(split_words(case.record.article))
        name, rows = case.record.id, risks[start : start + len(case.text)]
        only_cut = set(index.words[read:]) - set(index.words[:read])
        in_cut = [word in only_cut and not is_punctuation(word) for word in folded(case.text)]
        spelled = [case.given[first:last] for first, last in case.offsets]
        words += [
            (name, *span, word, *risk, cut)
            for span, word, risk, cut in zip(case.offsets, spelled, rows, in_cut, strict=True)
        ]
        counts = len(rows), int((rows[:, 0] >= MARKED).sum()), len(index.words), read
        may_be_cut = any(in_cut) or _nearest_is_cut(index, case.text, read)
        summaries.append((name, *own, *counts, may_be_cut, spelled[rows[:, 0].argmax()], case.given))
    sizes = ["words", "marked_words", "article_words", "read_words"]
    by_summary = pd.DataFrame(
        summaries, columns=["id", *_RISKS, *sizes, "support_may_be_cut", "riskiest_word", "summary"]
    )
    return {
        "summaries": by_summary.sort_values("risk", ascending=False, kind="stable"),
        "words": pd.DataFrame(words, columns=["id", "start", "end", "word", *_RISKS, "only_in_cut_part"]),
    }


def _nearest_is_cut(index: ArticleIndex, summary: Text, read: int) -> bool:
    if read >= len(index.words):
        return False
    words = folded(summary)
    nearest = (index.passage(words[first:last])[:1] for first, last in sentence_ranges(summary))
    return any(index.sentences[number][1] > read for passage in nearest for number in passage)
