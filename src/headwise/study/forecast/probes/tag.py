"""Tag a few articles."""

from collections.abc import Iterator
from dataclasses import asdict

from headwise.corpus.splits import load_records
from headwise.files import json_line, write_json
from headwise.study.forecast.cost import Estimate, cost_of, timed
from headwise.study.forecast.rehearsal import TAGGING, Rehearsal
from headwise.study.tags import study_taggers
from headwise.study.validation import check_tags

SECONDS, MOST_ARTICLES = 3, 64


def probe(rehearsal: Rehearsal) -> Iterator[tuple[str, Estimate]]:
    study, corpus = rehearsal.study, rehearsal.study.params.corpus
    taggers = study_taggers(study)
    texts = [record.text(corpus.max_words) for record in load_records(study.splits, "test", MOST_ARTICLES + 1)]
    taggers.pos.keep_loaded(), taggers.ner.keep_loaded()
    taggers.tag([texts[0].first(5)])
    start_up = rehearsal.so_far()
    count = cost_of(taggers.tag, texts[:1]).fitting(SECONDS, 2, MOST_ARTICLES)
    sample = texts[1 : count + 1] or [texts[0].first(len(texts[0]) - 1)]  # what is tagged again comes from the cache
    tags, cost = timed(taggers.tag, sample)
    rows = [
        {"id": str(number), "words": len(text), "pos": found.pos, "ner": found.ner}
        for number, (text, found) in enumerate(zip(sample, tags, strict=True))
    ]
    checking = cost_of(check_tags, rows) + cost_of(check_tags, rows)  # the stage checks two splits
    samples_per_article = sum(map(len, texts)) / len(texts) / sum(map(len, sample))
    write_json(rehearsal.file(TAGGING), asdict(each := cost * samples_per_article))
    limits = {"test": corpus.test_articles, "validation": corpus.validation_articles}
    articles = sum(min(limit, rehearsal.articles(split)) for split, limit in limits.items())
    parts = {"start-up": start_up, f"tagging {articles:,} articles": each * articles, "validation": checking}
    disk = sum(len(json_line(row)) for row in rows) * samples_per_article * articles
    yield "tag", Estimate(parts, disk=disk, notes=["Articles that an earlier command has tagged will take no time."])
