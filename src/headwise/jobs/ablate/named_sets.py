"""Whole layers, and sets of heads that the user names, each ablated together."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from headwise.config import Intervention
from headwise.errors import HeadwiseError
from headwise.heads.head import Head
from headwise.jobs.ablate.ablation import Ablation
from headwise.jobs.ablate.verdict import loss_columns, matters
from headwise.models.summarizer import Summarizer

NamedSets = Sequence[tuple[str, Ablation]]


def named_sets(summarizer: Summarizer, settings: Intervention) -> NamedSets:
    """A layer goes by its name, such as `cross.3`. As with a role's heads, copying is left alone."""
    layers: dict[str, list[Head]] = {}
    for head in summarizer.heads():
        layers.setdefault(f"{head.kind}.{head.layer}", []).append(head)
    if unknown := [name for name in settings.layers if name not in ("all", *layers)]:
        known = ", ".join(f"{kind.name}.0 to {kind.name}.{kind.layers - 1}" for kind in summarizer.kinds)
        raise HeadwiseError(f"{summarizer.name} has no layer {unknown[0]!r}. It has {known or 'none'}.")
    sets = {name: layers[name] for name in (layers if "all" in settings.layers else settings.layers)}
    for name, heads in settings.sets.items():
        if name in layers:
            raise HeadwiseError(f"{name} is a layer's name. Give the set another.")
        sets[name] = list(dict.fromkeys(map(Head.parse, heads)))
        summarizer.check_heads(sets[name])
    return [(name, Ablation(tuple(heads), mode, "context")) for name, heads in sets.items() for mode in settings.modes]


def set_table(
    sets: NamedSets, rises: Mapping[Ablation, np.ndarray], kl: Mapping[Ablation, float], articles: int, threshold: float
) -> pd.DataFrame:
    """`rises` are those of the loss, one for each unit."""
    rows = pd.DataFrame(
        {"set": name, "mode": each.mode, "heads": len(each.heads), "members": " ".join(map(str, each.heads))}
        for name, each in sets
    )
    columns = loss_columns(np.stack([rises[each] for _, each in sets], 1), threshold)
    rows = rows.assign(articles=articles, **columns, kl=[kl[each] for _, each in sets]).drop(columns="articles_needed")
    return rows.assign(matters=[matters(row, threshold) for row in rows.to_dict("records")])
