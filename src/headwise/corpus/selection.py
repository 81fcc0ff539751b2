"""The articles that a command works on, and what its run.json says of them."""

from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from headwise.corpus.options import ReadOptions
from headwise.corpus.readers import UNSPLIT, checked_articles, read_articles, read_records
from headwise.corpus.records import Record
from headwise.corpus.store import is_untouched_demo
from headwise.errors import HeadwiseError

Corpus = str | Path | Iterable[str | Mapping[str, Any]]


def load_corpus(
    corpus: Corpus,
    split: str | None = None,
    limit: int | None = None,
    reading: ReadOptions | Mapping[str, Any] | None = None,
) -> tuple[list[Record], dict[str, Any]]:
    """The records, and the corpus's `source`, `split`, `generated` and `notes`. The notes are also said aloud."""
    ReadOptions.of(reading)
    if isinstance(corpus, str | Path):
        path = Path(corpus)
        generated = is_untouched_demo(path if path.is_dir() else path.parent)
        source = path.resolve().name if path.exists() else str(corpus)
        facts = {"source": source, "split": split, "generated": generated, "notes": []}
        return read_articles(corpus, split, limit), facts
    if split is not None:
        raise HeadwiseError("split chooses among a corpus's files. These rows have no splits, so leave it out.")
    rows = corpus.to_dict("records") if hasattr(corpus, "columns") and hasattr(corpus, "to_dict") else corpus
    if isinstance(rows, Mapping):
        raise HeadwiseError(f"corpus is a mapping with the keys {list(rows)[:5]}. Pass one split, or a list of rows.")
    numbered = ((f"Row {n}", row if isinstance(row, Mapping) else {"article": row}) for n, row in enumerate(rows, 1))
    records = checked_articles(islice(read_records(lambda: numbered, UNSPLIT), limit), "The corpus")
    return records, {"source": "Python", "split": None, "generated": False, "notes": []}
