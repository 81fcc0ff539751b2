"""The score that needs no labels: fixed weights on features that mean the same in every model."""

from collections.abc import Sequence

import numpy as np

from headwise.jobs.faithfulness.folder import SCORES
from headwise.jobs.faithfulness.probe import Probe
from headwise.jobs.faithfulness.regression import Regression
from headwise.jobs.faithfulness.signals import source_of

_WEIGHTS = {
    **dict.fromkeys(("new_1_gram", "not_in_passage"), 1.0),
    **dict.fromkeys(("new_2_gram", "new_3_gram", "new_4_gram", "not_in_best_sentence"), 0.5),
    "probability": -0.5,
}
_SAME_WORD = -4.0  # on the mean over the heads that read the article
_OWN_AND_AROUND = (0.7, 0.6)
_INTERCEPT = -2.3  # so that one new word in a copied sentence has a risk just over a half


def label_free_probe(features: Sequence[str]) -> Probe:
    weights = np.array([_WEIGHTS.get(name, 0.0) for name in features])
    same_word = np.array([name.endswith("/same_word") for name in features])
    weights[same_word] = _SAME_WORD / same_word.sum()
    sources = list(map(source_of, features))
    regressions = {
        name: Regression(np.outer(weights * np.isin(sources, used), _OWN_AND_AROUND), _INTERCEPT)
        for name, used in SCORES.items()
    }
    return Probe(features, regressions)
