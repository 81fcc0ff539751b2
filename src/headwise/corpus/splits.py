"""A corpus folder as Arrow data sets, which training and auditing read without holding them in memory."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datasets

from headwise.corpus.readers import open_source, read_records
from headwise.corpus.records import SPLITS, Record, article_digest
from headwise.corpus.store import is_untouched_demo
from headwise.corpus.words import has_words
from headwise.errors import HeadwiseError, check_format
from headwise.files import digest_path, read_json, write_json

SPLITS_FORMAT = 1
_TEXTS = ("id", "article", "summary", "query", "digest")
_FLAGS = ("has_article", "has_summary")
_FEATURES = datasets.Features(
    {name: datasets.Value("string") for name in _TEXTS} | {name: datasets.Value("bool") for name in _FLAGS}
)


def prepare_splits(corpus: Path, out: Path) -> dict[str, datasets.Dataset]:
    """Write each split that has rows. Nothing is dropped here: validation decides what is bad."""
    if not sys.stderr.isatty():
        datasets.disable_progress_bars()
    sources = open_source(corpus)
    data_hash, generated = digest_path(corpus), is_untouched_demo(corpus)
    for split in SPLITS:
        if split not in sources or next(iter(sources[split]()), None) is None:
            continue
        with tempfile.TemporaryDirectory(dir=out) as cache:
            try:
                table = datasets.Dataset.from_generator(
                    _rows, _FEATURES, cache, gen_kwargs={"corpus": corpus, "split": split}, fingerprint=data_hash[:32]
                )
            except datasets.exceptions.DatasetGenerationError as error:
                raise error.__cause__ or error from None
            table.save_to_disk(out / split)
    write_json(out / "splits.json", {"format": SPLITS_FORMAT, "data_hash": data_hash, "generated": generated})
    return {split: load_split(out, split) for split in SPLITS if (out / split).exists()}


def _rows(corpus: Path, split: str) -> Iterator[dict[str, Any]]:
    for _, record in read_records(open_source(corpus)[split], split):
        yield {
            **dict.fromkeys(_TEXTS),
            **record.as_row(),
            "digest": article_digest(record.article),
            "has_article": has_words(record.article),
            "has_summary": has_words(record.summary or ""),
        }


def describe_splits(folder: Path) -> dict[str, Any]:
    """The corpus's hash, and whether it is the generated one."""
    facts: dict[str, Any] = read_json(folder / "splits.json")
    check_format(facts.get("format"), SPLITS_FORMAT, folder / "splits.json")
    return facts


def load_split(folder: Path, split: str, limit: int | None = None) -> datasets.Dataset:
    if not (folder / split).exists():
        raise HeadwiseError(f"The corpus has no {split} articles. Import one that has.")
    table = datasets.load_from_disk(str(folder / split))
    return table if limit is None else table.select(range(min(limit, len(table))), keep_in_memory=True)


def load_records(folder: Path, split: str, limit: int) -> list[Record]:
    return [Record(row["id"], row["article"], row["summary"], row["query"]) for row in load_split(folder, split, limit)]
