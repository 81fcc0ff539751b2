"""The stages that audit, intervene and compare. Each runs a job with the settings from params.yaml."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from headwise.config import Decoding
from headwise.console import say
from headwise.corpus.splits import split_facts
from headwise.jobs.audit.report import Audit
from headwise.jobs.audit.settings import AuditSettings
from headwise.jobs.compare.settings import CompareSettings
from headwise.jobs.intervene.report import InterventionResults
from headwise.jobs.intervene.settings import InterveneSettings
from headwise.jobs.intervention import unseen
from headwise.jobs.job import Articles, sample
from headwise.jobs.runner import run_job
from headwise.models.loading import load_model
from headwise.process import is_first_process
from headwise.report.pages import among, write_report
from headwise.results.result_folder import Output
from headwise.results.staging import staged_folder
from headwise.study.articles import drawn_records, read_tags, study_taggers
from headwise.study.runs import Run, Study


def audit(study: Study, name: str) -> None:
    """Audit one run on the test articles."""
    run, params = study.run(name), study.params
    articles = tagged_articles(study, "test", run.articles)
    settings = model_settings(study, run)
    settings.update(analysis=params.analysis, classes=params.classes)
    with among(study.pages("Audit", run)):
        validated_audit(AuditSettings(**settings, corpus=articles, out=study.audit_folder(name)))


def intervene(study: Study, name: str) -> None:
    """Test whether one run relies on its heads. This takes validation articles, since the test articles chose them."""
    run, out = study.run(name), study.intervention_folder(name)
    options = study.params.interventions.of(run.model)
    with among(study.pages("Interventions", run)):
        if not options.articles:
            _write_no_interventions(run, out)
            return
        audited = Audit(study.audit_folder(name))
        offered = tagged_articles(study, "validation", study.params.corpus.validation_articles)
        records, notes = sample(unseen(offered.records, audited), options.articles, "This stage", options.seed)
        if (count := len(records)) < options.articles:
            say(f"Only {count} validation articles can be used, so the budget of {options.articles} is not used up.")
        origin = {**offered.origin, "notes": [*offered.origin.get("notes", ()), *notes]}
        settings = model_settings(study, run)
        settings.update(audit=audited, seed=options.seed, interventions=options)
        run_job(InterveneSettings(**settings, corpus=replace(offered, records=records, origin=origin), out=out))


def _write_no_interventions(run: Run, out: Path) -> None:
    """The model is not loaded, and the folder only says that its budget is 0 articles."""
    if is_first_process():
        with staged_folder(out, InterventionResults.WHAT) as folder:
            facts = {"model": {"name": run.checkpoint}, "articles": 0}
            write_report(InterventionResults.write(folder, Output(facts=facts)))


def compare(study: Study) -> None:
    """Compare the study's runs. Each model is a configuration."""
    audits, models = [study.audit_folder(run.name) for run in study.runs], [run.model for run in study.runs]
    with among(study.pages("Comparison")):
        run_job(CompareSettings(audits=audits, configuration=models, out=study.comparison))


def validated_audit(settings: AuditSettings) -> Audit:
    # Great Expectations takes seconds to import.
    from headwise.study.validation import check_audit, failure_shown_beside

    with failure_shown_beside(settings.out):
        result: Audit = run_job(settings, check_audit)
    return result


def tagged_articles(study: Study, split: str, count: int) -> Articles:
    """Give articles of a split, with the tags that the study's jobs share."""
    records, taggers = drawn_records(study, split, count), study_taggers(study)
    return Articles(records, split_facts(study.splits, split), taggers=taggers, tags=read_tags(study, split, taggers))


def model_settings(study: Study, run: Run) -> dict[str, Any]:
    """Load a run's model, and give the settings by which a job reads and decodes as the study does."""
    summarizer = load_model(run.checkpoint, run.loading)
    if run.seed is not None:  # params.yaml may have changed since the training, and it alone counts.
        summarizer.saved_decoding = Decoding()
    return {"model": summarizer, "max_words": study.params.corpus.max_words, "decoding": run.decoding}
