"""Steer heads onto a class of words, and control heads in the same way."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from headwise.jobs.intervene.context import InterventionContext
from headwise.jobs.intervene.job import JobOutput
from headwise.jobs.steer.choice import Steering, control_heads
from headwise.jobs.steer.effects import effect_columns
from headwise.jobs.steer.steering import Tagged, count_swaps, steer_onto
from headwise.jobs.steer.tables import MEASURES
from headwise.statistics.controls import Controlled
from headwise.tagging.taggers import Taggers
from headwise.tagging.tagset import ENTITY_CLASSES, Tags
from headwise.text.words import split_words


def steer(trial: InterventionContext, asked: Sequence[Steering], taggers: Taggers, tags: Sequence[Tags]) -> JobOutput:
    articles = [Tagged(text.words, found.first(len(text))) for text, found in zip(trial.texts, tags, strict=True)]
    controls = {each: _controls(trial, each, asked) for each in asked}
    edits = list(dict.fromkeys((one.head, one.to) for each in asked for one in (each, *controls[each])))

    def decode(chunk: Sequence[int]) -> list[list[str | None]]:
        (article,) = chunk
        text, found = trial.texts[article], list[str | None]([trial.summary(article)])
        links = trial.summarizer.source_links(text)
        for head, to in edits:
            edit = steer_onto(to, articles[article], links, trial.settings.strength)
            with trial.summarizer.edited({head: edit} if edit else {}):
                found.append(trial.summarizer.summarize([text], trial.decoding)[0] if edit else None)
        return [found]

    decoded = trial.work.gather("steering", trial.each_article(), decode)
    distinct = {text: split_words(text) for found in decoded for text in found if text is not None}
    labels = taggers.tag(list(distinct.values()), "steered summaries")
    tagged = {text: Tagged(split.words, found) for (text, split), found in zip(distinct.items(), labels, strict=True)}

    def table(each: Steering) -> pd.DataFrame:
        column = 1 + edits.index((each.head, each.to))
        facts = {**trial.describe(each.head), "to": each.to, "from": each.source, "strength": trial.settings.strength}
        return pd.DataFrame(
            {"id": record.id, **facts, **_compare(each, article, found[0], found[column], tagged)}
            for record, article, found in zip(trial.records, articles, decoded, strict=True)
        )

    own = {each: table(each) for each in asked}
    others = {one: table(one) for each in asked for one in controls[each]}
    tables = {
        "steering": pd.concat(own.values()),
        "steering_effects": _effects(trial, own, {each: [others[one] for one in controls[each]] for each in asked}),
    }
    if others:
        tables["steering_controls"] = pd.concat(others.values())
    return JobOutput(tables, {"steering": [_example(each, rows) for each, rows in own.items()]})


def _controls(trial: InterventionContext, steering: Steering, asked: Sequence[Steering]) -> list[Steering]:
    """Heads of the same kind. The copy head is no control, since it writes what it attends to."""
    summarizer, kind = trial.summarizer, steering.head.kind
    taken = {summarizer.copy_head, *summarizer.pruned, *(each.head for each in asked)}
    candidates = [head for head in summarizer.heads() if head.kind == kind and head not in taken]
    random = trial.random("controls", kind)
    heads = control_heads(candidates, trial.roles, steering.source, trial.settings.controls, random)
    return [Steering(head, steering.to, steering.source) for head in heads]


def _compare(
    each: Steering, article: Tagged, before: str, after: str | None, tagged: dict[str, Tagged]
) -> dict[str, Any]:
    """An article without a word of the class is not steered: its summary stays, and it counts in no effect."""
    summaries = {"before": before, "after": before if after is None else after}
    old, new = (tagged[text] for text in summaries.values())
    sources = [each.source] if each.source else [name for name in ENTITY_CLASSES if name != each.to]
    measures = {
        "changed": float(after != before),
        "delta_to": new.count(each.to) - old.count(each.to),
        "delta_from": sum(new.count(name) - old.count(name) for name in sources),
        "swaps": count_swaps(article, old, new, each.source, each.to),
    }
    return {
        "steered": after is not None,
        **{f"summary_{when}": text for when, text in summaries.items()},
        **{f"{name}_{when}": tagged[text].count(name) for name in ENTITY_CLASSES for when, text in summaries.items()},
        **(dict.fromkeys(measures, np.nan) if after is None else measures),
    }


def _effects(
    trial: InterventionContext, own: dict[Steering, pd.DataFrame], controls: dict[Steering, list[pd.DataFrame]]
) -> pd.DataFrame:
    def controlled(each: Steering, measure: str) -> Controlled:
        values = trial.by_unit(np.stack([rows[measure].to_numpy(float) for rows in (own[each], *controls[each])], 1))
        return Controlled(values[:, 0], values[:, 1:])

    names = ["kind", "layer", "head", "role", "to", "from", "strength"]
    table = pd.concat([rows[names].iloc[:1] for rows in own.values()], ignore_index=True)
    table["articles"] = [int(rows["steered"].sum()) for rows in own.values()]
    table["units"] = [len(set(trial.units[rows["steered"]])) for rows in own.values()]
    table["controls"] = [len(found) for found in controls.values()]
    measures = {measure: [controlled(each, measure) for each in own] for measure in ("changed", *MEASURES)}
    return table.assign(**effect_columns(measures))


def _example(each: Steering, rows: pd.DataFrame) -> dict[str, Any]:
    """The first summary that changed."""
    row = rows.iloc[int((rows["changed"] == 1).to_numpy().argmax())]
    names = {"head": str(each.head), "edit": f"onto {each.to}", "id": row["id"]}
    return names | {"before": row["summary_before"], "after": row["summary_after"]}
