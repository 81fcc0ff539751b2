"""Audit one run on the test articles."""

from headwise.corpus.splits import describe_splits, load_records
from headwise.ops.stage import run_stage
from headwise.ops.study import Study
from headwise.ops.study_models import study_model
from headwise.ops.study_tags import read_tags, study_taggers
from headwise.ops.validation import check_scores
from headwise.workflows.audit import AuditSettings, run_audit


def main(study: Study, name: str) -> None:
    run, params, splits = study.run(name), study.params, describe_splits(study.splits)
    records, taggers = load_records(study.splits, "test", run.articles), study_taggers(study)
    tags = read_tags(study, "test", taggers)
    run_audit(
        study_model(run),
        records,
        taggers,
        study.audit_folder(name),
        AuditSettings(max_words=params.corpus.max_words, decoding=run.decoding, analysis=params.analysis),
        check=check_scores,
        corpus={
            "source": "the test split",
            "split": "test",
            "notes": splits.get("notes", []),
            **{key: splits[key] for key in ("generated", "data_hash")},
        },
        tags=[tags[record.id] for record in records],
    )


if __name__ == "__main__":
    run_stage(main, shared=True)
