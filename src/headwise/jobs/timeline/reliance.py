"""How much a checkpoint relies on where its heads look, by exact ablation.

`rank`'s estimate will not do here. It rests on the loss's gradient, which training drives toward 0 whether or not a
head matters, and it does not reach a copy head's copying.
"""

from collections.abc import Sequence
from itertools import chain, zip_longest

import numpy as np
import pandas as pd

from headwise.files import digest
from headwise.heads.head import Head
from headwise.jobs.ablate.ablation import of_each_head
from headwise.jobs.ablate.exact import AblationPass
from headwise.jobs.sharing import SharedWork
from headwise.jobs.timeline.articles import Articles
from headwise.metrics.roles import FAMILIES, families_of
from headwise.models.summarizer import Summarizer
from headwise.statistics.over_articles import mean_interval

MODE = "uniform"
SCREENED = 2  # articles on which every head is ablated at the last checkpoint, if only some can be followed
FEWEST_FOR_INTERVAL = 10  # articles


def heads_to_follow(
    summarizer: Summarizer, last: pd.DataFrame, most: int, articles: Articles, work: SharedWork
) -> list[Head]:
    """All, if there are few enough. Otherwise the copy head, each role's strongest, and then by turns those whose
    ablation changes the output most and those that moved furthest. `last` is the last checkpoint's table of heads.
    """
    if len(heads := summarizer.heads()) <= most:
        return heads
    held = last["role"].map(families_of)
    leaders = [
        heads[last.loc[holders, family.strength].idxmax()]
        for name, family in FAMILIES.items()
        if (holders := [name in each for each in held]).count(True)
    ]
    change = _effects(summarizer, heads, articles.different[-SCREENED:], articles, work)[..., 1].mean(0)
    orders = (np.argsort(-values, kind="stable") for values in (change, last["distance"].to_numpy()))
    others = (heads[place] for place in chain.from_iterable(zip_longest(*orders)))
    chosen = list(dict.fromkeys(filter(None, (summarizer.copy_head, *leaders, *others))))[:most]
    return [head for head in heads if head in chosen]


def measure_reliance(
    summarizer: Summarizer, heads: Sequence[Head], count: int, articles: Articles, resamples: int, work: SharedWork
) -> pd.DataFrame:
    """A row for each of the model's heads, on the first `count` different articles."""
    table = pd.DataFrame(np.nan, range(len(summarizer.heads())), ["delta_nll", "delta_nll_low", "delta_nll_high", "kl"])
    table["exact_articles"] = 0
    if heads:
        rises, changes = np.moveaxis(_effects(summarizer, heads, articles.different[:count], articles, work), -1, 0)
        rows = [place for place, head in enumerate(summarizer.heads()) if head in heads]
        table.loc[rows, ["delta_nll", "kl"]] = np.stack([rises.mean(0), changes.mean(0)], 1)
        table.loc[rows, "exact_articles"] = len(rises)
        if len(rises) >= FEWEST_FOR_INTERVAL:
            table.loc[rows, ["delta_nll_low", "delta_nll_high"]] = mean_interval(rises, resamples).T
    return table


def _effects(
    summarizer: Summarizer, heads: Sequence[Head], names: Sequence[str], articles: Articles, work: SharedWork
) -> np.ndarray:
    """[article, head, 2]: the rise in loss, and the KL divergence from the intact model."""

    def measure(chunk: Sequence[str]) -> dict[str, np.ndarray]:
        item = articles.items[chunk[0]]
        return {"effects": AblationPass(summarizer, item.text, item.summary).effects(of_each_head(heads, [MODE]))}

    task = f"ablating {len(heads)} heads (set {digest(list(heads), list(names))[:8]})"
    return np.stack([done["effects"] for done in work.map(task, [[name] for name in names], measure)])
