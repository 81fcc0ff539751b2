"""Attack the heads by which the summary reads the article, and let the real search say whether the summary survived."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd
import torch

from headwise.config import Intervention
from headwise.heads.head import Head
from headwise.jobs.attack.adversary import Adversary, Attention, jensen_shannon, replayed
from headwise.jobs.attack.edits import ListenToAll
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
            "attack_curve": curve.drop(columns=["article", "summary_before", "summary_after", "tokens"]),
        },
        {"attack": [example for found in examples for example in found]},
        {str(row): crafted[key] for row, key in enumerate(keys)},
    )


@dataclass(frozen=True)
class _Tried:
    attention: Attention
    summary: Summary  # that the real search found under it
    same_summary: bool
    unmoved_steps: int
    searches: int = 1

    @property
    def survived(self) -> bool:
        """A step that was drawn all the way back to the learned attention has withstood nothing."""
        return self.same_summary and not self.unmoved_steps


def _attack(trial: InterventionContext, groups: Sequence[Group], article: int) -> Arrays:
    settings, summary, name = trial.settings, trial.written(article), trial.records[article].id
    search = trial.summarizer.decoding_settings(trial.decoding)
    forced = ForcedPass(trial.summarizer, [trial.texts[article]], [summary.forced])
    rows, arrays = [], dict[str, np.ndarray]()
    for group in groups:
        adversary = Adversary(forced, group, search.get("beams", search.get("num_beams", 1)), trial.seed(name, group))
        tried = {key: _try(trial, article, each, adversary, key[1]) for key, each in _candidates(adversary, settings)}
        masses = {head: _article_mass(adversary, head) for head in group}
        for (kind, limit), found in tried.items():
            with torch.no_grad():
                change = adversary.change(found.attention)
            rows += [
                {"article": article, "id": name, **trial.describe(head), "group": " ".join(map(str, group))}
                | {"adversary": kind, "epsilon": limit, "steps": len(change), "max_change": float(change.max())}
                | {"jsd": float(jensen_shannon(found.attention[head], adversary.learned[head]).mean())}
                | {"same_summary": found.same_summary, "searches": found.searches}
                | {"summary_before": summary.text, "summary_after": found.summary.text}
                | {"unmoved_steps": found.unmoved_steps, "survived": found.survived, "unit": int(trial.units[article])}
                | {**masses[head], "tokens": " ".join(map(str, adversary.tokens.tolist()))}
                for head in group
            ]
        arrays |= {
            str(head): each.cpu().numpy() for head, each in tried["optimised", settings.epsilon].attention.items()
        }
    return {"rows": np.array(json.dumps(rows).encode()), **arrays}


def _candidates(
    adversary: Adversary, settings: Intervention
) -> Iterator[tuple[tuple[str, float | None], Iterable[Attention]]]:
    """By adversary and ε. A baseline has the attack's tries, though those of `uniform` and `learned` are all one."""
    tries = 1 + settings.retries
    yield ("optimised", settings.epsilon), islice(adversary.attack(settings.epsilon, settings.iterations), tries)
    for epsilon in sorted(set(settings.curve) - {settings.epsilon}):  # for the plot, which compares first tries
        yield ("optimised", epsilon), islice(adversary.attack(epsilon, settings.iterations), 1)
    for kind, attention in adversary.baselines().items():
        redrawn = (adversary.baselines()["permuted"] for _ in range(tries - 1)) if kind == "permuted" else ()
        yield (kind, None), chain([attention], redrawn)


def _try(
    trial: InterventionContext, article: int, candidates: Iterable[Attention], adversary: Adversary, limit: float | None
) -> _Tried:
    """The first candidate that the summary survives in the real search, or else the nearest to that."""
    text, failed = trial.texts[article], list[_Tried]()
    for attention in candidates:
        with trial.summarizer.edited(adversary.edits(attention)):
            summary = trial.summarizer.search([text], trial.decoding)[0]
        same = summary == trial.written(article)  # in its tokens too, or it has left the crafted attention behind
        found = _Tried(attention, summary, same, adversary.unmoved_steps(attention, limit or 0), len(failed) + 1)
        if found.survived:
            return found
        failed.append(found)
        adversary.rivals += [] if same or limit is None else [summary.forced]
    best = max(failed, key=lambda each: (each.same_summary, float(adversary.divergence(each.attention).mean())))
    return replace(best, searches=len(failed))


@torch.no_grad()
def _article_mass(adversary: Adversary, head: Head) -> dict[str, float]:
    """A decoder-only head's mean weight on the article, which is all that the attack moves."""
    forced, (steps, keys) = adversary.forced, adversary.learned[head].shape
    if not any(kind.decoder_only for kind in forced.summarizer.kinds):
        return {}
    forced({head: (listener := ListenToAll())})
    start = forced.summarizer.article_start(forced.articles[0])
    return {"article_mass": float(listener.weights[-steps:, start : start + keys].sum(1).mean())}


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
