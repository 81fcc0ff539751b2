"""Pack a study for a GPU host that has no network. See docs/performance.md.

    python benchmarks/pack_gpu_kit.py STUDY

The kit is one zip file that Python runs. It holds the corpus's text, so keep it out of git.
"""

import argparse
import bz2
import hashlib
import io
import json
import random
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import chdir
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from headwise.config.limits import MAX_COUNT
from headwise.corpus.records import Record
from headwise.corpus.splits import load_records
from headwise.errors import HeadwiseError, exit_on_error
from headwise.files import json_line
from headwise.study.articles import TAGS_CARD
from headwise.study.measuring import tagged_articles
from headwise.study.requirements import installed_with
from headwise.study.runs import Study
from headwise.text.words import UNSPACED

ROOT = Path(__file__).resolve().parents[1]
KIT = ROOT / "benchmarks/gpu_kit"
SOURCE = ("src", "benchmarks", "tests", "profiles", "pyproject.toml")
STUDY = ("dvc.yaml", "params.yaml", "revisions.json", "pipeline", "sweeps", "mlruns/README.md", ".dvcignore")
# These are large, and a study imports them only for git, a remote, a tagger, or a text for which `needs_icu` holds.
UNUSED = set("asyncssh docker flair graphene icu4py pygit2 wcwidth".split())
UNUSED_FILES = "tests/fixtures site/bin site/mlflow/server/js __pycache__ *.pyi *.otf *.gif *_cy.*.so".split()
ARTICLES_PER_PART = 1000
ENTRY_BYTES = 200  # The most that a file's two headers take in a zip.


def host_packages(file: Path) -> set[str]:
    """The names in a list such as `pip freeze` writes."""
    lines = (line.strip() for line in file.read_text(encoding="utf-8-sig").splitlines())
    try:
        names = {str(canonicalize_name(Requirement(line).name)) for line in lines if line and line[0] not in "#-"}
    except ValueError as error:
        raise HeadwiseError(f"{file} is not a list as `pip freeze` writes it: {error}") from None
    if "torch" not in names:
        raise HeadwiseError(f"{file} does not list torch, which is too large to carry.")
    return names


def carried(host: Collection[str]) -> dict[str, str]:
    packages = installed_with(["headwise", "hypothesis", "pytest"], {*host, *UNUSED})
    return {name: version for name, version in packages.items() if name != "headwise"}


def packed_code(packages: dict[str, str], python: str) -> bytes:
    """The source and the packages' wheels as one archive. The wheels are unpacked, so the host needs no installer."""
    with tempfile.TemporaryDirectory() as site:
        install = [sys.executable, *"-m uv pip install --quiet --no-config --no-deps --target".split(), site]
        target = ["--python", sys.executable, "--python-version", python, "--python-platform", "x86_64-manylinux_2_28"]
        if packages and subprocess.run([*install, *target, *map("==".join, packages.items())]).returncode:
            raise HeadwiseError(f"The wheels for Python {python} could not be fetched: see uv's message above.")
        return _archive({name: ROOT / name for name in SOURCE} | {"site": Path(site)})


