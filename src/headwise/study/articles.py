"""The stages that make a study's articles ready for all its models: the splits, the taggers and the tags."""

from pathlib import Path

from headwise.config import TaggerTraining
from headwise.config.limits import MAX_COUNT
from headwise.console import say
from headwise.corpus.records import Record
from headwise.corpus.splits import describe_splits, load_records, prepare_splits
from headwise.errors import HeadwiseError
from headwise.files import read_json_lines, read_versioned, write_json, write_json_lines
from headwise.results.staging import staged_folder
from headwise.statistics.over_articles import random_places
from headwise.study.runs import CORPUS, Study
from headwise.tagging.conll import is_generated
from headwise.tagging.taggers import Taggers
from headwise.tagging.tagset import Tags, Task
from headwise.text.words import split_words

TAGS_CARD, TAGS_FORMAT = "tags.json", 1


def prepare(study: Study) -> None:
    """Turn the corpus into Arrow splits, and validate them."""
    # Great Expectations takes seconds to import.
    from headwise.study.validation import check_splits, failure_shown_beside

    with failure_shown_beside(study.splits), staged_folder(study.splits, "splits") as folder:
        check_splits(prepare_splits(CORPUS, folder))


def train_taggers(study: Study) -> None:
    """Train the Flair taggers that params.yaml asks for, if any."""
    halves: dict[Task, object] = {"pos": study.params.tagging.pos, "ner": study.params.tagging.ner}
    to_train = {task: half for task, half in halves.items() if isinstance(half, TaggerTraining)}
    if any(is_generated(Path(file)) for half in to_train.values() for file in half.train):
        _check_demo_tagger_allowed(study)
    scores = {}
    with staged_folder(study.taggers, "taggers") as folder:
        for task, settings in to_train.items():
            from headwise.tagging.flair_tagger import train_tagger  # Flair takes ten seconds to import.

            scores[task] = train_tagger(task, settings, folder / task, _tagger_device(study))["validation"]
            say(f"The {task} tagger labels {scores[task]['accuracy']:.1%} of its validation files' words correctly.")
        write_json(folder / "scores.json", scores)
        # Training waits for this file, which never changes: only a model that learns from tags depends on the taggers.
        (folder / "ready.txt").write_text("ready\n")


def drawn_records(study: Study, split: str, count: int) -> list[Record]:
    """Give `count` articles of a split. Every stage gets the same ones, and a smaller draw is part of a larger."""
    if study.params.corpus.draw == "first":
        return load_records(study.splits, split, count)
    records = load_records(study.splits, split, MAX_COUNT)
    return [records[place] for place in random_places(len(records), count)]


def tag(study: Study) -> None:
    """Tag the test and validation articles that the study uses, and validate the tags."""
    from headwise.study.validation import check_tags, failure_shown_beside

    taggers, corpus = study_taggers(study), study.params.corpus
    with failure_shown_beside(study.tags), staged_folder(study.tags, "tags") as folder:
        for split, limit in (("test", corpus.test_articles), ("validation", corpus.validation_articles)):
            records = drawn_records(study, split, limit)
            texts = [split_words(record.article, corpus.max_words) for record in records]
            rows = [
                {"id": record.id, "words": len(text), "pos": tags.pos, "ner": tags.ner}
                for record, text, tags in zip(records, texts, taggers.tag(texts, f"{split} articles"), strict=True)
            ]
            check_tags(rows)
            write_json_lines(folder / f"{split}.jsonl", rows)
        write_json(folder / TAGS_CARD, {"format": TAGS_FORMAT, "taggers": taggers.describe()})


def _tagger_device(study: Study) -> str | None:
    """All models share the taggers, which run on the device of the first."""
    return next((run.loading.device for run in study.runs), None)


def study_taggers(study: Study) -> Taggers:
    tagging = study.params.tagging
    pos = tagging.pos if isinstance(tagging.pos, str) else str(study.taggers / "pos")
    ner = tagging.ner if isinstance(tagging.ner, str) else str(study.taggers / "ner")
    taggers = Taggers.named(pos, ner, _tagger_device(study))
    if taggers.generated_text:
        _check_demo_tagger_allowed(study)
    return taggers


def _check_demo_tagger_allowed(study: Study) -> None:
    if not describe_splits(study.splits)["generated"] and not study.params.tagging.allow_demo_tagger:
        raise HeadwiseError(
            "A tagger trained on the demo's generated text would tag a corpus that is not the demo, and tag it badly. "
            "Run `headwise use small`, name other taggers under tagging, or set tagging.allow_demo_tagger: true."
        )


def read_tags(study: Study, split: str, taggers: Taggers) -> dict[str, Tags]:
    card = read_versioned(study.tags / TAGS_CARD, TAGS_FORMAT)
    if card["taggers"] != taggers.describe():
        raise HeadwiseError("The taggers have changed since the articles were tagged. Run `dvc repro --force tag`.")
    return {row["id"]: Tags(row["pos"], row["ner"]) for _, row in read_json_lines(study.tags / f"{split}.jsonl")}
