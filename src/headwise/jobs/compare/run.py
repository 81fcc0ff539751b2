"""Set audits side by side: each run's measures, the roles that recur, and the differences between configurations."""

import os
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats

from headwise.files import digest, write_json
from headwise.heads.head import Head
from headwise.jobs.audit.report import Audit
from headwise.jobs.compare.report import Comparison
from headwise.jobs.compare.run_audits import (
    TAG_ROLES,
    Run,
    by_configuration,
    cautions,
    check_comparable,
    distinct_seeds,
    open_runs,
    partly_tested,
    repeated_runs,
    seeds_by_configuration,
    setup_of,
    shared_ids,
    summary_length,
    what_differs,
)
from headwise.jobs.compare.run_matching import match_tables
from headwise.jobs.compare.settings import CompareSettings
from headwise.jobs.job import Job
from headwise.metrics.class_scores import class_column
from headwise.metrics.families.positions import NEIGHBOR
from headwise.metrics.head_table import HEAD_KEY
from headwise.metrics.roles import class_role, families_of, family_of, tested_families
from headwise.metrics.rouge import ROUGE
from headwise.results.result_folder import Output, Row
from headwise.statistics.across_seeds import SeedMean, over_seeds, over_seeds_and_articles, spearman
from headwise.statistics.effects import skewed_effect
from headwise.statistics.over_articles import ALPHA, Columns, corrected, mean, t_interval

PAPERS_NEP_RATIO = 2  # The entity heads of Baan et al. (2019) have at least twice the entities' share of words.
EXAMPLES = 5
_INTERVALS = ("low", "high", "runs_low", "runs_high")


class CompareJob(Job[CompareSettings]):
    RESULT = Comparison

    def measure(self, inputs: None) -> Output:
        """The first audit's `resamples` and `false_discovery_rate` count for all."""
        runs, out = open_runs(self.settings.audits, self.settings.configuration), self.settings.out.resolve()
        for run in runs:
            _ = run.audit.tables  # A damaged audit is refused before the slow work.
        check_comparable(runs)
        analysis = runs[0].audit.analysis
        matched, unmatched = match_tables(runs)
        firsts = [group[0] for group in by_configuration(runs).values()]
        tables = {
            "runs": run_table(runs),
            "kinds": kind_table(runs),
            "roles": role_table(runs),
            **configuration_tables(runs, analysis.resamples),
            "lead": lead_table(runs),
            **matched,
            "examples": example_table(firsts),
            "correlations": correlation_table(runs),
        }
        facts = {
            "runs": {run.name: run.configuration for run in runs},
            "audits": {run.name: os.path.relpath(run.audit.folder.resolve(), out) for run in runs},
            "setups": {run.configuration: setup_of(run) for run in firsts},
            "differ_in": [[a.configuration, b.configuration, what_differs(a, b)] for a, b in combinations(firsts, 2)],
            "repeats": repeated_runs(runs),
            "generated": any(run.audit.run["corpus"].get("generated") for run in runs),
            "settings": {"resamples": analysis.resamples, "false_discovery_rate": analysis.false_discovery_rate},
            "notes": [*cautions(runs), *unmatched],
        }
        return Output(tables, facts, {"metrics.json": lambda file: write_json(file, Comparison(file.parent).metrics())})


JOB = CompareJob


def example_table(runs: Sequence[Run]) -> pd.DataFrame:
    """Give the summaries that each run wrote of the first few articles."""
    writers = [run for run in runs if run.audit.run["settings"]["decoding"] is not None]
    ids = [name for name in writers[0].articles if all(name in run.articles for run in writers)] if writers[1:] else []
    rows = [(name, run.name, run.articles[name]["summary"]) for name in ids[:EXAMPLES] for run in writers]
    return pd.DataFrame(rows, columns=["id", "run", "summary"])


def run_table(runs: Sequence[Run]) -> pd.DataFrame:
    groups = by_configuration(runs)
    table = pd.DataFrame(
        {"run": run.name, "configuration": run.configuration, "seed": run.seed}
        | run.audit.headline()
        | run_measures(run, groups[run.configuration])
        for run in runs
    )
    table = table.assign(**{f"{role}_heads": np.nan for role in Audit.ROLES if f"{role}_heads" not in table})
    return table.astype({name: "Int64" for name in table if name == "seed" or name.endswith("_heads")})


