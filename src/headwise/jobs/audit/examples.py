"""The articles that the viewer shows, chosen by rule so that nobody cherry-picks."""

import math
from collections import Counter
from typing import Any

import pandas as pd

from headwise.files import digest
from headwise.heads.head import Head
from headwise.metrics.head_table import HEAD_KEY
from headwise.metrics.roles import role_metric

BAND = 0.1  # the share of the articles that an example is taken from
ALWAYS_SHOWN = 2  # articles, even if no head has a role


def choose_examples(scores: pd.DataFrame, heads: pd.DataFrame) -> tuple[list[str], list[dict[str, Any]]]:
    """The articles to show, and for each role of each head a failing, a typical and a strong one among them.

    Articles are ranked by the role's metric, less its null where it has one. The three come from the bottom,
    the middle and the top tenth. Heads share articles, to keep the report small: the article that serves
    the most open tenths is taken next, with ties broken by a hash of the id.
    """
    rows = scores.groupby(HEAD_KEY, sort=False).indices
    bands: dict[tuple[str, str, str], pd.DataFrame] = {}
    for *key, roles in heads[[*HEAD_KEY, "role"]].itertuples(index=False):
        for role in roles.split():
            ranked = _ranked(scores.iloc[rows[tuple(key)]], role_metric(role))
            size = math.ceil(len(ranked) * BAND)
            for name, start in {
                "typical": (len(ranked) - size) // 2,
                "strong": len(ranked) - size,
                "failing": 0,
            }.items():
                bands[str(Head(*key)), role, name] = ranked.iloc[start : start + size]

    shown = sorted(scores["id"].unique(), key=digest)[:ALWAYS_SHOWN]
    waiting = [set(band.index) for band in bands.values()]
    while waiting := [band for band in waiting if band.isdisjoint(shown)]:
        serves = Counter(article for band in waiting for article in band)
        shown.append(max(serves, key=lambda article: (serves[article], digest(article))))

    examples = []
    for (head, role, name), band in bands.items():
        article = next(article for article in shown if article in band.index)
        found = {key: None if pd.isna(value) else float(value) for key, value in band.loc[article].items()}
        examples.append({"head": head, "role": role, "band": name, "id": article, "metric": role_metric(role), **found})
    return shown, examples


def _ranked(scores: pd.DataFrame, metric: str) -> pd.DataFrame:
    table = scores.set_index("id").sort_index().reindex(columns=[metric, f"{metric}_null"])
    table = table.set_axis(["value", "null"], axis=1).dropna(subset="value")
    return table.iloc[(table["value"] - table["null"].fillna(0)).argsort(kind="stable")]