def _archive(paths: Mapping[str, Path]) -> bytes:
    def wanted(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        return None if any(map(Path(entry.name).match, UNUSED_FILES)) else entry

    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:xz", dereference=True) as archive:
        for name, path in paths.items():
            archive.add(path, name, filter=wanted)
    return packed.getvalue()


def known_tags(study: Study) -> dict[str, object]:
    """Give what stands in for the taggers: the labels of each tagged article, and each word's commonest labels."""
    corpus, by_text = study.params.corpus, {}
    counts = {task: defaultdict[str, Counter[str]](Counter) for task in ("pos", "ner")}
    for split, count in (("test", corpus.test_articles), ("validation", corpus.validation_articles)):
        articles = tagged_articles(study, split, count)
        assert articles.tags is not None
        for record in articles.records:
            words, tags = record.text(corpus.max_words).words, vars(articles.tags[record.id])
            by_text[hashlib.sha256(" ".join(words).encode()).hexdigest()] = tags
            for task, by_word in counts.items():
                for word, label in zip(words, tags[task], strict=True):
                    by_word[word][label] += 1
    by_word_and_task = {
        task: {word: labels.most_common(1)[0][0] for word, labels in by_word.items()}
        for task, by_word in counts.items()
    }
    taggers = json.loads((study.tags / TAGS_CARD).read_text())["taggers"]
    return {"taggers": taggers, "texts": by_text, "words": by_word_and_task}


def needs_icu(record: Record) -> bool:
    """ICU finds the words of Chinese and the like, and is too large to travel. A few articles in English quote some."""
    return bool(UNSPACED.search(f"{record.article} {record.summary}"))


def pack(folder: Path, out: Path, code: bytes, python: str, limit: int) -> str:
    """Write a kit of at most `limit` bytes, with as many training articles as fit, and say what it holds."""
    if out.exists() and not (zipfile.is_zipfile(out) and zipfile.Path(out, "python.txt").exists()):
        raise HeadwiseError(f"{out} exists, and is no kit. Name another file.")
    with chdir(folder):
        study = Study()
        if not (study.tags / TAGS_CARD).is_file():
            raise HeadwiseError(f"The taggers do not travel, so run `dvc repro tag` in {folder} first.")
        test, validation, train = (load_records(study.splits, s, MAX_COUNT) for s in ("test", "validation", "train"))
        tags = known_tags(study)
    train = [record for record in train if not needs_icu(record)]
    if unspaced := [record.id for record in (*test, *validation) if needs_icu(record)]:
        raise HeadwiseError(f"The kit cannot split a script without spaces, which the article {unspaced[0]} has.")

    def compressed(records: Sequence[Record], max_words: int | None = study.params.corpus.max_words) -> bytes:
        rows = ({"id": each.id, "article": each.text(max_words).text, "summary": each.summary} for each in records)
        return bz2.compress("".join(map(json_line, rows)).encode())

    files = {
        "__main__.py": (KIT / "run.py").read_bytes(),
        "python.txt": python.encode(),
        "code.tar.xz": code,
        "study.tar.xz": _archive({f"study/{name}": folder / name for name in STUDY if (folder / name).exists()}),
        "tags.json.bz2": bz2.compress(json.dumps(tags).encode()),
        "test/0.bz2": compressed(test, None),
        "validation/0.bz2": compressed(validation),
    }
    random.Random(0).shuffle(train)  # Those that fit are then a fair sample.
    room, fitted, size = limit - sum(len(content) + ENTRY_BYTES for content in files.values()), 0, ARTICLES_PER_PART
    while chosen := train[fitted : fitted + size]:
        if len(part := compressed(chosen)) + ENTRY_BYTES > room:
            size = len(chosen) // 2
        else:
            files[f"train/{fitted:09}.bz2"] = part
            fitted, room = fitted + len(chosen), room - len(part) - ENTRY_BYTES
    if not fitted:
        raise HeadwiseError(f"No training article fits in {limit / 1e6:g} MB beside the rest. Raise --megabytes.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(partial := out.with_name(f".{out.name}.partial"), "w") as kit:
        for name, content in files.items():
            kit.writestr(name, content)
    partial.replace(out)
    return (
        f"{out} has {out.stat().st_size / 1e6:.1f} MB: {len(code) / 1e6:.1f} MB of code, {len(test):,} test and "
        f"{len(validation):,} validation articles, and {fitted:,} of {len(train):,} training articles."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", type=Path, help="a study's folder, after `dvc repro tag`")
    parser.add_argument("--out", type=Path, default=ROOT / "dist/gpu-kit.zip")
    parser.add_argument("--megabytes", type=float, default=57, help="the most that the kit may take (default: 57)")
    parser.add_argument("--host", type=Path, default=KIT / "host.txt", help="`pip freeze` of the GPU host")
    parser.add_argument("--python", default="3.12", help="the GPU host's version (default: 3.12)")
    options = parser.parse_args()
    with exit_on_error():
        code = packed_code(carried(host_packages(options.host)), options.python)
        print(pack(options.study, options.out, code, options.python, int(options.megabytes * 1e6)))


if __name__ == "__main__":
    main()
