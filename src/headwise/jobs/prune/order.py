"""The order in which heads are removed. They stand in for each other, so each round ranks what the last one left."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from headwise.heads.head import Head
from headwise.jobs.ablate.ablation import of_each_head
from headwise.jobs.ablate.exact import AblationPass
from headwise.jobs.intervene.context import InterventionContext
from headwise.jobs.rank.gradients import measure_gradients
from headwise.jobs.sharing import Arrays
from headwise.models.head_outputs import zeroed
from headwise.models.summarizer import Forced

CANDIDATES = 3  # for each head that a round removes
CHECKED_ARTICLES = 4  # on which a candidate's KL divergence is measured. It differs little between articles.


def removal_order(
    trial: InterventionContext, summaries: dict[int, Forced], heads: Sequence[Head], counts: Sequence[int]
) -> pd.DataFrame:
    """`counts` of the `heads` are gone after each round. `summaries` are by the article's number.

    A head's `need` is the estimated rise in loss, plus how far the model's predictions move without it. The second part
    catches the heads that the gradient misses. A fall in loss counts as no gain: it often comes with worse summaries.
    """
    summarizer, articles, rounds = trial.summarizer, [[article] for article in summaries], []
    places, removed = {head: place for place, head in enumerate(summarizer.heads())}, list[Head]()

    def estimate(chunk: Sequence[int]) -> Arrays:
        return {"zero": measure_gradients(summarizer, trial.texts[chunk[0]], summaries[chunk[0]], False)["zero"]}

    def check(candidates: Sequence[Head], chunk: Sequence[int]) -> Arrays:
        run = AblationPass(summarizer, trial.texts[chunk[0]], summaries[chunk[0]])
        return {"kl": run.effects(of_each_head(candidates, ["zero"]))[:, 1]}

    for number, count in enumerate(counts, 1):
        name, wanted = f"round {number} of {len(counts)}", count - len(removed)
        with zeroed(summarizer, removed):
            found = np.stack([each["zero"] for each in trial.work.map(f"{name}, estimating", articles, estimate)])
            average = found.mean(0)
            doubt = average.clip(0) + (found.std(0) if len(found) > 1 else np.abs(average))
            left = sorted((head for head in heads if head not in removed), key=lambda head: doubt[places[head]])
            left = left[: CANDIDATES * wanted]
            checked = trial.work.map(f"{name}, checking", articles[:CHECKED_ARTICLES], partial(check, left))
        table = pd.DataFrame(map(trial.describe, left)).assign(
            round=number,
            estimate=average[[places[head] for head in left]],
            kl=np.mean([each["kl"] for each in checked], 0),
        )
        rounds.append(table.assign(need=table["estimate"].clip(0) + table["kl"]).nsmallest(wanted, "need"))
        removed += [left[row] for row in rounds[-1].index]
    return pd.concat(rounds, ignore_index=True)
