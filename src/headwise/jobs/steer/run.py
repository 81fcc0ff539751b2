"""Steer heads onto a class of words, and control heads in the same way."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from headwise.console import say
from headwise.jobs.intervene.context import InterventionContext
from headwise.jobs.intervene.job import JobOutput
from headwise.jobs.steer.choice import Steering, control_heads
from headwise.jobs.steer.effects import effect_columns
from headwise.jobs.steer.own_classes import SummaryMarker
from headwise.jobs.steer.steering import Tagged, count_swaps, steer_onto, word_class
from headwise.jobs.steer.tables import MEASURES
from headwise.metrics.roles import class_role
from headwise.statistics.controls import Controlled
from headwise.tagging.classes.definitions import WordClass
from headwise.tagging.classes.marking import mark_articles
from headwise.tagging.taggers import Taggers
from headwise.tagging.tagset import ENTITY_CLASSES, OUTSIDE, POS_TAGS, Tags
from headwise.text.words import Text, split_words


def steer(
    trial: InterventionContext,
    asked: Sequence[Steering],
    taggers: Taggers | None,
    tags: Sequence[Tags],
    classes: Sequence[WordClass] = (),
) -> JobOutput:
    """Without `taggers`, only the user's `classes` can be steered onto, and entities are not counted."""
    asked = [
        each if each.to in (*ENTITY_CLASSES, *POS_TAGS) else replace(each, to=word_class(each.to, classes))
        for each in asked
    ]
    classes = [each for each in classes if class_role(each.name) in {one.to for one in asked}]
    marked, marker = mark_articles(classes, trial.records, trial.texts), SummaryMarker(classes)
    for note in marked.notes:
        say(note)
    articles = [
        Tagged(text.words, found.first(len(text)), {class_role(name): mask for name, mask in marks.items()})
        for text, found, marks in zip(
            trial.texts, tags if taggers else map(_untagged, trial.texts), marked.marks, strict=True
        )
    ]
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
    texts = list(distinct.values())
    labels = dict(
        zip(distinct, taggers.tag(texts, "steered summaries") if taggers else map(_untagged, texts), strict=True)
    )
    tagged = [
        {
            text: Tagged(distinct[text].words, labels[text], marker.marks(distinct[text], record))
            for text in set(found)
            if text is not None
        }
        for record, found in zip(trial.records, decoded, strict=True)
    ]

    def table(each: Steering) -> pd.DataFrame:
        column = 1 + edits.index((each.head, each.to))
        facts = {**trial.describe(each.head), "to": each.to, "from": each.source, "strength": trial.settings.strength}
        return pd.DataFrame(
            {"id": record.id, **facts, **_compare(each, article, found[0], found[column], summaries)}
            for record, article, found, summaries in zip(trial.records, articles, decoded, tagged, strict=True)
        )

    own = {each: table(each) for each in asked}
    others = {one: table(one) for each in asked for one in controls[each]}
    tables = {
        "steering": pd.concat(own.values()),
        "steering_effects": _effects(trial, own, {each: [others[one] for one in controls[each]] for each in asked}),
    }
    if others:
        tables["steering_controls"] = pd.concat(others.values())
    return JobOutput(
        tables if taggers else {name: _without_entities(table) for name, table in tables.items()},
        {"steering": [_example(each, rows) for each, rows in own.items()]},
        facts={"classes": marked.facts} if classes else {},
    )


def _untagged(text: Text) -> Tags:
    return Tags(["X"] * len(text), [OUTSIDE] * len(text))


def _without_entities(table: pd.DataFrame) -> pd.DataFrame:
    """What was not counted is missing, and not 0."""
    return table.assign(**{name: np.nan for name in table if name.startswith(("delta_from", "swaps", *ENTITY_CLASSES))})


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