def run_measures(run: Run, seeds: Sequence[Run]) -> Row:
    """The entities' share of words, and ROUGE against the lead and the other `seeds`, with intervals over articles."""

    def averaged(name: str, values: np.ndarray, ids: Sequence[str]) -> Row:
        low, high = t_interval(values := run.by_unit(values, ids))
        return {name: values.mean(), f"{name}_low": low, f"{name}_high": high}

    ids = sorted(run.articles)
    row = averaged("entity_share", run.entity_shares(ids), ids) if run.audit.run["taggers"] else {}
    if not (rouge := run.audit.own_rouge):
        return row
    for name in ROUGE:
        row[f"{name}_low"], row[f"{name}_high"] = rouge["intervals"][name]
        row |= averaged(f"{name}_over_lead", run.rouge(name, ids) - run.rouge(name, ids, "lead_rouge"), ids)
    if others := [other for other in distinct_seeds([run, *seeds])[1:] if other.audit.own_rouge]:
        ids = shared_ids([run, *others])
        theirs = np.mean([other.rouge("rouge1", ids) for other in others], 0)
        row |= averaged("rouge1_over_other_seeds", run.rouge("rouge1", ids) - theirs, ids)
    return row


def lead_table(runs: Sequence[Run]) -> pd.DataFrame:
    """Give the ROUGE of each configuration's mean run less the lead's, paired by article, with its interval."""
    rows = []
    for name, seeds in seeds_by_configuration(runs).items():
        ids = shared_ids(seeds)
        for metric in ROUGE if all(run.audit.own_rouge for run in seeds) else ():
            gains = np.mean([run.rouge(metric, ids) - run.rouge(metric, ids, "lead_rouge") for run in seeds], 0)
            gains = seeds[0].by_unit(gains, ids)
            rows.append((name, metric, len(seeds), len(gains), gains.mean(), *t_interval(gains)))
    columns = ["configuration", "metric", "seeds", "articles", "difference", "difference_low", "difference_high"]
    return pd.DataFrame(rows, columns=columns)


def kind_table(runs: Sequence[Run]) -> pd.DataFrame:
    """What Baan et al. (2019) report for each kind of head: the heads in each role, and the highest POS-KL and NEP."""
    rows = [
        {"run": run.name, "kind": kind, "articles": len(run.articles)} | _kind_measures(run, heads)
        for run in runs
        for kind, heads in run.audit.live_heads.groupby("kind", sort=False)
    ]
    table = pd.DataFrame(rows) if rows else pd.DataFrame(columns=["run", "kind"])
    return table.astype({name: "Int64" for name in table if "heads" in name})


def _kind_measures(run: Run, live: pd.DataFrame) -> Row:
    heads, ids = live[live.index.isin(run.audit.reading_heads.index)], sorted(run.articles)
    analysis = run.audit.analysis

    def scores(column: str) -> Columns:
        return run.by_unit(run.scores(column, ids)[:, heads.index], ids)

    def have(role: str) -> np.ndarray:
        return heads["role"].str.contains(f"(?:^| ){role}").to_numpy(bool)

    row: Row = {"heads": len(live), "sink_heads": sum("sink" in families_of(roles) for roles in live["role"])}
    row |= count_heads("positional_heads", have("positional"), scores(NEIGHBOR.name) - analysis.positional_ratio)
    heads = heads[heads.index.isin(run.heads_for(TAG_ROLES).index)]
    pos_kl, pos_null, nep, nep_null = map(scores, ("pos_kl", "pos_kl_null", "nep", "nep_null"))
    if np.isnan(pos_kl).all():  # The words that this kind attends to have no tags.
        return row
    names = [str(Head(*key)) for key in heads[HEAD_KEY].to_numpy()]
    tested = set(tested_families(live.to_dict("records"), analysis)) & run.tested_roles
    # A head that favours one token counts for its roles, but its scores are largely that token's.
    own_pos_kl, own_nep = (np.where(heads.index.isin(run.audit.tag_heads.index), x, np.nan) for x in (pos_kl, nep))
    row |= highest_head("top_pos_kl", names, own_pos_kl, pos_null)
    if "pos" in tested:
        row |= count_heads("pos_heads", have("pos:"), pos_kl - pos_null - analysis.pos_kl_excess)
    if (shares := run.entity_shares(ids)).any():
        twice = own_nep - PAPERS_NEP_RATIO * run.by_unit(shares, ids)[:, None]
        row |= highest_head("top_nep", names, own_nep, nep_null)
        row |= count_heads("twice_share_heads", (mean(twice) >= 0) & (mean(nep) > 0), twice)
    if "entity" in tested:
        margins = nep - analysis.nep_ratio * nep_null, nep - scores("nep_from_pos")
        row |= count_heads("entity_heads", have("entity:"), *margins)
    return row


