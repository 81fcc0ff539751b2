"""One zip file that Python runs: the source, the missing wheels, tagged test articles, and training articles."""

import io
import json
import random
import tarfile
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gpu_kit import token_ids, wheels
from gpu_kit.plan import PLAN_FILE, TRAINING_FOLDER, Plan, Recipe, packed_rows
from headwise.config.params import Params
from headwise.console import progress
from headwise.corpus.records import Record
from headwise.corpus.selection import load_corpus
from headwise.errors import HeadwiseError
from headwise.models.word.vocabulary import VOCABULARY_FILE, Vocabulary
from headwise.tagging.taggers import Taggers
from headwise.training.census import take_census

ROOT = Path(__file__).resolve().parents[2]
SOURCE = ("src", "benchmarks", "tests", "profiles", "pyproject.toml")
ARTICLES_PER_PART = 1000
ENTRY_BYTES = 200  # at most, for a file's two headers in a zip


def pack(
    corpus: str, out: Path, params: Params, recipe: Recipe, taggers: Taggers, *, host: Path, python: str, limit: int
) -> str:
    """Write at most `limit` bytes, and say what they hold. Tagging is the slow part, so it comes last."""
    model = next(iter(params.models.values()), None)
    if model is None or model.architecture is None or len(params.models) > 1 or not params.seeds:
        raise HeadwiseError("The profile must have seeds, and one model, which is trained from scratch.")
    if model.architecture.coattention or model.architecture.recurrent or model.architecture.pruning:
        raise HeadwiseError("The kit trains transformers without coattention or pruning.")
    if out.exists() and not (zipfile.is_zipfile(out) and zipfile.Path(out, PLAN_FILE).exists()):
        raise HeadwiseError(f"{out} exists, and is no kit. Name another file.")
    max_words, packages = params.corpus.max_words, wheels.missing_from(wheels.host_packages(host))
    files = {"__main__.py": Path(__file__).with_name("launcher.py").read_bytes()}
    files["source.tar.xz"] = _archive({name: ROOT / name for name in SOURCE})
    with tempfile.TemporaryDirectory() as folder:
        wheels.unpack_wheels(packages, python, Path(folder, "site"))
        files["wheels.tar.xz"] = _archive({"site": Path(folder, "site")})
    _room(files, limit)

    test, facts = _with_summaries(corpus, "test", params.corpus.test_articles)
    validation, _ = _with_summaries(corpus, "validation", max(recipe.validation_articles, recipe.search_articles))
    held_out = {record.article for record in (*test, *validation)}
    records, _ = _with_summaries(corpus, "train", None)
    train = [_row(record) for record in records if record.article not in held_out]
    random.Random(0).shuffle(train)  # so that those that fit are a fair sample
    census = take_census(train, max_words, recipe.max_summary_words, "training")
    vocabulary = Vocabulary.most_frequent(census.counts, model.architecture.vocabulary)
    token_ids.check_fits_16_bits(vocabulary, max_words)
    plan = Plan(
        python=python,
        seeds=params.seeds,
        max_words=max_words,
        architecture=model.architecture,
        decoding=model.decoding,
        analysis=params.analysis,
        recipe=recipe,
        taggers=taggers.describe(),
        generated=facts["generated"],
    )
    files[PLAN_FILE] = plan.model_dump_json(indent=2).encode()
    files[VOCABULARY_FILE] = json.dumps(vocabulary.words).encode()
    files["validation.json.bz2"] = packed_rows(
        _row(each) | {"article": each.text(max_words).text} for each in validation
    )
    tags = taggers.tag([record.text(max_words) for record in test], "test articles")
    files["test.json.bz2"] = packed_rows(_row(record) | vars(found) for record, found in zip(test, tags, strict=True))

    parts, fitted = _parts_that_fit(train, vocabulary, plan, _room(files, limit))
    if fitted < recipe.batch_articles:
        raise HeadwiseError(
            f"{fitted} of the {len(train):,} training articles fit, and a batch has {recipe.batch_articles}. "
            "Raise --megabytes, or lower batch_articles in the recipe."
        )
    _write(out, files | parts)
    sizes = {
        "source": len(files["source.tar.xz"]),
        f"{len(packages)} wheels for Python {python}": len(files["wheels.tar.xz"]),
        f"{len(test):,} test articles, with tags": len(files["test.json.bz2"]),
        f"{len(validation):,} validation articles": len(files["validation.json.bz2"]),
        f"{len(vocabulary):,} tokens of the vocabulary": len(files[VOCABULARY_FILE]),
        f"{fitted:,} of {len(records):,} training articles": sum(map(len, parts.values())),
        str(out): out.stat().st_size,
    }
    lines = [f"{size / 1e6:5.1f} MB  {what}" for what, size in sizes.items()]
    if repeated := len(records) - len(train):
        lines.append(f"{repeated:,} training articles are left out, since they are test or validation articles too.")
    cut = f"{census.articles_cut:,} training articles are cut at {max_words} words"
    return "\n".join([*lines, f"{cut}, and {census.summaries_cut:,} summaries at {recipe.max_summary_words}."])


def _with_summaries(corpus: str, split: str, limit: int | None) -> tuple[list[Record], dict[str, Any]]:
    records, facts = load_corpus(corpus, split, limit)
    if records[0].summary is None:
        raise HeadwiseError(f"The {split} articles of {corpus} have no summaries.")
    return records, facts


def _row(record: Record) -> dict[str, Any]:
    return {"id": record.id, "article": record.article, "summary": record.summary}


def _parts_that_fit(
    rows: Sequence[Mapping[str, Any]], vocabulary: Vocabulary, plan: Plan, room: int
) -> tuple[dict[str, bytes], int]:
    """The parts by name, and how many articles they hold."""
    parts, fitted, size = dict[str, bytes](), 0, ARTICLES_PER_PART
    with progress("packing the training articles", len(rows)) as advance:
        while size and (chosen := rows[fitted : fitted + size]):
            part = token_ids.encode(chosen, vocabulary, plan.max_words, plan.recipe.max_summary_words)
            if len(part) + ENTRY_BYTES > room:
                size = len(chosen) // 2
                continue
            parts[f"{TRAINING_FOLDER}/{len(parts):05}.bz2"] = part
            fitted, room = fitted + len(chosen), room - len(part) - ENTRY_BYTES
            advance(len(chosen))
    return parts, fitted


def _room(files: Mapping[str, bytes], limit: int) -> int:
    if (used := sum(len(content) + ENTRY_BYTES for content in files.values())) > limit:
        raise HeadwiseError(f"The kit passes {used / 1e6:.1f} MB before any training article. Raise --megabytes.")
    return limit - used


def _archive(paths: Mapping[str, Path]) -> bytes:
    def wanted(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        return None if entry.name in ("tests/fixtures", "site/bin") or "__pycache__" in entry.name else entry

    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:xz", preset=2, dereference=True) as archive:
        for name, path in paths.items():
            archive.add(path, name, filter=wanted)
    return packed.getvalue()


def _write(out: Path, files: Mapping[str, bytes]) -> None:
    out.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(partial := out.with_name(f".{out.name}.partial"), "w") as kit:
        for name, content in files.items():
            kit.writestr(name, content)
    partial.replace(out)
