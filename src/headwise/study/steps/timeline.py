"""Audit the kept checkpoints of every model's seeds on the test articles. One process does all, to import once."""

from pathlib import Path

from headwise.files import write_json
from headwise.study.launch import is_first_process
from headwise.study.navigation import TIMELINE, page_of_model
from headwise.study.runs import Study

INDEX_FILE, INDEX_FORMAT = "timelines.json", 1


def timeline(study: Study) -> None:
    """The index keeps the stage's output from being empty."""
    models = study.timelined
    (folder := study.out / "timelines").mkdir(parents=True, exist_ok=True)
    for name in models:
        with page_of_model(study, name, TIMELINE):
            _timeline_of(study, name, study.timeline_folder(name))
    if is_first_process():
        write_json(folder / INDEX_FILE, {"format": INDEX_FORMAT, "models": models})


def _timeline_of(study: Study, model: str, out: Path) -> None:
    from headwise.corpus.splits import load_records, split_facts
    from headwise.jobs.timeline.run import TimelineOptions, run_timeline
    from headwise.jobs.timeline.sources import open_series
    from headwise.study.tags import read_tags, study_taggers

    params, taggers = study.params, study_taggers(study)
    records = load_records(study.splits, "test", min(params.timeline.articles, params.corpus.test_articles))
    tags = read_tags(study, "test", taggers)
    run_timeline(
        {
            run.name: open_series(run.checkpoint, run.loading)
            for run in study.runs
            if run.model == model and run.seed is not None
        },
        records,
        taggers,
        out,
        TimelineOptions(max_words=params.corpus.max_words, analysis=params.analysis, budget=params.timeline),
        corpus=split_facts(study.splits, "test"),
        tags=[tags[record.id] for record in records],
        unfinished=study.out / "unfinished",
    )