def count_heads(name: str, holds: np.ndarray, *margins: Columns) -> dict[str, int]:
    """Count the heads that meet a rule, those that surely do, and those that might.

    The rule asks that each margin's mean be above 0. The margins' intervals hold for all the heads at once.
    """
    sure, possible = holds, np.ones_like(holds)
    for margin in margins:
        effect = skewed_effect("mean", margin)
        sure = sure & (effect["mean_low"] > 0)
        possible = possible & ~np.isnan(effect["mean"]) & ~(effect["mean_high"] <= 0)
    return {name: int(holds.sum()), f"{name}_low": int(sure.sum()), f"{name}_high": int((holds | possible).sum())}


def highest_head(name: str, heads: Sequence[str], values: Columns, nulls: Columns) -> Row:
    """Give the head with the highest mean. Its intervals hold for all heads at once, and so for the one picked."""
    if np.isnan(values).all():
        return {}
    best = int(np.nanargmax(mean(values)))
    columns = skewed_effect(name, values) | {f"{name}_null": mean(nulls)}
    columns |= skewed_effect(f"{name}_excess", values - nulls)
    return {f"{name}_head": heads[best]} | {key: float(column[best]) for key, column in columns.items()}


def role_table(runs: Sequence[Run]) -> pd.DataFrame:
    """Count the seeds with each role, by kind of head and for `any` kind. The interval is for further seeds."""
    rows = []
    for configuration, seeds in seeds_by_configuration(runs).items():
        left_out = partly_tested(seeds)
        held = [
            (role, where, run.name)
            for run in seeds
            for kind, roles in run.audit.live_heads[["kind", "role"]].to_numpy()
            for role in roles.split()
            if left_out.isdisjoint((role, family_of(role)))
            for where in ("any", kind)
        ]
        for role, kind in sorted({each[:2] for each in held}):
            counts = {run.name: held.count((role, kind, run.name)) for run in seeds}
            holders = [name for name, count in counts.items() if count]
            listed = " ".join(map(str, counts.values())), ", ".join(holders)
            share = stats.binomtest(len(holders), len(seeds)).proportion_ci()
            rows.append((configuration, role, kind, len(holders), len(seeds), *listed, *share))
    columns = ["configuration", "role", "kind", "seeds_with_role", "seeds", "heads_per_seed", "runs_with_role"]
    return pd.DataFrame(rows, columns=[*columns, "share_low", "share_high"])


def configuration_tables(runs: Sequence[Run], resamples: int) -> dict[str, pd.DataFrame]:
    """Give each configuration's mean scores, and the differences of every two on the articles that they share."""
    groups = seeds_by_configuration(runs)

    @cache
    def estimates(name: str, ids: tuple[str, ...], units_from: str) -> dict[str, SeedMean]:
        tables, by_unit = [_compared_scores(run, ids) for run in groups[name]], groups[units_from][0].by_unit
        trained = groups[name][0].seed is not None
        scores = {
            metric: over_seeds_and_articles([by_unit(each[metric], ids) for each in tables], resamples, trained=trained)
            for metric in tables[0]
            if all(metric in table for table in tables)
        }
        if all(rankings := [_largest_kl(run, resamples) for run in groups[name]]):
            articles, draws = zip(*rankings, strict=True)
            scores["max_kl"] = over_seeds(np.stack(draws, 1), min(articles), trained=trained)
        return scores

    means = [
        (name, metric, len(seeds), score.articles, score.value, *_intervals(score), " ".join(map(str, score.seeds)))
        for name, seeds in groups.items()
        for metric, score in estimates(name, tuple(shared_ids(seeds)), name).items()
    ]
    differences: dict[tuple[str, str, str], SeedMean] = {}
    for first, second in combinations(groups, 2):
        ids = tuple(shared_ids(groups[first] + groups[second]))
        ours, theirs = (estimates(name, ids, first) for name in (first, second))
        differences |= {(first, second, metric): ours[metric] - theirs[metric] for metric in ours if metric in theirs}
    columns = ["configuration", "metric", "seeds", "articles", "mean", *_INTERVALS, "per_seed"]
    return {"configurations": pd.DataFrame(means, columns=columns), "differences": _difference_table(differences)}


