"""Estimate every head's effect, then check by exact ablation for as long as the budget lasts."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from headwise.console import say
from headwise.jobs.ablate.ablation import Ablation
from headwise.jobs.ablate.exact import AblationPass
from headwise.jobs.ablate.means import means_of
from headwise.jobs.ablate.references import references_for
from headwise.jobs.intervene.context import InterventionContext
from headwise.jobs.intervene.job import JobOutput
from headwise.jobs.intervene.standing import MIN_ARTICLES, NO, UNDECIDED
from headwise.jobs.rank.evidence import Counts, Evidence, looks_up_to
from headwise.jobs.rank.gradients import estimates, measure_gradients
from headwise.jobs.rank.schedule import Costs, check_within, likely_settled
from headwise.jobs.sharing import Arrays
from headwise.models.head_outputs import Means
from headwise.report.formatting import duration

PILOT = 2  # articles that are timed before the rest
ESTIMATING = 0.3  # the most of the time that goes on estimates, if there are to be exact ablations too


def rank(trial: InterventionContext, exact: int | None, minutes: float | None) -> JobOutput:
    """Without `minutes`, every head is ablated on `exact` articles. With them, on at most so many."""
    started, summarizer, settings = time.perf_counter(), trial.summarizer, trial.settings
    references, reformatted = references_for(trial)
    left = (minutes or math.inf) * 60 - trial.work.agreed("preparing", time.perf_counter() - started)
    articles, measured = _estimated(trial, references, left * (1 if exact == 0 else ESTIMATING))
    seconds = {"estimates": sum(float(each["seconds"]) for each in measured) / trial.work.team.size}
    means, order = means_of(summarizer, measured), trial.random("exact").permutation(len(articles))
    alive = [head not in summarizer.pruned or head == summarizer.copy_head for head in summarizer.heads()]
    by_article = np.stack([estimates(summarizer, measured[n], settings.modes, means)[alive] for n in order])
    most = len(articles) if exact is None else min(exact, len(articles))
    evidence = Evidence(by_article, settings.modes, looks_up_to(most) if minutes else [most], settings.min_delta_nll)
    heads = [head for head, kept in zip(summarizer.heads(), alive, strict=True) if kept]
    ablations = np.array([[Ablation((head,), mode) for mode in settings.modes] for head in heads])
    checker = _Checker(trial, references, [articles[n] for n in order], ablations, means, evidence)
    after, whole = (np.median([each[name] for each in measured], 0) for name in ("seconds_after", "forward"))
    costs, left = Costs(after[alive] / trial.work.team.size, whole / trial.work.team.size), left - seconds["estimates"]
    if minutes and most:
        say(
            f"In the {duration(max(left, 0))} left, expect a verdict on about {likely_settled(evidence, costs, left)} "
            f"of the {len(heads)} heads, to judge by their estimates."
        )
        seconds["exact"] = check_within(evidence, costs, left, checker.up_to)
    else:
        seconds["exact"] = checker.up_to(np.full_like(evidence.counts, most))
    table = pd.DataFrame(trial.describe(each.heads[0]) for each in ablations.ravel()).join(evidence.table())
    if summarizer.copy_head and "uniform" not in settings.modes:  # only that mode reaches its copying
        own = np.repeat([head == summarizer.copy_head for head in heads], len(settings.modes))
        table.loc[own & (table["relies"] == NO), "relies"] = UNDECIDED
    facts: dict[str, Any] = {"heads": len(heads), "articles": len(articles)}
    facts |= {"copy_head": summarizer.copy_head and str(summarizer.copy_head)}
    facts |= {"offered": len(trial.texts), "different": trial.unit_count}
    facts |= {"exact": exact, "minutes": minutes, "modes": settings.modes, "min_delta_nll": settings.min_delta_nll}
    facts |= {"seconds": seconds, "seconds_to_settle_half": _to_settle_half(table, evidence.counts, costs)}
    facts |= {"loss_of": "references" if any(references) else "own summaries", "reformatted_references": reformatted}
    return JobOutput({"ranking": table, "ranking_articles": checker.by_article()}, facts={"ranking": facts})


def _estimated(
    trial: InterventionContext, references: Sequence[str | None], seconds: float
) -> tuple[list[int], list[Arrays]]:
    """The first articles that fit in the time, without their copies, and their gradients."""

    def measure(chunk: Sequence[int]) -> Arrays:
        started, (article,), uniform = time.perf_counter(), chunk, "uniform" in trial.settings.modes
        found = measure_gradients(trial.summarizer, trial.texts[article], trial.forced(article, references), uniform)
        return {**found, "seconds": np.array(time.perf_counter() - started)}

    articles = trial.different_articles()
    pilot = list(trial.work.map("timing the estimate", [[each] for each in articles[:PILOT]], measure))
    each = min(float(found["seconds"]) for found in pilot) / trial.work.team.size
    count = int(min(len(articles), max(MIN_ARTICLES, seconds / each)))
    which = f"the first {count:,} of the {len(articles):,}" if count < len(articles) else f"{count:,}"
    more = " More --minutes would take in more of them." * (count < len(articles))
    say(f"Estimating every head on {which} articles will take about {duration(count * each)}.{more}")
    rest = trial.work.map("estimating", [[each] for each in articles[PILOT:count]], measure)
    return articles[:count], [*pilot, *rest]


@dataclass
class _Checker:
    trial: InterventionContext
    references: Sequence[str | None]
    articles: Sequence[int]  # in the order of the evidence
    ablations: np.ndarray  # [head, mode]
    means: Means
    evidence: Evidence
    rounds: int = 0

    def up_to(self, after: Counts) -> float:
        """Returns the seconds that it took. They are stored, so a resumed run makes the same choices."""
        before, self.rounds, seconds = self.evidence.counts, self.rounds + 1, 0.0
        wanted = {n: chosen for n in range(after.max()) if (chosen := (before <= n) & (n < after)).any()}
        task = f"round {self.rounds}, ablating {(after > before).any(1).sum()} heads"
        done = self.trial.work.map(task, [[n] for n in wanted], partial(self._measure, wanted)) if wanted else ()
        for (place, chosen), found in zip(wanted.items(), done, strict=True):
            self.evidence.exact[place][chosen], self.evidence.kl[place][chosen] = found["effects"].T
            seconds += float(found["seconds"])
        return seconds / self.trial.work.team.size

    def _measure(self, wanted: dict[int, np.ndarray], places: Sequence[int]) -> Arrays:
        started, article, trial = time.perf_counter(), self.articles[places[0]], self.trial
        run = AblationPass(trial.summarizer, trial.texts[article], trial.forced(article, self.references))
        effects = run.effects(list(self.ablations[wanted[places[0]]]), self.means)
        return {"effects": effects, "seconds": np.array(time.perf_counter() - started)}

    def by_article(self) -> pd.DataFrame:
        """The exact ablations, each beside its estimate."""
        evidence, done = self.evidence, ~np.isnan(self.evidence.exact)
        rows = [
            (self.trial.records[self.articles[place]].id, *self.ablations[head, mode].heads[0], evidence.modes[mode])
            for place, head, mode in np.argwhere(done)
        ]
        measured = {"estimate": evidence.estimates[done], "delta_nll": evidence.exact[done], "kl": evidence.kl[done]}
        return pd.DataFrame(rows, columns=["id", "kind", "layer", "head", "mode"]).assign(**measured)


def _to_settle_half(table: pd.DataFrame, counts: Counts, costs: Costs) -> float | None:
    """The exact ablations alone, for the half of the undecided heads that needs the fewest articles."""
    heads = table.iloc[:: counts.shape[1]]
    needed = np.where(heads["relies"] == UNDECIDED, heads["articles_needed"], np.nan)
    if np.isnan(needed).all():
        return None
    chosen = needed <= np.nanquantile(needed, 0.5, method="higher")
    return float(np.nansum(needed[chosen] * costs.ablation[chosen]) * counts.shape[1])
