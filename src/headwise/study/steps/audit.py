"""Audit one run on the test articles."""

from headwise.corpus.splits import load_records, split_facts
from headwise.jobs.audit.run import AuditSettings, run_audit
from headwise.study.models import study_model
from headwise.study.navigation import AUDIT, page_of_run
from headwise.study.runs import Study
from headwise.study.tags import read_tags, study_taggers
from headwise.study.validation import check_scores
from headwise.tagging.classes.definitions import load_classes


def audit(study: Study, name: str) -> None:
    run, params = study.run(name), study.params
    records, taggers = load_records(study.splits, "test", run.articles), study_taggers(study)
    tags = read_tags(study, "test", taggers)
    with page_of_run(study, run, AUDIT):
        run_audit(
            study_model(run),
            records,
            taggers,
            study.audit_folder(name),
            AuditSettings(
                max_words=params.corpus.max_words,
                decoding=run.decoding,
                analysis=params.analysis,
                classes=load_classes(params.classes),
                show=params.analysis.show,
            ),
            check=check_scores,
            corpus=split_facts(study.splits, "test"),
            tags=[tags[record.id] for record in records],
        )
