"""The stage that sums a study up: its answer, its page, and what DVC shows."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from headwise.corpus.reading import SPLITS
from headwise.corpus.splits import load_split
from headwise.effects.verdicts import NO, UNDECIDED, YES
from headwise.files import read_json_lines, write_json
from headwise.jobs.audit.report import Audit
from headwise.jobs.compare.report import ASKED_ROLES, Comparison
from headwise.jobs.explain.report import Explanation
from headwise.jobs.faithfulness.report import Faithfulness
from headwise.jobs.intervene.report import InterventionResults
from headwise.jobs.intervention_report import reliance_figure
from headwise.jobs.timeline.report import Timeline
from headwise.metrics.head_table import HEAD_KEY
from headwise.report.drawing import CaptionedFigure, save_figures
from headwise.report.formatting import counted, listed
from headwise.report.pages import address, among, embedded, render
from headwise.results.findings import Estimate, Finding
from headwise.results.stored import read_curves
from headwise.study.report_tables import (
    Audits,
    Interventions,
    publish_results,
    publish_tables,
    reliance_by_role,
    result_row,
)
from headwise.study.runs import Run, Study
from headwise.tables import write_csv

MOST_ANSWERS = 5
DECIMALS = 4  # A figure under git has so many, so that a difference in rounding is no change.
_RELIANCE = ("relied_on_heads", "max_kl")


def report(study: Study) -> None:
    audits = {run.name: Audit(study.audit_folder(run.name)) for run in study.runs}
    interventions = {name: InterventionResults(study.intervention_folder(name)) for name in audits}
    comparison = Comparison(study.comparison)
    findings = answer(audits, interventions, comparison)
    _write_page(study, findings, audits, interventions, comparison)
    _write_for_dvc(study, audits, interventions)
    _write_validation(study, audits)
    results = pd.DataFrame(result_row(run, audits[run.name]) for run in study.runs).astype({"seed": "Int64"})
    write_csv(results, study.out / "results.csv")
    if study.params.publish:
        publish_results(results, Path(study.params.publish))
    if study.params.publish_tables:
        publish_tables(audits, interventions, comparison, Path(study.params.publish_tables))
    print(*(each.in_full() for each in findings), sep="\n")


def answer(audits: Audits, interventions: Interventions, comparison: Comparison) -> list[Finding]:
    """Sum the study up in a few findings: its ROUGE, then its roles, then whether the models rely on their heads."""
    first = [Finding(claim, "answer") for claim in _rouge(audits, comparison)]
    last = [Finding(claim, "answer") for claim in (*_untested(audits), _reliance(audits, interventions))]
    room = MOST_ANSWERS - len(first) - len(last)
    if len(audits) == 1:  # The audit says that it has not tested reliance, which the study has.
        (audit,) = audits.values()
        roles = [each for each in audit.findings_at("answer") if each.standing != "untested"][:room]
    elif len(set(comparison.run["runs"].values())) > 1:  # The differences between configurations come last.
        roles = comparison.findings_at("answer")[-room:]
    else:
        roles = comparison.findings_at("answer")[:room]
    return [*first, *roles, *last]


def _span(values: list[float], digits: int = 0) -> str:
    return " to ".join(dict.fromkeys(f"{value:.{digits}f}" for value in (min(values), max(values))))


def _rouge(audits: Audits, comparison: Comparison) -> Iterator[str]:
    """This takes only the runs with most articles, since scores on different articles do not compare."""
    scored = [audit.run for audit in audits.values() if audit.run["rouge"]]
    gains = [row for row in comparison.table("lead") if row["metric"] == "rouge1"]
    if runs := [run for run in scored if run["articles"] == max(each["articles"] for each in scored)]:
        who = "the run scores" if len(audits) == 1 else f"{counted(len(runs), 'run')} score{'s' * (len(runs) == 1)}"
        noun = "generated article" if runs[0]["corpus"].get("generated") else "article"
        yield (
            f"On {counted(runs[0]['articles'], noun)}, {who} a ROUGE-1 of "
            f"{_span([run['rouge']['rouge1'] for run in runs], 1)}, against "
            f"{runs[0]['lead_rouge']['rouge1']:.1f} for the articles' first three sentences."
            + (f" The mean difference is {Estimate.of(gains[0], 'difference', '+.1f')}." if len(gains) == 1 else "")
        )


def _untested(audits: Audits) -> Iterator[str]:
    """A single audit says this in its own answer."""
    few = [name for name, audit in audits.items() if audit.different_articles < audit.analysis.min_articles]
    if few and len(audits) > 1:
        where = f" in {listed(few, 3)}" * (len(few) < len(audits))
        needed = audits[few[0]].analysis.min_articles
        yield f"Roles for parts of speech and names were not tested{where}: that takes {needed} test articles."


def _reliance(audits: Audits, interventions: Interventions) -> str:
    ablated = {name: list(each.needs.values()) for name, each in interventions.items()}
    if not any(ablated.values()):
        return "Whether the models rely on their heads was not tested: set `interventions.articles` in params.yaml."
    judged = {name: run for name, run in ablated.items() if any(head["relies"] != UNDECIDED for head in run)}
    if not judged:
        return "Whether the models rely on their heads cannot be told: it takes ablations on more articles."
    verdicts = [head["relies"] for run in judged.values() for head in run]
    count = verdicts.count(UNDECIDED)
    unknown = f" Reliance cannot be told for {counted(count, 'head')}." * bool(count)
    if YES not in verdicts:
        without = f"{verdicts.count(NO):,}"
        return f"Of the {len(verdicts):,} heads that were ablated, {without} can each be done without.{unknown}"
    needed = {name: [head for head in run if head["relies"] == YES] for name, run in judged.items()}
    plain = [audits[name].kinds.get(head["kind"]) for name, run in needed.items() for head in run if not head["role"]]
    untagged = sum(kind is not None and kind.keys == "summary" for kind in plain)
    why = f" That counts {untagged} in the decoder's self-attention, which is not tested for tags." * bool(untagged)
    who = "the run" if len(ablated) == 1 else "each run" if judged == ablated else "each run that was tested"
    return (
        f"Ablation shows that {who} relies on {_span([len(run) for run in needed.values()])} of the "
        f"{_span([len(run) for run in judged.values()])} heads that were ablated; "
        f"{len(plain)} of those {verdicts.count(YES)} {'has' if len(plain) == 1 else 'have'} no role.{why}{unknown}"
    )


def _write_page(
    study: Study, findings: list[Finding], audits: Audits, interventions: Interventions, comparison: Comparison
) -> None:
    def explanations(run: str) -> list[Explanation]:
        folders = (study.explanations / run).glob("[0-9]*/")
        return [Explanation(folder) for folder in sorted(folders, key=lambda each: int(each.name))]

    # A study's dvc.yaml may lack the stages that write these folders.
    timelines = {name: Timeline(folder) for name in study.timelined if (folder := study.timeline_folder(name)).is_dir()}
    checks = {name: Faithfulness(folder) for name in audits if (folder := study.faithfulness / name).is_dir()}
    caveats = defaultdict(list)
    for name, audit in audits.items():
        for each in audit.findings_at("caveat"):
            caveats[each.claim].append(name)
    with among(study.pages("Study")):
        render(
            "study/templates/page.html",
            page := study.out / "report.html",
            profile=study.params.profile,
            answer=findings,
            audits=audits,
            maps={name: audit.model_map(interventions[name].needs) for name, audit in audits.items() if audit.kinds},
            interventions=interventions,
            comparison=comparison,
            timelines=timelines,
            checks=checks,
            explanations={name: explanations(name) for name in audits},
            link=partial(address, page=page),
            ROLES=ASKED_ROLES,
            reliance=_reliance_picture(study, interventions),
            by_role=reliance_by_role(audits, interventions, comparison).to_dict("records"),
            validation=study.validation,
            caveats=caveats,
        )


def _reliance_picture(study: Study, interventions: Interventions) -> str | None:
    """Plot the ablated heads of all runs, and give the plot as the address of an image."""
    heads = [head for own in interventions.values() for head in own.needs.values()]
    if not heads:
        return None

    def figures() -> Iterator[CaptionedFigure]:
        yield CaptionedFigure("reliance", "", reliance_figure(heads, study.params.interventions.min_kl, labelled=0))

    with tempfile.TemporaryDirectory() as folder:
        save_figures(figures(), Path(folder))
        return embedded(Path(folder, "reliance.svg"))


def _write_for_dvc(study: Study, audits: Audits, interventions: Interventions) -> None:
    """Write the files that `dvc metrics show` and `dvc plots show` read. A plot takes its colours from `series`."""
    for name in ("metrics", "plots"):
        (study.out / name).mkdir(exist_ok=True)
    unmeasured = dict.fromkeys([*(f"{role}_heads" for role in Audit.ROLES), *(f"max_{name}" for name in Audit.LARGEST)])
    for name, audit in audits.items():
        metrics = unmeasured | audit.headline() | _loss_and_reliance(study.run(name), audit, interventions[name])
        short = {key: value if value is None else round(value, DECIMALS) for key, value in metrics.items()}
        write_json(study.out / "metrics" / f"{name}.json", short)
    losses = [
        (row["step"], row["value"], f"{run.name} {row['curve']}")
        for run in study.runs
        if run.seed is not None
        for row in read_curves(study.model_folder(run.name) / "curves.csv").to_dict("records")
        if row["curve"] != "learning_rate"
    ]
    reliance = [
        (place, head["reliance"], name)
        for name, each in interventions.items()
        for place, head in enumerate(sorted(each.needs.values(), key=lambda head: -head["reliance"]), 1)
    ]
    heads = pd.concat(audit.heads.assign(series=name) for name, audit in audits.items()).dropna(subset="pos_kl_excess")
    for name, table in {
        "loss": pd.DataFrame(losses, columns=["step", "loss", "series"]),
        "reliance": pd.DataFrame(reliance, columns=["place", "kl", "series"]),
        "heads": heads[["series", *HEAD_KEY, "role", "pos_kl_excess", "nep_excess"]],
    }.items():
        write_csv(table.round(DECIMALS), study.out / "plots" / f"{name}.csv")


def _loss_and_reliance(run: Run, audit: Audit, intervened: InterventionResults) -> dict[str, float | None]:
    training, measured = audit.run["model"].get("training", {}) if run.seed is not None else {}, intervened.metrics()
    return {"validation_loss": training.get("validation_loss")} | {name: measured.get(name) for name in _RELIANCE}


def _write_validation(study: Study, audits: Audits) -> None:
    """Validate the stored tables once more, for their Data Docs. So the pages are of what the report rests on."""
    from headwise.study import validation  # Great Expectations takes seconds to import.

    tags = [row for split in ("test", "validation") for _, row in read_json_lines(study.tags / f"{split}.jsonl")]
    pages = {
        "splits": ("the splits", validation.check_splits({name: load_split(study.splits, name) for name in SPLITS})),
        "tags": ("the tags", validation.check_tags(tags)),
    }
    for name in audits:
        audit = Audit(study.audit_folder(name))  # Its scores are large, so only one run's are held at a time.
        heads = [head for kind in audit.kinds.values() for head in kind.all_heads()]
        results = validation.check_scores(audit.scores, audit.articles["id"].tolist(), heads)
        pages[f"audit-{name}"] = f"the attention tables of {name}", results
    study.validation.mkdir(exist_ok=True)
    with among({"Study": study.out / "report.html"}):
        for name, (what, results) in pages.items():
            validation.write_data_docs(results, f"Validation of {what}", study.validation / f"{name}.html")
