"""The measures behind the claims of Baan et al. (2019), for each run and with intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from headwise.heads.head import Head
from headwise.jobs.compare.entries import ComparedAudit, distinct_seeds, shared_ids
from headwise.metrics.families.offsets import NEIGHBOR
from headwise.metrics.head_table import HEAD_KEY
from headwise.metrics.rouge import ROUGE
from headwise.statistics.across_seeds import mean_interval
from headwise.statistics.effects import skewed_effect
from headwise.statistics.over_articles import Columns, mean

PAPERS_NEP_RATIO = 2  # its entity heads have at least twice the entities' share of words
Row = dict[str, Any]


def run_measures(entry: ComparedAudit, seeds: Sequence[ComparedAudit], resamples: int) -> Row:
    """The entities' share of words, and ROUGE against the lead and the configuration's other `seeds`.

    The intervals are of this run, over articles. `resamples` has no effect.
    """
    ids = sorted(entry.articles)
    row = _averaged("entity_share", entry.by_unit(entity_shares(entry, ids), ids)) if entry.audit.run["taggers"] else {}
    if not entry.audit.run["rouge"]:
        return row
    leads = entry.audit.articles.set_index("id")["lead_rouge"]
    for name in ROUGE:
        row[f"{name}_low"], row[f"{name}_high"] = entry.audit.run["rouge"]["intervals"][name]
        lead = np.array([leads[article][name] for article in ids])
        row |= _averaged(f"{name}_over_lead", entry.by_unit(entry.rouge(name, ids) - lead, ids))
    if others := [other for other in distinct_seeds([entry, *seeds])[1:] if other.audit.run["rouge"]]:
        ids = shared_ids([entry, *others])
        theirs = np.mean([other.rouge("rouge1", ids) for other in others], 0)
        row |= _averaged("rouge1_over_other_seeds", entry.by_unit(entry.rouge("rouge1", ids) - theirs, ids))
    return row


def kind_table(entries: Sequence[ComparedAudit]) -> pd.DataFrame:
    """One row per run and kind: how many heads have each role, and the heads with the highest POS-KL and NEP."""
    rows = [
        {"run": entry.name, "kind": kind, "articles": len(entry.articles)} | _kind_measures(entry, heads)
        for entry in entries
        for kind, heads in entry.audit.live_heads.groupby("kind", sort=False)
    ]
    table = pd.DataFrame(rows) if rows else pd.DataFrame(columns=["run", "kind"])
    return table.astype({name: "Int64" for name in table if "heads" in name})


def _kind_measures(entry: ComparedAudit, every: pd.DataFrame) -> Row:
    heads, ids = every[every.index.isin(entry.audit.reading_heads.index)], sorted(entry.articles)
    settings = entry.audit.run["settings"]["analysis"]

    def scores(column: str) -> Columns:
        return entry.by_unit(entry.scores(column, ids)[:, heads.index], ids)

    def have(role: str) -> np.ndarray:
        return heads["role"].str.contains(f"(?:^| ){role}").to_numpy(bool)

    row: Row = {"heads": len(every), "sink_heads": int((every["role"] == "sink").sum())}
    row |= count_heads("positional_heads", have("positional"), scores(NEIGHBOR.name) - settings["positional_ratio"])
    heads = heads[heads.index.isin(entry.tag_heads.index)]
    pos_kl, nep = scores("pos_kl"), scores("nep")
    if np.isnan(pos_kl).all():  # its keys have no tags
        return row
    names = [str(Head(*key)) for key in heads[HEAD_KEY].to_numpy()]
    pos_null, nep_null = scores("pos_kl_null"), scores("nep_null")
    of_token = ~heads.index.isin(entry.audit.tag_heads.index)  # these count for their roles, but not for their scores
    own_pos_kl, own_nep = (np.where(of_token, np.nan, each) for each in (pos_kl, nep))
    twice = own_nep - PAPERS_NEP_RATIO * entry.by_unit(entity_shares(entry, ids), ids)[:, None]
    return (
        row
        | highest_head("top_pos_kl", names, own_pos_kl, pos_null)
        | count_heads("pos_heads", have("pos:"), pos_kl - pos_null - settings["pos_kl_excess"])
        | highest_head("top_nep", names, own_nep, nep_null)
        | count_heads("twice_share_heads", (mean(twice) >= 0) & (mean(nep) > 0), twice)
        | count_heads(
            "entity_heads", have("entity:"), nep - settings["nep_ratio"] * nep_null, nep - scores("nep_from_pos")
        )
    )


def count_heads(name: str, holds: np.ndarray, *margins: Columns) -> dict[str, int]:
    """How many heads meet a rule, how many surely do, and how many might.

    The rule asks that each margin's mean be above 0. The margins' intervals hold for all the heads at once.
    """
    sure, possible = holds, np.ones_like(holds)
    for margin in margins:
        found = skewed_effect("mean", margin)
        sure = sure & (found["mean_low"] > 0)
        possible = possible & ~np.isnan(found["mean"]) & ~(found["mean_high"] <= 0)
    return {name: int(holds.sum()), f"{name}_low": int(sure.sum()), f"{name}_high": int((holds | possible).sum())}


def highest_head(name: str, heads: Sequence[str], values: Columns, nulls: Columns) -> Row:
    """The head with the highest mean, as the paper reports it. Intervals that hold for all heads hold for that one."""
    if np.isnan(values).all():
        return {}
    best = int(np.nanargmax(mean(values)))
    found = (
        skewed_effect(name, values) | {f"{name}_null": mean(nulls)} | skewed_effect(f"{name}_excess", values - nulls)
    )
    return {f"{name}_head": heads[best]} | {key: float(column[best]) for key, column in found.items()}


def entity_shares(entry: ComparedAudit, ids: Sequence[str]) -> np.ndarray:
    labels = entry.audit.articles.set_index("id")["ner"]
    return np.array([np.mean(np.array(labels[article]) != "O") for article in ids])


def _averaged(name: str, values: np.ndarray) -> Row:
    low, high = mean_interval(values)
    return {name: values.mean(), f"{name}_low": low, f"{name}_high": high}
