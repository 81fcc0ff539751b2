"""The stages that read every run's results. They are run whole on the rehearsed ones, for two seeds at most."""

import os
from collections.abc import Iterator
from importlib import import_module
from itertools import combinations
from pathlib import Path

from headwise.study.forecast.cost import Cost, Estimate, cost_of, size_of, total
from headwise.study.forecast.rehearsal import Rehearsal, study_in
from headwise.study.runs import Study
from headwise.study.steps import HOMES

SEEDS = 2


def probe(rehearsal: Rehearsal) -> Iterator[tuple[str, Estimate]]:
    (script,), whole = rehearsal.scripts, rehearsal.study
    step = getattr(import_module(HOMES[script]), script)
    params = whole.params.model_copy(update={"seeds": whole.params.seeds[:SEEDS]})
    study = study_in(Path(rehearsal.scratch), params)
    if script == "track":
        from headwise.study.tracking.store import open_experiment

        os.chdir(rehearsal.scratch)  # MLflow's store lies in the working directory
        open_experiment(params.profile)
    start_up, times = rehearsal.so_far(), len(whole.runs) / len(study.runs)
    before = set(study.out.iterdir())
    parts = {"start-up": start_up, "reading and writing results": cost_of(step, study) * times}
    if script == "compare":
        parts["matching heads"] = _matching(whole)
    written = [rehearsal.file("mlruns/mlflow.db")] if script == "track" else set(study.out.iterdir()) - before
    yield script, Estimate(parts, disk=sum(map(size_of, written)) * times)


def _matching(study: Study) -> Cost:
    """On the articles that the rehearsed audits lack. Seeds are matched in pairs, and so are models."""
    from headwise.jobs.audit.folder import Audit
    from headwise.jobs.compare.matching import head_distances

    costs, seeds = {}, len(study.params.seeds)
    for run in {run.model: run for run in reversed(study.runs)}.values():
        rows = Audit(study.audit_folder(run.name)).rows
        articles = sorted({name.partition(".")[0] for name in rows})
        first = [rows[name] for name in rows if name.startswith(f"{articles[0]}.") and name.endswith(".weights")]
        lacking = max(0, min(run.articles, study.params.analysis.match_articles) - len(articles))
        few = (cost_of(head_distances, each[:8], each) * (len(each) / len(each[:8])) for each in first)
        costs[run.model] = total(few) * 2 * lacking  # as they are, and by chance
    within = total(costs[model] for model in study.params.models if model in costs) * (seeds * (seeds - 1) / 2)
    return within + total(one.at_most(other) for one, other in combinations(costs.values(), 2))
