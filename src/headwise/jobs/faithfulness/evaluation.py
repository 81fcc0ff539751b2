"""How well each score orders the labelled words and summaries, and what the heads add."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from headwise.jobs.faithfulness.cases import Judged
from headwise.jobs.faithfulness.folder import GAIN, SCORES
from headwise.jobs.faithfulness.regression import Layout
from headwise.statistics.auroc import ResampledAuroc

COLUMNS = ["level", "score", "auroc", "low", "high", "cases", "positives", "groups"]


def at_level(level: str, logits: Float[np.ndarray, "word score"], layout: Layout) -> Float[np.ndarray, "case score"]:
    return logits if level == "words" else np.stack(list(map(layout.of_summaries, logits.T)), 1)


def evaluate(
    logits: Float[np.ndarray, "word score"],
    layout: Layout,
    judged: dict[str, Judged],
    groups: Int[np.ndarray, " summary"],
    held_out: Bool[np.ndarray, " summary"],
    cross_validated: bool,
) -> pd.DataFrame:
    """A row for each of SCORES and for GAIN, at each level that has labels of both kinds."""
    rows = []
    for level, labels in judged.items():
        counted = labels.known & held_out[labels.summary]
        positive, own = labels.positive[counted], groups[labels.summary][counted]
        if positive.all() or not positive.any():
            continue
        resampled, scores = ResampledAuroc(positive, own, cross_validated), at_level(level, logits, layout)[counted]
        found = {name: resampled.add(name, column) for name, column in zip(SCORES, scores.T, strict=True)}
        found[GAIN] = resampled.gain("all", "without_heads")
        rows += [(level, name, *each, len(positive), positive.sum(), len(set(own))) for name, each in found.items()]
    return pd.DataFrame(rows, columns=COLUMNS)
