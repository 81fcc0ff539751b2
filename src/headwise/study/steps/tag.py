"""Tag the first test and validation articles, once for all models, and validate the tags."""

from headwise.corpus.splits import load_records
from headwise.files import write_json, write_json_lines
from headwise.results.staging import staged_folder
from headwise.study.runs import Study
from headwise.study.tags import TAGS_CARD, TAGS_FORMAT, study_taggers
from headwise.study.validation import check_tags
from headwise.text.words import split_words


def tag(study: Study) -> None:
    taggers, corpus = study_taggers(study), study.params.corpus
    with staged_folder(study.tags, "tags") as folder:
        for split, limit in (("test", corpus.test_articles), ("validation", corpus.validation_articles)):
            records = load_records(study.splits, split, limit)
            texts = [split_words(record.article, corpus.max_words) for record in records]
            rows = [
                {"id": record.id, "words": len(text), "pos": tags.pos, "ner": tags.ner}
                for record, text, tags in zip(records, texts, taggers.tag(texts, f"{split} articles"), strict=True)
            ]
            check_tags(rows)
            write_json_lines(folder / f"{split}.jsonl", rows)
        write_json(folder / TAGS_CARD, {"format": TAGS_FORMAT, "taggers": taggers.describe()})
