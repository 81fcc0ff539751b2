"""Audit one run on the test articles."""

from headwise.corpus.splits import load_records, split_facts
from headwise.ops.stage import run_stage
from headwise.ops.study import Study
from headwise.ops.study_models import study_model
from headwise.ops.study_tags import read_tags, study_taggers
from headwise.ops.validation import check_scores
from headwise.workflows.audit import AuditSettings, run_audit


def main(study: Study, name: str) -> None:
    run, params = study.run(name), study.params
    records, taggers = load_records(study.splits, "test", run.articles), study_taggers(study)
    tags = read_tags(study, "test", taggers)
    run_audit(
        study_model(run),
        records,
        taggers,
        study.audit_folder(name),
        AuditSettings(max_words=params.corpus.max_words, decoding=run.decoding, analysis=params.analysis),
        check=check_scores,
        corpus=split_facts(study.splits, "test"),
        tags=[tags[record.id] for record in records],
    )


if __name__ == "__main__":
    run_stage(main, shared=True)