def _compared_scores(run: Run, ids: Sequence[str]) -> dict[str, np.ndarray]:
    """Each score has a row for each article, and a column for each head that may turn out to be the best."""
    heads = {name: run.audit.candidates(name) for name in Audit.LARGEST}
    live, kind = run.audit.live_heads, run.audit.writing_kind
    writing = live[live["kind"] == kind.name] if kind else None
    heads |= {"copy_score": writing} if writing is not None and "copy_score" in run.audit.scores else {}
    for name, facts in run.audit.classes.items():
        if facts["words"]:
            heads[f"{class_column(name)}_excess"] = run.heads_for({class_role(name)})
    scores = {name: run.rouge(name, ids)[:, None] for name in ROUGE if run.audit.own_rouge}
    for name, among in heads.items():
        base = name.removesuffix("_excess")
        values = (run.scores(base, ids) - (run.scores(f"{base}_null", ids) if base != name else 0))[:, among.index]
        if np.isfinite(values).any():
            scores[f"best_{name}"] = values
    if writing is not None and run.audit.decoder_only:
        scores["article_mass"] = mean(run.scores("article_mass", ids)[:, writing.index], 1)[:, None]
    if run.audit.run["settings"]["decoding"] is not None:
        scores |= {name: values.to_numpy(float)[:, None] for name, values in run.of_summaries.loc[list(ids)].items()}
    return scores


def _largest_kl(run: Run, resamples: int) -> tuple[int, np.ndarray] | None:
    """Give a ranking's articles, and the `kl` of zeroing the head that it relies on most, followed by draws of that.

    A ranking stores an interval and not each article's value, so the draws come from the interval.
    """
    if (ranking := run.audit.ranking) is None or "kl_low" not in ranking:
        return None
    if not len(rows := ranking.query("mode == 'zero' and kl_low > 0")):
        return None
    head, random = rows.loc[rows["kl"].idxmax()], np.random.default_rng(int(digest(run.name)[:8], 16))
    spread = np.log(head["kl_high"] / head["kl"]) / stats.norm.isf(ALPHA / 2)
    return int(head["articles"]), head["kl"] * np.exp(np.append(0, random.normal(0, spread, resamples)))


def _intervals(score: SeedMean) -> tuple[float, ...]:
    """Only fixed checkpoints get `low` and `high`, since a few seeds cannot bound the mean over all seeds."""
    return *((np.nan, np.nan) if score.spreads else score.interval()), *score.interval()


def _difference_table(differences: Mapping[tuple[str, str, str], SeedMean]) -> pd.DataFrame:
    """A reader may pick any row, so q is corrected over them all. An open row says what would settle it."""
    p = np.array([each.p() for each in differences.values()])
    q, rows = corrected(p), []
    level = ALPHA * (1 + np.sum(q <= ALPHA)) / max(1, np.isfinite(p).sum())  # One more finding would have to pass this.
    for (names, each), is_open in zip(differences.items(), q > ALPHA, strict=True):
        seeds, articles = (each.seeds_needed(level), each.articles_needed(level)) if is_open else (np.nan, np.nan)
        needed = seeds, articles if np.isnan(seeds) and articles > each.articles else np.nan
        rows.append((*names, each.articles, each.value, *_intervals(each), len(each.spreads), *needed, each.p_of_ranks))
    columns = ["first", "second", "metric", "articles", "difference", *_INTERVALS, "seeded"]
    return pd.DataFrame(rows, columns=[*columns, "seeds_needed", "articles_needed", "p_of_seeds"]).assign(p=p, q=q)


def correlation_table(runs: Sequence[Run]) -> pd.DataFrame:
    """Correlate each head's POS-KL and NEP on an article with the ROUGE-1 of its summary."""
    scored = (run for run in runs if run.audit.own_rouge and run.audit.run["taggers"])
    parts = [_correlations(run, heads) for run in scored if len(heads := run.audit.tag_heads)]
    columns = ["run", "metric", *HEAD_KEY, "role", "articles", "rho", "partial_rho", "p", "q"]
    return pd.concat(parts)[columns] if parts else pd.DataFrame(columns=columns)


def _correlations(run: Run, heads: pd.DataFrame) -> pd.DataFrame:
    """The test controls for entities and lengths, which move ROUGE and even the scores of a head that knows no tags."""
    ids, parts = sorted(run.articles), []
    lengths = [(len(run.articles[name]["ner"]), summary_length(run.articles[name]["summary"])) for name in ids]
    given = [run.by_unit(each, ids)[:, None] for each in (run.entity_shares(ids), *np.array(lengths, float).T)]
    rouge = run.by_unit(run.rouge("rouge1", ids), ids)
    for metric in ("pos_kl", "nep"):
        values, null = (run.by_unit(run.scores(metric + end, ids)[:, heads.index], ids) for end in ("", "_null"))
        partial = spearman(values, rouge, [*given, np.nan_to_num(null)])
        columns = spearman(values, rouge) | {"partial_rho": partial["rho"], "p": partial["p"]}
        parts.append(heads[[*HEAD_KEY, "role"]].assign(run=run.name, metric=metric, **columns))
    table = pd.concat(parts).dropna(subset="rho")
    p = table["p"].where(table["articles"] >= run.audit.analysis.min_articles)
    return table.assign(p=p, q=corrected(p.to_numpy()))
