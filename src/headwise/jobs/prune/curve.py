"""Loss and ROUGE as heads are removed, in order of need and in random orders."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
import torch

from headwise.heads.head import Head
from headwise.jobs.ablate.ablation import loss_per_token
from headwise.jobs.ablate.verdict import loss_effect
from headwise.jobs.intervene.context import InterventionContext
from headwise.jobs.intervene.standing import MIN_ARTICLES
from headwise.jobs.prune.tables import NEED
from headwise.jobs.sharing import Arrays, chunked
from headwise.metrics.rouge import ROUGE, score_articles
from headwise.models.head_outputs import zeroed
from headwise.models.summarizer import Forced
from headwise.statistics.effects import Effect, skewed_effect
from headwise.statistics.over_articles import Columns


def curve(
    trial: InterventionContext,
    summaries: Mapping[int, Forced],
    orders: Mapping[str, Sequence[Head]],
    counts: Sequence[int],
    decoded: int,
) -> pd.DataFrame:
    """The whole model is the first row. A change from it is paired over articles, of which the first are `decoded`."""
    points = [(NEED, 0), *((order, count) for order in orders for count in counts)]
    articles, heads = list(summaries), len(trial.summarizer.heads())
    with_rouge = [article for article in articles if trial.records[article].summary is not None][:decoded]

    @torch.no_grad()
    def measure(removed: Sequence[Head], chunk: Sequence[int]) -> Arrays:
        summarizer, rouge = trial.summarizer, np.full((len(chunk), len(ROUGE)), np.nan)
        with zeroed(summarizer, removed):
            passes = (summarizer.log_probs([trial.texts[each]], [summaries[each]]) for each in chunk)
            losses = [loss_per_token(summarizer.free_steps(each)) for each in passes]
            if chosen := [each for each in chunk if each in with_rouge]:
                written = summarizer.summarize([trial.texts[each] for each in chosen], trial.decoding)
                references = [trial.records[each].references for each in chosen]
                rouge[np.isin(chunk, chosen)] = score_articles(written, references)
        return {"scores": np.column_stack([losses, rouge])}

    def scores(order: str, count: int) -> np.ndarray:
        task, batches = f"without {count} heads ({order})", chunked(articles, trial.settings.batch_size)
        done = trial.work.map(task, batches, partial(measure, orders[order][:count]))
        return np.concatenate([each["scores"] for each in done])

    table = pd.DataFrame(points, columns=["order", "heads_removed"])
    table = table.assign(share_removed=table["heads_removed"] / heads, articles=len(articles))
    table["decoded_articles"] = len(with_rouge)
    for name, values in zip(("nll", *ROUGE), np.stack([scores(*point) for point in points]).T, strict=True):
        if len(values := values[~np.isnan(values[:, 0])]):
            table[name] = values.mean(0)
            # One at a time: a reader takes one point of the curve, and the report one.
            changes = [_change(name, (each - values[:, 0])[:, None]) for each in values.T]
            table = table.join(pd.concat(map(pd.DataFrame, changes), ignore_index=True))
    table.loc[0, table.columns.str.startswith("delta_")] = 0
    return table


def _change(name: str, differences: Columns) -> Effect:
    found = loss_effect(differences) if name == "nll" else skewed_effect(f"delta_{name}", differences, stepwise=True)
    ends = (f"delta_{name}_{end}" for end in ("low", "high") if len(differences) < MIN_ARTICLES)
    return found | dict.fromkeys(ends, np.array([np.nan]))
