"""The corpus folder: three JSON Lines files and a manifest that says where they came from."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from headwise.corpus.readers import UNSPLIT, Rows, open_source, read_records
from headwise.corpus.records import SPLITS, Record, article_digest
from headwise.corpus.words import has_words
from headwise.errors import HeadwiseError, check_format
from headwise.files import digest_path, json_line, read_json, staged_folder, write_json

CORPUS_FORMAT = 1
MANIFEST = "corpus.json"
GENERATED_MARK = "# generated = headwise demo"  # the first line of the demo's labelled sentences


def write_manifest(folder: Path, *, generated: bool, **facts: object) -> dict[str, Any]:
    files = {file.name: digest_path(file) for file in sorted(folder.iterdir())}
    manifest = {"format": CORPUS_FORMAT, "generated": generated, **facts, "files": files}
    write_json(folder / MANIFEST, manifest)
    return manifest


def is_untouched_demo(folder: Path) -> bool:
    """Whether the folder holds the generated corpus, byte for byte, and nothing else."""
    if not (folder / MANIFEST).is_file():
        return False
    manifest = read_json(folder / MANIFEST)
    if not isinstance(manifest, dict) or "generated" not in manifest:  # a user's own file of that name
        return False
    check_format(manifest.get("format"), CORPUS_FORMAT, folder / MANIFEST)
    return bool(manifest["generated"]) and manifest["files"] == {
        file.name: digest_path(file) for file in folder.iterdir() if file.name not in (MANIFEST, ".DS_Store")
    }


def check_replaceable(folder: Path, replace: bool) -> None:
    if folder.is_dir() and any(folder.iterdir()) and not replace and not is_untouched_demo(folder):
        raise HeadwiseError(f"{folder} holds files other than the demo corpus. Pass --replace to delete them.")


def import_corpus(source: str | Path, out: Path, *, replace: bool = False, drop_bad: bool = False) -> dict[str, Any]:
    """Write a source as train, validation and test.jsonl, and return the manifest. A failure leaves `out` as it was."""
    check_replaceable(out, replace)
    if Path(source).resolve().is_relative_to(out.resolve()):
        raise HeadwiseError(f"{source} lies inside {out}, which the import replaces. Move it, or name another --out.")
    splits = open_source(source)
    counts: Counter[str] = Counter()
    with staged_folder(out) as folder:
        with ExitStack() as stack:
            files = {
                split: stack.enter_context((folder / f"{split}.jsonl").open("w", encoding="utf-8", newline="\n"))
                for split in SPLITS
            }
            for split, record in _assign(splits, counts, drop_bad):
                files[split].write(json_line(record.as_row()))
                counts[split] += 1
        if not any(counts[split] for split in SPLITS):
            raise HeadwiseError(f"{source} holds no articles in a train, validation or test split.")
        return write_manifest(
            folder,
            generated=False,
            source=str(source) if str(source).startswith("hf:") else Path(source).resolve().name,
            articles={split: counts[split] for split in SPLITS},
            split_by_hash=UNSPLIT in splits,
            other_splits=sorted(set(splits) - {*SPLITS, UNSPLIT}),
            **{name: counts[name] for name in ("without_summary", "leaked", "dropped_empty", "dropped_leaked")},
        )


def _assign(splits: dict[str, Rows], counts: Counter[str], drop_bad: bool) -> Iterator[tuple[str, Record]]:
    """Each record with its split. The test split is read first, so a leaked article is dropped from training."""
    homes: dict[str, str] = {}
    for given in (name for name in (UNSPLIT, *reversed(SPLITS)) if name in splits):
        for place, record in read_records(splits[given], given):
            texts = {"article": record.article, "summary": record.summary}
            if empty := [name for name, text in texts.items() if text is not None and not has_words(text)]:
                if not drop_bad:
                    raise HeadwiseError(f"{place}: the {empty[0]} is empty. Mend the row, or pass --drop-bad.")
                counts["dropped_empty"] += 1
                continue
            key = article_digest(record.article)
            split = _split_by_hash(key) if given == UNSPLIT else given
            if homes.setdefault(key, split) != split:
                counts["dropped_leaked" if drop_bad else "leaked"] += 1
                if drop_bad:
                    continue
            counts["without_summary"] += record.summary is None
            yield split, record


def _split_by_hash(key: str) -> str:
    """90, 5 and 5 percent, by the article's text: order does not matter, and repeats stay together."""
    return {0: "test", 1: "validation"}.get(int(key, 16) % 20, "train")
