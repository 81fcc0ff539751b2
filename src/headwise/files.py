"""Digests, JSON, and folders that appear whole or not at all."""

import glob
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from headwise.errors import HeadwiseError, check_format
from headwise.lines import MAX_DEPTH, read_lines, too_deep


def digest(*parts: object) -> str:
    """SHA-256 of values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def digest_path(path: Path) -> str:
    """SHA-256 of a file, or of the names and contents of a folder's files. Hidden files do not count."""
    if path.is_dir():
        return digest({item.name: digest_path(item) for item in path.iterdir() if not item.name.startswith(".")})
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_json_lines(path: Path, lines: Iterable[tuple[int, str]] | None = None) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object of a JSON Lines file, after the place to name in a message about it."""
    for number, line in read_lines(path) if lines is None else lines:
        if not line.strip():
            continue
        place = f"{path}, line {number}"
        try:
            row = json.loads(line)
        except RecursionError:
            raise too_deep(place) from None
        except ValueError as error:
            raise HeadwiseError(f"{place}: not JSON ({error}). JSON Lines holds one object a line.") from None
        if not isinstance(row, dict):
            raise HeadwiseError(f"{place}: expected a JSON object, found a {type(row).__name__}.")
        check_depth(row, place)
        yield place, row


def check_depth(row: dict[str, Any], place: str) -> None:
    level: list[Any] = [row]
    for _ in range(MAX_DEPTH):
        items = (item for value in level for item in (value.values() if isinstance(value, dict) else value))
        if not (level := [item for item in items if isinstance(item, dict | list)]):
            return
    raise too_deep(place)


def json_line(row: Mapping[str, Any]) -> str:
    return json.dumps(row, ensure_ascii=False, allow_nan=False) + "\n"


def write_json_lines(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(map(json_line, rows))


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise HeadwiseError(f"{path} cannot be read: {error}") from None


def read_versioned(path: Path, supported: int) -> dict[str, Any]:
    """A stored JSON object, unless its `format` is one that this release cannot read."""
    facts: dict[str, Any] = read_json(path)
    check_format(facts.get("format") if isinstance(facts, dict) else None, supported, path)
    return facts


def write_json(path: Path, value: object) -> None:
    text = json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False)
    path.write_text(text + "\n", encoding="utf-8", newline="\n")


def check_target(folder: Path) -> None:
    """Refuse a place that `staged_folder` could not fill. Long work calls this before it starts."""
    folder = folder.resolve()
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir():
        raise HeadwiseError(f"{nearest} is a file, where a folder is needed.")
    if Path.cwd().is_relative_to(folder):
        raise HeadwiseError(f"{folder} would be replaced, and it holds the working directory. Name a subfolder.")
    if not os.access(parent := folder.parent if nearest == folder else nearest, os.W_OK):
        raise HeadwiseError(f"{parent} cannot be written to. Name another place.")


@contextmanager
def staged_folder(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder that takes the place of `folder` only if the block succeeds."""
    from filelock import FileLock, Timeout

    check_target(folder)
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    for lock in folder.parent.glob(f".{glob.escape(folder.name)}.{'[0-9a-f]' * 8}.lock"):
        with suppress(Timeout), FileLock(lock, timeout=0):  # nobody holds it, so its writer was killed
            _tidy(folder, lock)
    lock = folder.with_name(f".{folder.name}.{uuid.uuid4().hex[:8]}.lock")
    with FileLock(lock):
        try:
            (scratch := lock.with_suffix(".partial")).mkdir()
            yield scratch
            if folder.exists():
                folder.rename(lock.with_suffix(".old"))
            scratch.rename(folder)
        finally:
            _tidy(folder, lock)


def _tidy(folder: Path, lock: Path) -> None:
    scratch, old = lock.with_suffix(".partial"), lock.with_suffix(".old")
    if old.exists() and scratch.exists():  # it stopped between the two renames, so the old folder is still wanted
        old.rename(folder.with_name(old.name[1:]) if folder.exists() else folder)
    for leftover in (old, scratch):
        shutil.rmtree(leftover, ignore_errors=True)
    lock.unlink(missing_ok=True)
