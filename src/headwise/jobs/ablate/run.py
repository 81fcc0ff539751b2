"""Ablate every head, the copy head's two jobs, and each role's heads, whole layers and named sets together."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from headwise.heads.head import Head
from headwise.jobs.ablate.ablation import Ablation, of_copy_head, of_each_head
from headwise.jobs.ablate.exact import AblationPass
from headwise.jobs.ablate.means import measure_means
from headwise.jobs.ablate.named_sets import named_sets, set_table
from headwise.jobs.ablate.references import references_for
from headwise.jobs.ablate.role_sets import role_sets, role_table
from headwise.jobs.ablate.verdict import loss_columns, verdict_table
from headwise.jobs.intervene.context import InterventionContext
from headwise.jobs.intervene.job import JobOutput
from headwise.jobs.sharing import Arrays, chunked
from headwise.metrics.rouge import ROUGE, score_articles
from headwise.models.head_outputs import Means, at_their_means, check_mixers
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
    summarizer, settings = trial.summarizer, trial.settings
    single, threshold = (
        of_each_head(summarizer.heads() if every_head else chosen, settings.modes),
        settings.min_delta_nll,
    )
    copy_head, named = summarizer.copy_head, named_sets(summarizer, settings)
    paths = of_copy_head(copy_head) if copy_head and (every_head or copy_head in chosen) else []
    sets = role_sets(trial, named_roles) if every_head or roles or named_roles else []
    if "mean" in settings.modes:
        check_mixers(summarizer, "The mode `mean`")
    references, reformatted = references_for(trial)
    means = measure_means(trial, references) if "mean" in settings.modes else {}
    together = [*(each for found in sets for each in found.ablations), *(each for _, each in named)]
    rises, divergences = _effects(trial, references, [*single, *paths, *together], means)
    by_unit = dict(zip(rises, trial.by_unit(np.stack(list(rises.values()), 1)).T, strict=True))
    kl = dict(zip(rises, trial.by_unit(np.stack(list(divergences.values()), 1)).mean(0), strict=True))
    decoded = [each for each in (*single, *paths) if each.heads[0] in chosen and settings.decode]
    before, after = _summaries(fewer := trial.first(decoded_articles), decoded, means)
    changes = _changes(fewer, before, after)

    def table(ablations: Sequence[Ablation]) -> pd.DataFrame:
        rows = pd.DataFrame({**trial.describe(each.heads[0]), "mode": each.mode} for each in ablations)
        columns = loss_columns(np.stack([by_unit[each] for each in ablations], 1), threshold)
        rows = rows.assign(articles=len(trial.texts), **columns, kl=[kl[each] for each in ablations])
        return pd.concat([rows, pd.DataFrame([changes.get(each, {}) for each in ablations])], axis=1)

    tables = {}
    if single:
        tables["verdicts"] = verdict_table(each_head := table(single), threshold)
        tables["verdicts"]["pruned"] = [each.heads[0] in summarizer.pruned for each in single[:: len(settings.modes)]]
        tables["ablation"] = each_head.drop(columns="articles_needed")
        tables["ablation_articles"] = pd.DataFrame(
            {"id": record.id, **each.heads[0]._asdict(), "mode": each.mode, "delta_nll": rises[each][number]}
            | {"kl": divergences[each][number]}
            | {"summary": after[each][number] if number < len(after.get(each, ())) else None}
            for number, record in enumerate(trial.records)
            for each in single
        )
    if paths:
        tables["ablation_copy"] = table(paths).drop(columns="articles_needed")
        tables["ablation_copy"].insert(4, "path", [each.path for each in paths])
    if sets:
        tables["ablation_roles"] = role_table(sets, by_unit, len(trial.texts))
        tables["ablation_roles"]["kl"] = [kl[each.ablations[0]] for each in sets]
    if named:
        tables["ablation_sets"] = set_table(named, by_unit, kl, len(trial.texts), threshold)
    examples = {"ablation": [_example(trial, each, before, after[each]) for each in after]}
    facts = {"named_roles": list(named_roles), "chosen": list(map(str, chosen)), "reformatted_references": reformatted}
    return JobOutput(tables, examples, facts=facts)


def _effects(
    trial: InterventionContext, references: Sequence[str | None], ablations: Sequence[Ablation], means: Means
) -> tuple[Rises, Rises]:
    """The rises in loss, and the KL divergences."""

    def measure(articles: Sequence[int]) -> Arrays:
        (article,) = articles
        run = AblationPass(trial.summarizer, trial.texts[article], trial.forced(article, references))
        return {"effects": run.effects(ablations, means)}

    rises, kl = np.stack([each["effects"] for each in trial.work.map("ablating", trial.each_article(), measure)]).T
    return dict(zip(ablations, rises, strict=True)), dict(zip(ablations, kl, strict=True))


def _summaries(
    trial: InterventionContext, ablations: Sequence[Ablation], means: Means
) -> tuple[Sequence[str], dict[Ablation, Sequence[str]]]:
    """Unedited and under each ablation, all decoded in the same batches."""

    def decode(articles: Sequence[int]) -> list[Any]:
        summarizer, texts = trial.summarizer, [trial.texts[n] for n in articles]
        found = [summarizer.summarize(texts, trial.decoding)]
        for each in ablations:
            is_mean = each.mode == "mean"
            with at_their_means(summarizer, each.heads, means) if is_mean else summarizer.edited(each.edits()):
                found.append(summarizer.summarize(texts, trial.decoding))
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
