"""Ablate every head, the copy head's two jobs, and each role's heads together."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from headwise.heads.head import Head
from headwise.jobs.ablate.ablation import MODES, Ablation, loss_rises, of_copy_head, of_each_head, random_sets
from headwise.jobs.ablate.verdict import verdict_table
from headwise.jobs.intervene.context import InterventionContext
from headwise.jobs.intervene.job import JobOutput
from headwise.jobs.sharing import chunked
from headwise.metrics.rouge import ROUGE, score_articles
from headwise.models.reuse import ForcedPass
from headwise.statistics.effects import mean_effect, share_effect

Rises = dict[Ablation, np.ndarray]  # of the loss, per article
Groups = dict[tuple[str, str], list[Ablation]]  # by role and mode: the role's heads, then each random set


def ablate(
    trial: InterventionContext,
    chosen: Sequence[Head],
    every_head: bool,
    decoded_articles: int | None,
    *,
    roles: bool = False,
) -> JobOutput:
    """Summaries are decoded again for the chosen heads. The loss is measured for them, and as asked for more."""
    summarizer = trial.summarizer
    single = of_each_head(summarizer.heads() if every_head else chosen)
    copy_head = summarizer.copy_head
    paths = of_copy_head(copy_head) if copy_head and (every_head or copy_head in chosen) else []
    groups = _role_groups(trial) if every_head or roles else {}
    rises = _loss_rises(trial, [*single, *paths, *(each for group in groups.values() for each in group)])
    decoded = [each for each in (*single, *paths) if each.heads[0] in chosen]
    before, after = _summaries(fewer := trial.first(decoded_articles), decoded)
    changes = _changes(fewer, before, after)

    def table(ablations: Sequence[Ablation]) -> pd.DataFrame:
        rows = pd.DataFrame({**trial.describe(each.heads[0]), "mode": each.mode} for each in ablations)
        effect = mean_effect("delta_nll", np.stack([rises[each] for each in ablations], 1))
        rows = rows.assign(articles=len(trial.texts), **effect)
        return pd.concat([rows, pd.DataFrame([changes.get(each, {}) for each in ablations])], axis=1)

    tables = {"ablation": table(single)}
    tables["verdicts"] = verdict_table(tables["ablation"], trial.settings.min_delta_nll)
    tables["verdicts"]["pruned"] = [each.heads[0] in summarizer.pruned for each in single[:: len(MODES)]]
    tables["ablation_articles"] = pd.DataFrame(
        {"id": record.id, **each.heads[0]._asdict(), "mode": each.mode, "delta_nll": rises[each][number]}
        | {"summary": after[each][number] if number < len(after.get(each, ())) else None}
        for number, record in enumerate(trial.records)
        for each in single
    )
    if paths:
        tables["ablation_copy"] = table(paths)
        tables["ablation_copy"].insert(4, "path", [each.path for each in paths])
    if groups:
        tables["ablation_roles"] = _role_table(groups, rises)
    return JobOutput(tables, {"ablation": [_example(trial, each, before, after[each]) for each in after]})


def _role_groups(trial: InterventionContext) -> Groups:
    """Only contexts are edited, or whichever set held the copy head would be the one that matters."""
    groups: Groups = {}
    alive = [head for head in trial.summarizer.heads() if head not in trial.summarizer.pruned]
    for role in sorted({role for roles in trial.roles.values() for role in roles}):
        held = [head for head, roles in trial.roles.items() if role in roles]
        sets = [held, *random_sets(held, alive, trial.settings.controls, trial.random("sets", role))]
        groups |= {(role, mode): [Ablation(tuple(heads), mode, "context") for heads in sets] for mode in MODES}
    return groups


def _loss_rises(trial: InterventionContext, ablations: Sequence[Ablation]) -> Rises:
    distinct = list(dict.fromkeys(ablations))
    edits = [each.edits() for each in distinct]

    def measure(articles: Sequence[int]) -> list[list[float]]:
        (article,) = articles
        summary = trial.records[article].summary or trial.written(article).forced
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
    columns = share_effect("changed", changed.T.astype(float))
    if references := [record.summary for record in trial.records if record.summary is not None]:
        texts = [text for found in (before, *after.values()) for text in found]
        scores = score_articles(texts, references * (len(after) + 1)).reshape(-1, len(references), len(ROUGE))
        for name, differences in zip(ROUGE, (scores[1:] - scores[0]).T, strict=True):
            columns |= mean_effect(f"delta_{name}", differences, stepwise=True)
    return dict(zip(after, pd.DataFrame({"decoded_articles": len(before), **columns}).to_dict("records"), strict=True))


def _role_table(groups: Groups, rises: Rises) -> pd.DataFrame:
    held = np.stack([rises[group[0]] for group in groups.values()], 1)
    drawn = [np.array([rises[each] for each in group[1:]] or [held[:, 0] * np.nan]) for group in groups.values()]
    rows = pd.DataFrame(
        {"role": role, "mode": mode, "heads": len(group[0].heads), "random_sets": len(group) - 1}
        for (role, mode), group in groups.items()
    )
    return rows.assign(
        articles=len(held),
        **mean_effect("delta_nll", held),
        random_delta_nll=[sets.mean() for sets in drawn],
        random_min=[sets.mean(1).min() for sets in drawn],
        random_max=[sets.mean(1).max() for sets in drawn],
        **mean_effect("difference", held - np.stack([sets.mean(0) for sets in drawn], 1)),
    )


def _example(
    trial: InterventionContext, ablation: Ablation, before: Sequence[str], after: Sequence[str]
) -> dict[str, Any]:
    """The first summary that changed, so that nobody picks the most striking."""
    first = next((n for n, (old, new) in enumerate(zip(before, after, strict=True)) if old != new), 0)
    edit = ablation.mode + (f", {ablation.path} only" if ablation.path else "")
    names = {"head": str(ablation.heads[0]), "edit": edit, "id": trial.records[first].id}
    return names | {"before": before[first], "after": after[first]}
