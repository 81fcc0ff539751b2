"""Each role's recurrence, each configuration's intervals, their differences, and the correlations with ROUGE."""

from collections.abc import Sequence
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd

from headwise.jobs.audit.headline import LARGEST, headline_metrics
from headwise.jobs.compare.claims import run_measures
from headwise.jobs.compare.entries import ComparedAudit, by_configuration, shared_ids
from headwise.metrics.head_table import HEAD_KEY
from headwise.metrics.rouge import ROUGE
from headwise.statistics.across_seeds import Estimate, over_seeds_and_articles, spearman
from headwise.statistics.over_articles import corrected

ANY_KIND = "any"


def run_table(entries: Sequence[ComparedAudit], resamples: int = 1000) -> pd.DataFrame:
    seeds = by_configuration(entries)
    return pd.DataFrame(
        {
            "run": entry.name,
            "configuration": entry.configuration,
            "seed": entry.audit.run["model"].get("training", {}).get("seed"),
        }
        | headline_metrics(entry.audit)
        | run_measures(entry, seeds[entry.configuration], resamples)
        for entry in entries
    ).astype({"seed": "Int64"})


def role_table(entries: Sequence[ComparedAudit]) -> pd.DataFrame:
    """One row per configuration, role and kind, and one for any kind."""
    rows = []
    for configuration, group in by_configuration(entries).items():
        held = [
            [
                (role, where)
                for kind, roles in entry.audit.live_heads[["kind", "role"]].to_numpy()
                for role in roles.split()
                for where in (ANY_KIND, kind)
            ]
            for entry in group
        ]
        for role, kind in sorted({pair for pairs in held for pair in pairs}):
            counts = [pairs.count((role, kind)) for pairs in held]
            with_role = [entry.name for entry, count in zip(group, counts, strict=True) if count]
            rows.append(
                (
                    configuration,
                    role,
                    kind,
                    len(with_role),
                    len(group),
                    " ".join(map(str, counts)),
                    ", ".join(with_role),
                )
            )
    columns = ["configuration", "role", "kind", "seeds_with_role", "seeds", "heads_per_seed", "runs_with_role"]
    return pd.DataFrame(rows, columns=columns)


def configuration_tables(entries: Sequence[ComparedAudit], resamples: int) -> dict[str, pd.DataFrame]:
    groups = by_configuration(entries)

    @cache
    def estimates(name: str, ids: tuple[str, ...]) -> dict[str, Estimate]:
        tables = [_per_article(entry, ids) for entry in groups[name]]
        return {
            metric: over_seeds_and_articles([table[metric] for table in tables], resamples, list(groups).index(name))
            for metric in tables[0]
            if all(metric in table for table in tables)
        }

    own = [
        (name, metric, len(group), len(ids), found.value, *found.interval(), " ".join(map(str, found.seeds)))
        for name, group in groups.items()
        for ids in [tuple(shared_ids(group))]
        for metric, found in estimates(name, ids).items()
    ]
    differences = []
    for first, second in combinations(groups, 2):
        ids = tuple(shared_ids(groups[first] + groups[second]))
        for metric in (name for name in estimates(first, ids) if name in estimates(second, ids)):
            found = estimates(first, ids)[metric] - estimates(second, ids)[metric]
            differences.append((first, second, metric, len(ids), found.value, *found.interval(), found.p()))
    table = pd.DataFrame(
        differences, columns=["first", "second", "metric", "articles", "difference", "low", "high", "p"]
    )
    return {
        "configurations": pd.DataFrame(
            own, columns=["configuration", "metric", "seeds", "articles", "mean", "low", "high", "per_seed"]
        ),
        "differences": table.assign(
            q=table["p"].groupby(table["metric"]).transform(lambda p: corrected(p.to_numpy(float)))
        ),
    }


def _per_article(entry: ComparedAudit, ids: Sequence[str]) -> dict[str, np.ndarray]:
    tables = {name: entry.rouge(name, ids)[:, None] for name in ROUGE if entry.audit.run["rouge"]}
    no_sink = entry.audit.live_heads.query("role != 'sink'").index
    for name in LARGEST:
        base = name.removesuffix("_excess")
        values = entry.scores(base, ids) - (entry.scores(f"{base}_null", ids) if base != name else 0)
        tables |= {f"best_{name}": values[:, no_sink]} if np.isfinite(values[:, no_sink]).any() else {}
    return tables


def correlation_table(entries: Sequence[ComparedAudit]) -> pd.DataFrame:
    """Corrected over one run's heads, per metric."""
    parts = [pd.DataFrame(columns=["run", "metric", *HEAD_KEY, "role", "articles", "rho", "p", "q"])]
    for entry in (entry for entry in entries if entry.audit.run["rouge"] and len(entry.audit.live_heads)):
        ids, heads = list(entry.articles), entry.audit.live_heads
        for metric in ("pos_kl", "nep"):
            found = spearman(entry.scores(metric, ids)[:, heads.index], entry.rouge("rouge1", ids))
            parts.append(
                pd.DataFrame(
                    {"run": entry.name, "metric": metric} | heads[[*HEAD_KEY, "role"]].to_dict("list") | found
                ).dropna(subset="rho")
            )
    return pd.concat(parts[1:] or parts)
