"""Do cross-attention heads rank an article's words as gradient × input and leave-one-out do?"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from headwise.jobs.importance.measures import gradient_times_input, leave_one_out
from headwise.jobs.intervene.choice import is_cross
from headwise.jobs.intervene.context import InterventionContext
from headwise.jobs.intervene.job import JobOutput
from headwise.metrics.families.tags import overall_attention
from headwise.statistics.effects import rank_correlation, skewed_effect


def importance(trial: InterventionContext) -> JobOutput:
    found = trial.work.gather("measuring importance", trial.each_article(), lambda chunk: [_taus(trial, chunk[0])])
    table = pd.DataFrame(map(trial.describe, trial.cross_heads()))
    for measure in ("gradient", "leave_one_out"):
        taus = np.array([row.get(measure, [np.nan] * len(table)) for row in found], float)
        effect = skewed_effect(f"tau_{measure}", trial.by_unit(taus), within=(-1, 1))
        table = table.assign(**effect, **{f"{measure}_articles": (~np.isnan(taus)).sum(0)})
    checked = [
        (record.id, row["words"], row["both"])
        for record, row in zip(trial.records, found, strict=True)
        if "both" in row
    ]
    return JobOutput({"importance": table, "importance_check": pd.DataFrame(checked, columns=["id", "words", "tau"])})


def _taus(trial: InterventionContext, article: int) -> dict[str, Any]:
    summarizer, text, summary = trial.summarizer, trial.texts[article], trial.written(article).forced
    reading = next(summarizer.attend([text], [summary]))
    kinds = [kind.name for kind in summarizer.kinds if is_cross(kind)]
    attention = np.concatenate([overall_attention(reading.attention[kind].weights) for kind in kinds])
    gradient = gradient_times_input(summarizer, text, summary)
    taus: dict[str, Any] = {"gradient": [rank_correlation(head, gradient) for head in attention]}
    if article < trial.settings.leave_one_out_articles and len(text) > 1:
        drawn = trial.random("words", trial.records[article].id).permutation(len(text))
        words: Sequence[int] = sorted(drawn[: trial.settings.leave_one_out_words].tolist())
        moved = leave_one_out(summarizer, text, summary, words)
        taus["leave_one_out"] = [rank_correlation(head[words], moved) for head in attention]
        taus |= {"words": len(words), "both": rank_correlation(gradient[words], moved)}
    return taus
