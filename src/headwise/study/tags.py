"""A study's taggers, and the tags that all its audits share."""

from pathlib import Path

from headwise.config import TaggerTraining
from headwise.corpus.splits import describe_splits
from headwise.errors import HeadwiseError
from headwise.files import read_json_lines, read_versioned
from headwise.study.runs import Study
from headwise.tagging.conll import is_generated
from headwise.tagging.taggers import Taggers
from headwise.tagging.tagset import Tags, Task

TAGS_FORMAT = 1
TAGS_CARD = "tags.json"


def taggers_to_train(study: Study) -> dict[Task, TaggerTraining]:
    halves: dict[Task, object] = {"pos": study.params.tagging.pos, "ner": study.params.tagging.ner}
    chosen = {task: half for task, half in halves.items() if isinstance(half, TaggerTraining)}
    if any(is_generated(Path(file)) for half in chosen.values() for file in half.train):
        _check_demo_tagger_allowed(study)
    return chosen


def study_taggers(study: Study) -> Taggers:
    tagging = study.params.tagging
    pos = tagging.pos if isinstance(tagging.pos, str) else str(study.taggers / "pos")
    ner = tagging.ner if isinstance(tagging.ner, str) else str(study.taggers / "ner")
    taggers = Taggers.named(pos, ner)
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
