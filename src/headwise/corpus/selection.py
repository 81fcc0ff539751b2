"""The articles that a command works on, and what its run.json says of them."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from headwise.console import say
from headwise.corpus.options import ReadOptions
from headwise.corpus.readers import UNSPLIT, checked_articles, read_records, read_split
from headwise.corpus.reading import ReadingLog, printable
from headwise.corpus.records import Record, article_digest
from headwise.corpus.store import import_notes, is_untouched_demo
from headwise.corpus.survey import Survey
from headwise.errors import HeadwiseError

Corpus = str | Path | Iterable[str | Mapping[str, Any]]


def load_corpus(
    corpus: Corpus,
    split: str | None = None,
    limit: int | None = None,
    reading: ReadOptions | Mapping[str, Any] | None = None,
) -> tuple[list[Record], dict[str, Any]]:
    """The records, and the corpus's `source`, `split`, `generated`, `skipped` and `notes`, which are also said."""
    log, survey = ReadingLog(ReadOptions.of(reading)), Survey()
    if isinstance(corpus, str | Path):
        path = Path(corpus)
        source = printable(path.resolve().name) if path.exists() else str(corpus)
        generated = path.exists() and is_untouched_demo(path if path.is_dir() else path.parent)
        (records, split), earlier = read_split(corpus, split, limit, log), import_notes(path)
    else:
        records, source, generated, earlier = _python_records(corpus, split, limit, log), "Python", False, []
    for record in records:
        survey.add(record, article_digest(record.article))
    notes = [*earlier, *log.notes, *survey.notes]
    for note in notes:
        say(f"Warning: {note}")
    facts = {"source": source, "split": split, "generated": generated, "skipped": log.skipped.total(), "notes": notes}
    return records, facts


def _python_records(corpus: Any, split: str | None, limit: int | None, reading: ReadingLog) -> list[Record]:
    if split is not None:
        raise HeadwiseError("split chooses among a corpus's files. These rows have no splits, so leave it out.")
    rows = corpus.to_dict("records") if hasattr(corpus, "columns") and hasattr(corpus, "to_dict") else corpus
    if isinstance(rows, Mapping):
        raise HeadwiseError(f"corpus is a mapping with the keys {list(rows)[:5]}. Pass one split, or a list of rows.")
    numbered = ((f"Row {n}", row if isinstance(row, Mapping) else {"article": row}) for n, row in enumerate(rows, 1))
    return checked_articles(
        read_records(lambda: numbered, UNSPLIT, reading.options, reading), "The corpus", reading, limit
    )
