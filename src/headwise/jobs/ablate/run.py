"""Ablate every head, the copy head's two jobs, and each role's heads together."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from headwise.heads.head import Head
from headwise.jobs.ablate.ablation import MODES, Ablation, loss_rises, of_copy_head, of_each_head
from headwise.jobs.ablate.references import references_for
from headwise.jobs.ablate.role_sets import role_sets, role_table
from headwise.jobs.ablate.verdict import loss_columns, verdict_table
from headwise.jobs.intervene.context import InterventionContext
from headwise.jobs.intervene.job import JobOutput
from headwise.jobs.sharing import chunked
from headwise.metrics.rouge import ROUGE, score_articles
from headwise.models.reuse import ForcedPass
from headwise.statistics.effects import share_effect, skewed_effect

Rises = dict[Ablation, np.ndarray]  # of the loss, per article


def ablate(
    trial: InterventionContext,
    chosen: Sequence[Head],
    every_head: bool,
    decoded_articles: int | None,
    *,
    roles: bool = False,
    named_roles: Sequence[str] = (),
) -> JobOutput:
    """Summaries are decoded again for the chosen heads. The loss is measured for them, and as asked for more."""
    summarizer, threshold = trial.summarizer, trial.settings.min_delta_nll
    single = of_each_head(summarizer.heads() if every_head else chosen)
    copy_head = summarizer.copy_head
    paths = of_copy_head(copy_head) if copy_head and (every_head or copy_head in chosen) else []
    sets = role_sets(trial, named_roles) if every_head or roles or named_roles else []
    references, reformatted = references_for(trial)
    rises = _loss_rises(trial, references, [*single, *paths, *(each for found in sets for each in found.ablations)])
    by_unit = dict(zip(rises, trial.by_unit(np.stack(list(rises.values()), 1)).T, strict=True))
    decoded = [each for each in (*single, *paths) if each.heads[0] in chosen]
    before, after = _summaries(fewer := trial.first(decoded_articles), decoded)
    changes = _changes(fewer, before, after)

    def table(ablations: Sequence[Ablation]) -> pd.DataFrame:
        rows = pd.DataFrame({**trial.describe(each.heads[0]), "mode": each.mode} for each in ablations)
        columns = loss_columns(np.stack([by_unit[each] for each in ablations], 1), threshold)
        rows = rows.assign(articles=len(trial.texts), **columns)
        return pd.concat([rows, pd.DataFrame([changes.get(each, {}) for each in ablations])], axis=1)

    tables = {}
    if single:
        tables["verdicts"] = verdict_table(each_head := table(single), threshold)
        tables["verdicts"]["pruned"] = [each.heads[0] in summarizer.pruned for each in single[:: len(MODES)]]
        tables["ablation"] = each_head.drop(columns="articles_needed")
        tables["ablation_articles"] = pd.DataFrame(
            {"id": record.id, **each.heads[0]._asdict(), "mode": each.mode, "delta_nll": rises[each][number]}
            | {"summary": after[each][number] if number < len(after.get(each, ())) else None}
            for number, record in enumerate(trial.records)
            for each in single
        )
    if paths:
        tables["ablation_copy"] = table(paths).drop(columns="articles_needed")
        tables["ablation_copy"].insert(4, "path", [each.path for each in paths])
    if sets:
        tables["ablation_roles"] = role_table(sets, by_unit, len(trial.texts))
    examples = {"ablation": [_example(trial, each, before, after[each]) for each in after]}
    return JobOutput(tables, examples, facts={"named_roles": list(named_roles), "reformatted_references": reformatted})


def _loss_rises(trial: InterventionContext, references: Sequence[str | None], ablations: Sequence[Ablation]) -> Rises:
    distinct = list(dict.fromkeys(ablations))
    edits = [each.edits() for each in distinct]

    def measure(articles: Sequence[int]) -> list[list[float]]:
        (article,) = articles
        summary = references[article] or trial.written(article).forced
        return [loss_rises(ForcedPass(trial.summarizer, [trial.texts[article]], [summary]), edits)]

    return dict(zip(distinct, np.array(trial.work.gather("ablating", trial.each_article(), measure)).T, strict=True))


def _summaries(
    trial: InterventionContext, ablations: Sequence[Ablation]
) -> tuple[Sequence[str], dict[Ablation, Sequence[str]]]:
    """Unedited and under each ablation, all decoded in the same batches."""

    def decode(articles: Sequence[int]) -> list[Any]:
        found = []
        for edits in ({}, *(each.edits() for each in ablations)):
            with trial.summarizer.edited(edits):
                found.append(trial.summarizer.summarize([trial.texts[n] for n in articles], trial.decoding))
        return list(zip(*found, strict=True))

    if not ablations:
        return [], {}
    batches = chunked(range(len(trial.texts)), trial.settings.batch_size)
    before, *after = zip(*trial.work.gather("summarizing under ablations", batches, decode), strict=True)
    return before, dict(zip(ablations, after, strict=True))


def _changes(
    trial: InterventionContext, before: Sequence[str], after: dict[Ablation, Sequence[str]]
) -> dict[Ablation, Any]:
    if not after:
        return {}
    changed = np.array([[new != old for new, old in zip(found, before, strict=True)] for found in after.values()])
    columns = share_effect("changed", trial.by_unit(changed.T.astype(float)))
    if references := [record.summary for record in trial.records if record.summary is not None]:
        texts = [text for found in (before, *after.values()) for text in found]
        scores = score_articles(texts, references * (len(after) + 1)).reshape(-1, len(references), len(ROUGE))
        for name, differences in zip(ROUGE, (scores[1:] - scores[0]).T, strict=True):
            columns |= skewed_effect(f"delta_{name}", trial.by_unit(differences), stepwise=True)
    return dict(zip(after, pd.DataFrame({"decoded_articles": len(before), **columns}).to_dict("records"), strict=True))


def _example(
    trial: InterventionContext, ablation: Ablation, before: Sequence[str], after: Sequence[str]
) -> dict[str, Any]:
    """The first summary that changed, so that nobody picks the most striking."""
    first = next((n for n, (old, new) in enumerate(zip(before, after, strict=True)) if old != new), 0)
    edit = ablation.mode + (f", {ablation.path} only" if ablation.path else "")
    names = {"head": str(ablation.heads[0]), "edit": edit, "id": trial.records[first].id}
    return names | {"before": before[first], "after": after[first]}
