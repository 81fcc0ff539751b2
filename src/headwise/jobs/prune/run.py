"""Choose heads on some articles, measure their removal on the others, and save the model without them."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from headwise.console import without_weight_bars
from headwise.errors import HeadwiseError
from headwise.files import write_json
from headwise.heads.head import Head
from headwise.jobs.ablate.references import references_for
from headwise.jobs.intervene.context import InterventionContext
from headwise.jobs.intervene.job import JobOutput
from headwise.jobs.prune.curve import curve
from headwise.jobs.prune.order import removal_order
from headwise.jobs.prune.tables import NEED
from headwise.models.head_outputs import output_columns, zeroed
from headwise.models.loading import TRAINING_FILE, TRAINING_FORMAT
from headwise.models.summarizer import Summarizer, Trainable

MOST_CHOOSING = 32  # articles, and at most half of all


def heads_to_remove(summarizer: Summarizer, keep: float) -> tuple[list[Head], int]:
    """Those that may go, and how many must. `keep` is a share of all the model's heads, also any that are gone."""
    heads = summarizer.heads()
    alive = [head for head in heads if head not in summarizer.pruned]
    free = [head for head in alive if head != summarizer.copy_head]  # zeroing would not stop its copying
    count = min(len(free), len(alive) - round(keep * len(heads)))
    if count < 1:
        raise HeadwiseError(f"Keeping {keep:.1%} of {len(heads)} heads removes none of the {len(alive)}. Lower --keep.")
    return free, count


def prune(trial: InterventionContext, keep: float, rounds: int, points: int, decoded: int) -> JobOutput:
    summarizer, articles = trial.summarizer, trial.different_articles()
    if len(articles) < 2:
        raise HeadwiseError("Pruning takes at least 2 different articles: one to choose heads, and one to test them.")
    free, count = heads_to_remove(summarizer, keep)
    references, reformatted = references_for(trial)
    # A random part chooses, since a corpus may be sorted.
    shuffled = trial.random("choosing").permutation(articles).tolist()
    choosing = min(MOST_CHOOSING, len(articles) // 2)
    first, second = (
        {article: trial.forced(article, references) for article in part}
        for part in (shuffled[:choosing], shuffled[choosing:])
    )
    pruned = removal_order(trial, first, free, _steps(count, rounds))
    removed = [Head(*row) for row in pruned[list(Head._fields)].itertuples(index=False)]
    orders = {NEED: removed}
    for number in range(1, trial.settings.controls + 1):
        orders[f"random {number}"] = [free[n] for n in trial.random("order", number).permutation(len(free))]
    tables = {"pruned": pruned, "curve": curve(trial, second, orders, _steps(count, points), decoded)}
    facts = {
        "keep": keep,
        "removed": count,
        "points": len(tables["curve"]),
        "choosing_ids": [trial.records[article].id for article in first],
        "zeroed_weights": sum(each.numel() for each in output_columns(summarizer, removed)),
    }
    saved = partial(_save, summarizer, removed)
    return JobOutput(tables, facts={"pruning": facts, "reformatted_references": reformatted}, write=saved)


def _steps(total: int, count: int) -> list[int]:
    return sorted({*np.linspace(0, total, count + 1).round().astype(int).tolist()} - {0})


def _save(summarizer: Summarizer, removed: Sequence[Head], folder: Path) -> None:
    """The prompt and the decoding that Headwise trained it with go with it."""
    assert isinstance(summarizer, Trainable)
    with zeroed(summarizer, removed), without_weight_bars():
        summarizer.save(folder / "model")
    if training := summarizer.facts.get("training"):
        kept = {name: training[name] for name in ("loading", "settings") if name in training}
        decoding = summarizer.saved_decoding.model_dump(exclude_none=True)
        write_json(folder / "model" / TRAINING_FILE, {"format": TRAINING_FORMAT, **kept, "decoding": decoding})
