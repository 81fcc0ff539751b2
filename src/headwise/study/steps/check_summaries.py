"""Check and explain the summaries that each run's audit wrote. One process does all runs, to import once."""

from headwise.console import say
from headwise.files import write_json
from headwise.study.launch import is_first_process
from headwise.study.navigation import page_of_run
from headwise.study.runs import Run, Study

INDEX_FILE, INDEX_FORMAT = "runs.json", 1


def check_summaries(study: Study) -> None:
    """Each folder's index keeps the stage's outputs from being empty."""
    params = study.params
    asked = {
        study.faithfulness: params.faithfulness.articles,
        study.explanations: params.explain.ids or params.explain.riskiest,
    }
    for folder in asked:
        folder.mkdir(parents=True, exist_ok=True)
    for run in study.runs if any(asked.values()) else ():
        with page_of_run(study, run, "Summaries"):
            _check_run(study, run)
    for folder, wanted in asked.items() if is_first_process() else ():
        write_json(folder / INDEX_FILE, {"format": INDEX_FORMAT, "runs": [run.name for run in study.runs if wanted]})


def _check_run(study: Study, run: Run) -> None:
    from headwise.config.limits import MAX_COUNT
    from headwise.corpus.splits import load_records, split_facts
    from headwise.jobs.audit.folder import Audit
    from headwise.jobs.explain.api import find_record
    from headwise.jobs.explain.run import explain_record
    from headwise.jobs.faithfulness.cases import Cases
    from headwise.jobs.faithfulness.run import FaithfulnessSettings, check_faithfulness
    from headwise.models.summary import Summary
    from headwise.study.models import study_model
    from headwise.text.words import has_words

    params, audited = study.params, Audit(study.audit_folder(run.name)).articles
    written = dict(zip(audited["id"], audited["summary"], strict=True))
    records = load_records(study.splits, "test", MAX_COUNT if params.explain.ids else run.articles)
    chosen = [find_record(records, str(name), "The test split") for name in params.explain.ids]
    summarizer, corpus = study_model(run), split_facts(study.splits, "test")
    checked = [record for record in records if record.id in written][: params.faithfulness.articles]
    if checked and not any(has_words(written[record.id]) for record in checked):
        say(f"Warning: {run.name} wrote only empty summaries, so there is nothing to check.")
    elif checked:
        cases = Cases.of(checked, [Summary(written[record.id]) for record in checked])
        found = check_faithfulness(summarizer, cases, study.faithfulness / run.name, FaithfulnessSettings(), corpus)
        chosen += [find_record(records, name) for name in found.tables["summaries"]["id"][: params.explain.riskiest]]
    for number, record in enumerate({record.id: record for record in chosen}.values(), 1):
        out, summary = study.explanations / run.name / str(number), written.get(record.id)
        if summary is None or has_words(summary):
            words = params.corpus.max_words
            explain_record(summarizer, record, summary, out, max_words=words, decoding=run.decoding, corpus=corpus)
        else:
            say(f"Warning: {run.name} wrote an empty summary of {record.id!r}, so there is nothing to explain.")
