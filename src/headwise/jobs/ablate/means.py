"""Each head's mean output over a corpus, which the mode `mean` puts in place of its own."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch

from headwise.jobs.ablate.exact import AblationPass
from headwise.jobs.intervene.context import InterventionContext
from headwise.jobs.sharing import Arrays
from headwise.models.head_outputs import Means, mixers_of
from headwise.models.summarizer import Summarizer


def stored_outputs(run: AblationPass) -> Arrays:
    layers = run.mean_outputs()
    return {"outputs": np.concatenate(layers), "widths": np.array(list(map(len, layers)))}


def means_of(summarizer: Summarizer, articles: Iterable[Arrays]) -> Means:
    """From `stored_outputs`. Each article counts alike, whatever its length."""
    stored = list(articles)
    average = torch.from_numpy(np.mean([each["outputs"] for each in stored], 0))
    return dict(zip(mixers_of(summarizer), average.split(stored[0]["widths"].tolist()), strict=True))


def measure_means(trial: InterventionContext, references: Sequence[str | None]) -> Means:
    def measure(articles: Sequence[int]) -> Arrays:
        (article,) = articles
        return stored_outputs(AblationPass(trial.summarizer, trial.texts[article], trial.forced(article, references)))

    different = [[article] for article in trial.different_articles()]
    return means_of(trial.summarizer, trial.work.map("measuring the heads' mean outputs", different, measure))
