"""Attack cross-attention heads, and let the real search say whether the summary survived."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import torch

from headwise.heads.head import Head
from headwise.jobs.attack.adversary import Adversary, Attention, jensen_shannon, replayed
from headwise.jobs.intervene.context import InterventionContext
from headwise.jobs.intervene.job import JobOutput
from headwise.jobs.sharing import Arrays
from headwise.models.reuse import ForcedPass
from headwise.models.summary import Summary

Group = Sequence[Head]  # attacked together
WORDS_SHOWN = 22  # of each map


def attack(trial: InterventionContext, groups: Sequence[Group]) -> JobOutput:
    done = trial.work.map("attacking", trial.each_article(), lambda chunk: _attack(trial, groups, chunk[0]))
    rows: list[dict[str, Any]] = []
    crafted: dict[tuple[int, str], np.ndarray] = {}
    for article, arrays in enumerate(done):
        rows += json.loads(arrays["rows"].item())
        crafted |= {(article, name): weights for name, weights in arrays.items() if name != "rows"}
    curve = pd.DataFrame(rows)
    main = curve[(curve["adversary"] == "optimised") & (curve["epsilon"] == trial.settings.epsilon)]
    examples = [_example(trial, group, main, crafted) for group in groups]
    keys = [(row.article, str(Head(row.kind, row.layer, row.head))) for row in main.itertuples()]
    return JobOutput(
        {
            "attack": main.drop(columns=["article", "adversary"]),
            "attack_curve": curve.drop(columns=["article", "summary_before", "summary_after"]),
        },
        {"attack": [example for found in examples for example in found]},
        {str(row): crafted[key] for row, key in enumerate(keys)},
    )


@dataclass(frozen=True)
class _Tried:
    attention: Attention
    summary: Summary  # that the real search found under it
    searches: int = 1


def _attack(trial: InterventionContext, groups: Sequence[Group], article: int) -> Arrays:
    settings, summary, name = trial.settings, trial.written(article), trial.records[article].id
    search = trial.summarizer.decoding_settings(trial.decoding)
    forced, rows, arrays = (
        ForcedPass(trial.summarizer, [trial.texts[article]], [summary.forced]),
        [],
        dict[str, np.ndarray](),
    )
    for group in groups:
        adversary = Adversary(forced, group, search.get("beams", search.get("num_beams", 1)), trial.seed(name, group))
        main = _try(
            trial,
            article,
            islice(adversary.attack(settings.epsilon, settings.iterations), 1 + settings.retries),
            adversary,
        )
        tried: dict[tuple[str, float | None], _Tried] = {("optimised", settings.epsilon): main}
        for epsilon in sorted(set(settings.curve) - {settings.epsilon}):
            tried["optimised", epsilon] = _try(
                trial, article, islice(adversary.attack(epsilon, settings.iterations), 1), adversary
            )
        tried |= {(kind, None): _try(trial, article, [each], adversary) for kind, each in adversary.baselines().items()}
        for (kind, limit), found in tried.items():
            with torch.no_grad():
                change = adversary.change(found.attention)
            rows += [
                {"article": article, "id": name, **trial.describe(head), "group": " ".join(map(str, group))}
                | {"adversary": kind, "epsilon": limit, "steps": len(change), "max_change": float(change.max())}
                | {"jsd": float(jensen_shannon(found.attention[head], adversary.learned[head]).mean())}
                | {"same_summary": found.summary.text == summary.text, "searches": found.searches}
                | {"summary_before": summary.text, "summary_after": found.summary.text}
                for head in group
            ]
        arrays |= {str(head): weights.cpu().numpy() for head, weights in main.attention.items()}
    return {"rows": np.array(json.dumps(rows).encode()), **arrays}


def _try(trial: InterventionContext, article: int, candidates: Iterable[Attention], adversary: Adversary) -> _Tried:
    """The first candidate under which the real search finds the same summary, or else the furthest."""
    text, failed = trial.texts[article], list[_Tried]()
    for attention in candidates:
        with trial.summarizer.edited(replayed(attention)):
            found = _Tried(attention, trial.summarizer.search([text], trial.decoding)[0], len(failed) + 1)
        if found.summary.text == trial.summary(article):
            return found
        failed.append(found)
        adversary.rivals.append(found.summary.forced)
    furthest = max(failed, key=lambda each: float(adversary.divergence(each.attention).mean()))
    return replace(furthest, searches=len(failed))


def _example(
    trial: InterventionContext, group: Group, table: pd.DataFrame, crafted: dict[Any, np.ndarray]
) -> list[dict[str, Any]]:
    """Both heat maps of each head, on the article with the group's median divergence."""
    rows = table[table["group"] == " ".join(map(str, group))]
    ranked = rows.groupby("article")["jsd"].mean().sort_values(kind="stable")
    article = int(ranked.index[(len(ranked) - 1) // 2])
    attention: Attention = {head: torch.from_numpy(crafted[article, str(head)]) for head in group}
    readings = []
    for edits in ({}, replayed(attention)):
        with trial.summarizer.edited(edits):
            readings.append(next(trial.summarizer.attend([trial.texts[article]], [trial.written(article).forced])))
    examples, written, read = [], readings[0].summary.words, readings[0].article.words
    for head, row in zip(group, rows[rows["article"] == article].itertuples(), strict=True):
        place = [each for each in trial.summarizer.heads() if each.kind == head.kind].index(head)
        maps = np.stack([reading.attention[head.kind].weights[place] for reading in readings])
        shown = np.unique(np.argsort(-maps.max(1, initial=0), kind="stable")[:, :WORDS_SHOWN])
        learned, adversarial = maps[..., shown].astype(float).round(3).tolist()
        examples.append(
            {"head": str(head), "id": row.id, "jsd": row.jsd, "before": row.summary_before, "after": row.summary_after}
            | {"rows": [written[word] for word in readings[0].attention[head.kind].row_words]}
            | {"columns": [read[word] for word in shown], "learned": learned, "adversarial": adversarial}
        )
    return examples
