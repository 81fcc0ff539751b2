"""Each role's recurrence, each configuration's intervals, their differences, and the correlations with ROUGE."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats

from headwise.jobs.audit.headline import LARGEST, ROLES, candidates, tested_metrics
from headwise.jobs.compare.claims import entity_shares, run_measures
from headwise.jobs.compare.classes import best_metric
from headwise.jobs.compare.entries import ComparedAudit, by_configuration, distinct_seeds, partly_tested, shared_ids
from headwise.metrics.class_scores import class_column
from headwise.metrics.head_table import HEAD_KEY
from headwise.metrics.roles import family_of
from headwise.metrics.rouge import ROUGE
from headwise.statistics.across_seeds import ALPHA, Estimate, over_seeds_and_articles, spearman
from headwise.statistics.over_articles import corrected

ANY_KIND = "any"
_INTERVALS = ("low", "high", "runs_low", "runs_high")


def run_table(entries: Sequence[ComparedAudit], resamples: int = 1000) -> pd.DataFrame:
    seeds = by_configuration(entries)
    table = pd.DataFrame(
        {
            "run": entry.name,
            "configuration": entry.configuration,
            "seed": entry.seed,
        }
        | tested_metrics(entry.audit)
        | run_measures(entry, seeds[entry.configuration], resamples)
        for entry in entries
    )
    table = table.assign(**{f"{role}_heads": np.nan for role in ROLES if f"{role}_heads" not in table})
    return table.astype({name: "Int64" for name in table if name == "seed" or name.endswith("_heads")})


def role_table(entries: Sequence[ComparedAudit]) -> pd.DataFrame:
    """One row per configuration, role and kind, and one for any kind. The share is of further seeds."""
    rows = []
    for configuration, runs in by_configuration(entries).items():
        left_out = partly_tested(group := distinct_seeds(runs))
        held = [
            [
                (role, where)
                for kind, roles in entry.audit.live_heads[["kind", "role"]].to_numpy()
                for role in roles.split()
                if left_out.isdisjoint((role, family_of(role)))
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
                    *stats.binomtest(len(with_role), len(group)).proportion_ci(),
                )
            )
    columns = ["configuration", "role", "kind", "seeds_with_role", "seeds", "heads_per_seed", "runs_with_role"]
    return pd.DataFrame(rows, columns=[*columns, "share_low", "share_high"])


def configuration_tables(entries: Sequence[ComparedAudit], resamples: int) -> dict[str, pd.DataFrame]:
    """`low` and `high` hold for further seeds, and `runs_low` and `runs_high` for these very runs."""
    groups = {name: distinct_seeds(group) for name, group in by_configuration(entries).items()}

    @cache
    def estimates(name: str, ids: tuple[str, ...], units_from: str) -> dict[str, Estimate]:
        tables, by_unit = [_per_article(entry, ids) for entry in groups[name]], groups[units_from][0].by_unit
        trained = groups[name][0].seed is not None
        return {
            metric: over_seeds_and_articles([by_unit(each[metric], ids) for each in tables], resamples, trained=trained)
            for metric in tables[0]
            if all(metric in table for table in tables)
        }

    own = [
        (name, metric, len(group), found.articles, found.value, *_intervals(found), " ".join(map(str, found.seeds)))
        for name, group in groups.items()
        for metric, found in estimates(name, tuple(shared_ids(group)), name).items()
    ]
    differences: dict[tuple[str, str, str], Estimate] = {}
    for first, second in combinations(groups, 2):
        ids = tuple(shared_ids(groups[first] + groups[second]))
        ours, theirs = (estimates(name, ids, first) for name in (first, second))
        differences |= {(first, second, metric): ours[metric] - theirs[metric] for metric in ours if metric in theirs}
    columns = ["configuration", "metric", "seeds", "articles", "mean", *_INTERVALS, "per_seed"]
    return {"configurations": pd.DataFrame(own, columns=columns), "differences": _difference_table(differences)}


def _intervals(found: Estimate) -> tuple[float, ...]:
    return *found.interval(), *found.of_these_runs().interval()


def _difference_table(differences: Mapping[tuple[str, str, str], Estimate]) -> pd.DataFrame:
    """A reader may pick any row, so q is corrected over them all."""
    p = np.array([found.p() for found in differences.values()])
    q = corrected(p)
    level = ALPHA * (1 + np.sum(q <= ALPHA)) / max(1, np.isfinite(p).sum())  # that one more finding would have to pass
    rows = [
        (*names, found.articles, found.value, *_intervals(found), len(found.spreads), *_needed(found, level, its_q))
        for (names, found), its_q in zip(differences.items(), q, strict=True)
    ]
    columns = ["first", "second", "metric", "articles", "difference", *_INTERVALS, "seeded"]
    return pd.DataFrame(rows, columns=[*columns, "seeds_needed", "articles_needed"]).assign(p=p, q=q)


def _needed(found: Estimate, level: float, q: float) -> tuple[float, float]:
    """The seeds that would settle an open difference, or else the articles."""
    if not q > ALPHA:
        return np.nan, np.nan
    seeds, articles = found.seeds_needed(level), found.articles_needed(level)
    return seeds, articles if np.isnan(seeds) and articles > found.articles else np.nan


def _per_article(entry: ComparedAudit, ids: Sequence[str]) -> dict[str, np.ndarray]:
    tables = {name: entry.rouge(name, ids)[:, None] for name in ROUGE if entry.audit.run["rouge"]}
    for name in LARGEST:
        base = name.removesuffix("_excess")
        values = entry.scores(base, ids) - (entry.scores(f"{base}_null", ids) if base != name else 0)
        values = values[:, candidates(entry.audit, name).index]
        tables |= {f"best_{name}": values} if np.isfinite(values).any() else {}
    for name in (name for name, facts in entry.audit.classes.items() if facts["words"]):
        values = entry.scores(class_column(name), ids) - entry.scores(f"{class_column(name)}_null", ids)
        values = values[:, entry.class_heads(name).index]
        tables |= {best_metric(name): values} if np.isfinite(values).any() else {}
    return tables


def correlation_table(entries: Sequence[ComparedAudit]) -> pd.DataFrame:
    parts = [
        _correlations(entry)
        for entry in entries
        if entry.audit.run["rouge"] and entry.audit.run["taggers"] and len(entry.audit.tag_heads)
    ]
    columns = ["run", "metric", *HEAD_KEY, "role", "articles", "rho", "partial_rho", "p", "q"]
    return pd.concat(parts)[columns] if parts else pd.DataFrame(columns=columns)


def _correlations(entry: ComparedAudit) -> pd.DataFrame:
    """Even a tag-blind head scores by its article's entities and its texts' lengths, and so does ROUGE.

    The test is of what is left without those.
    """
    ids, heads, parts = sorted(entry.articles), entry.audit.tag_heads, []
    articles = entry.audit.articles.set_index("id").loc[ids]
    of_texts = entity_shares(entry, ids), articles["ner"].map(len), articles["summary"].str.split().map(len)
    given = [entry.by_unit(np.array(each, float), ids)[:, None] for each in of_texts]
    rouge = entry.by_unit(entry.rouge("rouge1", ids), ids)
    for metric in ("pos_kl", "nep"):
        values, null = (entry.by_unit(entry.scores(metric + end, ids)[:, heads.index], ids) for end in ("", "_null"))
        partial = spearman(values, rouge, [*given, np.nan_to_num(null)])
        found = spearman(values, rouge) | {"partial_rho": partial["rho"], "p": partial["p"]}
        parts.append(heads[[*HEAD_KEY, "role"]].assign(run=entry.name, metric=metric, **found))
    table = pd.concat(parts).dropna(subset="rho")
    p = table["p"].where(table["articles"] >= entry.audit.run["settings"]["analysis"]["min_articles"])
    return table.assign(p=p, q=corrected(p.to_numpy()))
