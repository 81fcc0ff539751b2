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
MOST_SHOWN = 12  # each costs another pass of the model, and its room in the page


def choose_examples(
    scores: pd.DataFrame, heads: pd.DataFrame, most: int = MOST_SHOWN
) -> tuple[list[str], list[dict[str, Any]]]:
    """The articles to show, and for each role of each head a failing, a typical and a strong one among them.

    Articles are ranked by the role's metric, less its null where it has one. The three come from the bottom,
    the middle and the top tenth. Heads share articles, to keep the report small: the article that serves
    the most open tenths is taken next, with ties broken by a hash of the id. A tenth that is still open after
    `most` articles gets the shown one that is nearest in rank, marked so: no role has its strong example alone.
    """
    rankings = _rankings(scores, heads)
    shown = sorted(scores["id"].unique(), key=digest)[: min(ALWAYS_SHOWN, most)]
    waiting = [set(ranked.index[band]) for ranked in rankings.values() for band in _bands(len(ranked)).values()]
    while len(shown) < most and (waiting := [band for band in waiting if band.isdisjoint(shown)]):
        serves = Counter(article for band in waiting for article in band)
        shown.append(max(serves, key=lambda article: (serves[article], digest(article))))

    examples = []
    for (head, role, metric), ranked in rankings.items():
        places = [int(place) for place in ranked.index.get_indexer(pd.Index(shown)) if place >= 0]
        for name, band in _bands(len(ranked)).items() if places else ():
            gaps = [max(band.start - place, place - band.stop + 1, 0) for place in places]
            place = places[gaps.index(min(gaps))]
            found = {key: None if pd.isna(value) else float(value) for key, value in ranked.iloc[place].items()}
            standing = {"rank": len(ranked) - place, "ranked": len(ranked), "in_band": not min(gaps)}
            example = {"head": head, "role": role, "band": name, "id": ranked.index[place], "metric": metric}
            examples.append(example | found | standing)
    return shown, examples


def _bands(articles: int) -> dict[str, slice]:
    size = math.ceil(articles * BAND)
    starts = {"typical": (articles - size) // 2, "strong": articles - size, "failing": 0}
    return {name: slice(start, start + size) for name, start in starts.items()}


def _rankings(scores: pd.DataFrame, heads: pd.DataFrame) -> dict[tuple[str, str, str], pd.DataFrame]:
    """By head, role and metric, weakest article first. A role that no article has a score for is left out."""
    rows, rankings = scores.groupby(HEAD_KEY, sort=False).indices, {}
    for *key, roles in heads[[*HEAD_KEY, "role"]].itertuples(index=False):
        for role in roles.split():
            if f"{role}_score" in heads and f"{role}_score" not in scores:  # it was found on random tokens
                continue
            if (metric := role_metric(role)) and len(ranked := _ranked(scores.iloc[rows[tuple(key)]], metric)):
                rankings[str(Head(*key)), role, metric] = ranked
    return rankings


def _ranked(scores: pd.DataFrame, metric: str) -> pd.DataFrame:
    table = scores.set_index("id").sort_index().reindex(columns=[metric, f"{metric}_null"])
    table = table.set_axis(["value", "null"], axis=1).dropna(subset="value")
    return table.iloc[(table["value"] - table["null"].fillna(0)).argsort(kind="stable")]
