"""Test whether one run relies on its specialised heads, on validation articles: the test articles chose the heads."""

from headwise.console import say
from headwise.corpus.splits import load_records, split_facts
from headwise.jobs.audit.folder import Audit
from headwise.jobs.intervene.run import InterventionOptions, InterventionPlan, run_interventions, write_nothing
from headwise.study.models import study_model
from headwise.study.navigation import INTERVENTIONS, page_of_run
from headwise.study.runs import Run, Study
from headwise.study.tags import read_tags, study_taggers


def intervene(study: Study, name: str) -> None:
    with page_of_run(study, run := study.run(name), INTERVENTIONS):
        _intervene(study, run)


def _intervene(study: Study, run: Run) -> None:
    corpus, out = study.params.corpus, study.intervention_folder(run.name)
    settings = study.params.interventions.of(run.model)
    if not settings.articles:
        write_nothing(out, run.checkpoint)
        return
    records = load_records(study.splits, "validation", min(settings.articles, corpus.validation_articles))
    if len(records) < settings.articles:
        say(f"Only {len(records)} validation articles are tagged, so the budget of {settings.articles} is not used up.")
    summarizer, audit, taggers = study_model(run), Audit(study.audit_folder(run.name)), study_taggers(study)
    tags = read_tags(study, "validation", taggers)
    conditions = InterventionOptions(
        max_words=corpus.max_words,
        decoding=run.decoding,
        settings=settings,
        audit=audit,
        taggers=taggers,
        tags=[tags[record.id] for record in records],
    )
    origin = split_facts(study.splits, "validation")
    run_interventions(
        summarizer, records, InterventionPlan.following(audit, summarizer, settings), out, conditions, origin
    )
