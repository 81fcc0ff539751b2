"""Prepare the first articles of each split. The other probes work on those."""

import shutil
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

from headwise.corpus.names import MANIFEST
from headwise.corpus.options import ReadOptions
from headwise.corpus.readers import open_source, read_records
from headwise.corpus.reading import ReadingLog, Rows
from headwise.corpus.records import SPLITS
from headwise.corpus.splits import describe_splits, prepare_splits
from headwise.corpus.store import imported_columns, is_untouched_demo
from headwise.files import write_json, write_json_lines
from headwise.study.forecast.cost import Estimate, cost_of, size_of, timed
from headwise.study.forecast.rehearsal import COUNTS, Rehearsal
from headwise.study.runs import CORPUS
from headwise.study.validation import check_splits

SAMPLE = {"train": 4000, "validation": 200, "test": 100}  # 4,000 news articles fill a vocabulary of 50,000 words
WARM_UP = 20  # articles of each split


def probe(rehearsal: Rehearsal) -> Iterator[tuple[str, Estimate]]:
    start_up, splits = rehearsal.so_far(), rehearsal.study.splits
    reading = ReadingLog(ReadOptions(columns=imported_columns(CORPUS)))
    sources = {split: rows for split, rows in open_source(CORPUS, reading).items() if split in SPLITS}
    counts = {split: sum(1 for _ in rows()) for split, rows in sources.items()}
    few = _sample(sources, dict.fromkeys(SPLITS, WARM_UP), reading, rehearsal.file("few"))
    start_up += cost_of(lambda: check_splits(prepare_splits(few, rehearsal.file("few-splits"))))
    prepared, cost = timed(prepare_splits, _sample(sources, SAMPLE, reading, rehearsal.file("sample")), splits)
    write_json(splits / "splits.json", describe_splits(splits) | {"generated": is_untouched_demo(CORPUS)})
    write_json(rehearsal.file(COUNTS), counts)
    times = sum(counts.values()) / sum(map(len, prepared.values()))
    parts = {"start-up": start_up, "reading the corpus": cost * times}
    yield "prepare", Estimate(parts, disk=size_of(splits) * times)


def _sample(sources: Mapping[str, Rows], sizes: Mapping[str, int], reading: ReadingLog, folder: Path) -> Path:
    folder.mkdir(exist_ok=True)
    if (CORPUS / MANIFEST).is_file():
        shutil.copy(CORPUS / MANIFEST, folder)
    for split, rows in sources.items():
        records = islice(read_records(rows, split, reading.options, reading), sizes[split])
        write_json_lines(folder / f"{split}.jsonl", (record.as_row() for _, record in records))
    return folder
