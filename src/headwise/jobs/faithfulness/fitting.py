"""Fitting a probe to a corpus's labels. Each summary is scored by one that never saw its group."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Int

from headwise.console import progress
from headwise.errors import HeadwiseError
from headwise.jobs.faithfulness.cases import Cases, Judged
from headwise.jobs.faithfulness.folder import SCORES
from headwise.jobs.faithfulness.head_parts import HeadParts
from headwise.jobs.faithfulness.label_free import label_free_probe
from headwise.jobs.faithfulness.probe import Level, Probe
from headwise.jobs.faithfulness.regression import Features, Layout, Regression, fit_regression
from headwise.jobs.faithfulness.signals import source_of
from headwise.statistics.auroc import FEWEST_GROUPS, groups_of_the_rarer

FOLDS = 5
MOST_VALUES = 10**9  # words times features, which take about 12 bytes each while a probe is fitted
# Prior variances of standardised weights: of each plain feature, and of all the heads' features together.
PLAIN_PRIOR, HEADS_PRIOR = 0.1, 3.0


@dataclass(frozen=True)
class Fitted:
    probe: Probe  # from all the labels
    logits: Float[np.ndarray, "word score"]  # held out
    head_parts: Float[np.ndarray, "word head"]  # what each head adds to the held-out logits


def check_fittable(cases: Cases) -> Level:
    """Spans say more than flags, so they are used if there are enough."""
    levels: tuple[Level, ...] = ("words", "summaries")
    counts = [_rarer(cases.judged[level], cases.groups) for level in levels]
    for level, count in zip(levels, counts, strict=True):
        if count >= FEWEST_GROUPS:
            return level
    if not any(each.known.any() for each in cases.judged.values()):
        raise HeadwiseError(
            "--fit needs labels of the corpus's own summaries: a column `unsupported` of [start, end] spans, or "
            "`faithful` with true and false. Summaries from --summaries have none, unless they are the corpus's own."
        )
    raise HeadwiseError(
        f"--fit needs at least {FEWEST_GROUPS} articles (or groups) with an unsupported case, and as many with a "
        f"supported one. Of the rarer kind there are {max(counts)}. Label more, or leave out --fit."
    )


def check_size(words: int, features: int) -> None:
    if words * features > MOST_VALUES:
        raise HeadwiseError(
            f"With this model's {features:,} features, --fit takes at most {MOST_VALUES // features:,} summary words, "
            f"and there are {words:,}. Lower --limit."
        )


def _rarer(judged: Judged, groups: Int[np.ndarray, " summary"]) -> int:
    return groups_of_the_rarer(judged.positive[judged.known], groups[judged.summary][judged.known])


def folds_of(judged: Judged, groups: Int[np.ndarray, " summary"]) -> Int[np.ndarray, " summary"]:
    """Whole groups, dealt out in the order of their share of positive cases, so that the folds are alike."""
    known, positive = (np.bincount(groups[judged.summary], each) for each in (judged.known, judged.positive))
    shares = np.where(known > 0, positive / known.clip(1), 2)
    order = np.lexsort((np.random.default_rng(0).random(len(shares)), shares))
    turn = order.argsort() % (2 * FOLDS)
    return np.minimum(turn, 2 * FOLDS - 1 - turn)[groups]


def fit_probe(
    features: Features,
    names: Sequence[str],
    layout: Layout,
    judged: Judged,
    groups: Int[np.ndarray, " summary"],
    by_word: bool,
) -> Fitted:
    sources, heads = np.array(list(map(source_of, names))), HeadParts(names)
    priors = np.where(sources == "heads", HEADS_PRIOR / max(1, (sources == "heads").sum()), PLAIN_PRIOR)
    guess = label_free_probe(names).regressions["all"].weights
    labelled, folds = np.bincount(judged.summary, judged.known) > 0, folds_of(judged, groups)

    def fit(chosen: Bool[np.ndarray, " summary"]) -> Probe:
        part, positive, found = Layout(layout.lengths[chosen]), judged.positive[chosen[judged.summary]], {}
        for name, used in SCORES.items():
            columns, weights = np.isin(sources, used), np.zeros((len(names), 2))
            own = features[np.ix_(chosen[layout.summary], columns)].astype(np.float32)
            regression = fit_regression(own, part, positive, by_word, guess[columns], priors[columns])
            weights[columns] = regression.weights
            found[name] = Regression(weights, regression.intercept)
        return Probe(names, found)

    logits, parts = np.zeros((len(features), len(SCORES))), np.zeros((len(features), len(heads.names)), np.float32)
    with progress("fitting", FOLDS + 1) as advance:
        for fold in range(FOLDS):
            probe, words, part = fit(labelled & (folds != fold)), (folds == fold)[layout.summary], folds == fold
            held_out, own = features[words].astype(np.float32), Layout(layout.lengths[part])
            logits[words] = probe.logits(held_out, own)
            # Uncentred, a part would have another constant in each fold.
            parts[words] = heads.of(probe, held_out - features.mean(0, dtype=np.float64).astype(np.float32), own)
            advance(1)
        probe = fit(labelled)
        advance(1)
    return Fitted(probe, logits, parts)
