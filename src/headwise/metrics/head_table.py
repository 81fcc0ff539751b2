"""The table of heads: means over articles, excess over the null, tests and roles."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from headwise.config import Analysis
from headwise.heads.head import Head
from headwise.metrics.families.offsets import NEIGHBOR
from headwise.metrics.families.tags import ENTITY_COLUMNS, POS_COLUMNS, normalised
from headwise.metrics.layout import ENTITIES, POS, Layout
from headwise.metrics.registry import COLUMNS, REPEAT_COLUMNS
from headwise.metrics.roles import roles_of
from headwise.statistics.over_articles import (
    bootstrap_interval,
    count_present,
    mean,
    q_values,
    ratio,
    standard_deviation,
)
from headwise.tagging.tagset import ENTITY_CLASSES, POS_TAGS

HEAD_KEY = ["kind", "layer", "head"]
_FIRST = [*HEAD_KEY, "role", "copy_head", "articles", "pos_kl", "nep", "ne_kl", NEIGHBOR.name, "special_mass"]


def word_shares(layouts: Iterable[Layout]) -> dict[str, float | None]:
    """The share of words in each tag and entity class, averaged over texts: what uniform attention would score."""
    rows = np.array([layout.classes().mean(0) for layout in layouts if len(layout) and layout.tagged]).reshape(
        -1, ENTITIES.stop
    )
    values = [*mean(rows), mean(rows[:, ENTITIES].sum(1))]
    names = (*POS_COLUMNS, *ENTITY_COLUMNS, "nep")
    return {name: None if np.isnan(value) else float(value) for name, value in zip(names, values, strict=True)}


def head_table(
    scores: pd.DataFrame,
    layouts: Sequence[Layout],
    settings: Analysis,
    copy_head: Head | None = None,
    *,
    repeats: Mapping[str, np.ndarray] | None = None,
) -> pd.DataFrame:
    """`scores` is a ScoreTable's frame, and `layouts` are its articles, in the same order.

    repeats: each head's scores on repeated random tokens.
    """
    heads = scores[HEAD_KEY].iloc[: len(scores) // len(layouts)]
    by_id = np.argsort(scores["id"].to_numpy()[:: max(1, len(heads))])  # so that order changes no interval

    def column(name: str) -> np.ndarray:
        """One score as [article, head]."""
        if name not in scores or scores.empty:  # an earlier release's scores, or a model without heads
            return np.full((len(layouts), len(heads)), np.nan)
        return scores[name].to_numpy(np.float64).reshape(len(layouts), len(heads))[by_id]

    table: dict[str, np.ndarray] = {name: heads[name].to_numpy() for name in HEAD_KEY}
    table["articles"] = count_present(column("entropy"))
    table["copy_head"] = np.array([head == copy_head for head in heads.itertuples(index=False, name=None)], bool)
    for name in COLUMNS:
        table[name], table[f"{name}_sd"] = mean(column(name)), standard_deviation(column(name))
    table |= {name: np.full(len(heads), np.nan) for name in REPEAT_COLUMNS} | dict(repeats or {})
    for name in (name for name, declared in COLUMNS.items() if declared.has_null):
        excess = column(name) - column(f"{name}_null")
        # Over the articles that have the metric, so that the null stands beside the mean it is compared with.
        table[f"{name}_null"] = mean(np.where(np.isnan(excess), np.nan, column(f"{name}_null")))
        table[f"{name}_excess"] = mean(excess)
        table[f"{name}_excess_low"], table[f"{name}_excess_high"] = bootstrap_interval(excess, settings.resamples)
        if COLUMNS[name].tested:
            table[f"{name}_q"] = q_values(excess)
    table["nep_beyond_pos_q"] = q_values(column("nep") - column("nep_from_pos"))
    # The null moves attention onto other tags, which leaves the rows as they are. These two are their own null.
    table["neighbor_ratio_null"], table["special_mass_null"] = table[NEIGHBOR.name], table["special_mass"]

    baselines = np.stack([layout.classes().mean(0) for layout in layouts])[by_id]
    for suffix, names, columns, part in (
        ("pos", POS_TAGS, POS_COLUMNS, POS),
        ("ne", ENTITY_CLASSES, ENTITY_COLUMNS, ENTITIES),
    ):
        p = mean(normalised(np.stack([column(name) for name in columns], -1)))
        lift = ratio(p, mean(normalised(baselines[:, part])))
        table[f"top_{suffix}"], table[f"top_{suffix}_share"] = _largest(p, names)
        table[f"lift_{suffix}"], table[f"lift_{suffix}_ratio"] = _largest(lift, names)
        table[f"excess_{suffix}"], _ = _largest(np.stack([table[f"{name}_excess"] for name in columns], -1), names)

    frame = pd.DataFrame(table)
    roles = [" ".join(roles_of(head, settings)) for head in frame.to_dict("records")]
    frame = pd.concat([frame, pd.Series(roles, name="role", dtype=str)], axis=1)
    return frame[[*_FIRST, *(name for name in table if name not in _FIRST)]]


def _largest(values: np.ndarray, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The name and the value of each row's largest entry, or missing for a row that has none."""
    best = np.nan_to_num(values, nan=-np.inf).argmax(1)
    largest = values[np.arange(len(values)), best]
    return np.where(np.isnan(largest), np.array(None), np.array(names, dtype=object)[best]), largest
