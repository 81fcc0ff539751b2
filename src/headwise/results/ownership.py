"""Which files of a folder are the user's. They stop a command before it starts, and outlive one that has started."""

import itertools
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from headwise.errors import HeadwiseError
from headwise.results.file_list import FileList, is_litter, is_real_folder, names_in, read_list
from headwise.results.unlisted import SPLITS, recognise

Stamps = Mapping[str, tuple[int, int]]  # size and time of last change, by path within a folder


def check_target(folder: Path) -> None:
    """Refuse a place that `staged_folder` could not fill."""
    folder = folder.resolve()
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir():
        raise HeadwiseError(f"{nearest} is a file, where a folder is needed.")
    if Path.cwd().is_relative_to(folder):
        raise HeadwiseError(f"{folder} would be replaced, and it holds the working directory. Name a subfolder.")
    if not os.access(parent := folder.parent if nearest == folder else nearest, os.W_OK):
        raise HeadwiseError(f"{parent} cannot be written to. Name another place.")


def check_outside(folder: Path, inputs: Iterable[object]) -> None:
    """Inputs that are no paths, such as a hub name or a list of articles, are passed over."""
    for path in inputs:
        if isinstance(path, str | Path) and Path(path).resolve().is_relative_to(folder) and Path(path).exists():
            raise HeadwiseError(f"{path} is read by this command, which would replace {folder}. Name another folder.")


def check_replaceable(folder: Path, holds: str) -> None:
    """A result replaces an earlier one of its kind, as Headwise wrote it, and nothing else."""
    check_target(folder)
    if not folder.is_dir():
        return
    parent, prefix = folder.resolve().parent, f"{folder.resolve().name}/"
    if (around := read_list(parent)) and any(name.startswith(prefix) for name in around.files):
        raise HeadwiseError(f"{folder} is part of the results in {parent}. Name another folder.")
    written = written_files(folder)
    if other_kind := written.holds not in (holds, None):
        written = FileList(None, {})
    if not (names := [name for name in users_files(folder, written) if not is_litter(folder / name)]):
        return
    fault = "has changed since Headwise wrote it" if names[0] in written.files else f"is no part of earlier {holds}"
    others = f" Also in the way: {listing(names[1:])}." if names[1:] and not other_kind else ""
    advice = "Name a new folder." if other_kind else "Move what you want to keep elsewhere, or name a new folder."
    raise HeadwiseError(f"{folder} holds {names[0]}, which {fault}.{others} {advice}")


def written_files(folder: Path) -> FileList:
    return read_list(folder) or recognise(folder)


def users_files(folder: Path, written: FileList) -> list[str]:
    return [name for name in names_in(folder) if not written.is_as_written(folder, name)]


def stamps_of(folder: Path) -> Stamps:
    """Enough to tell later which files have been saved since, without reading a large corpus."""
    return {name: _stamp(folder / name) for name in names_in(folder)} if folder.is_dir() else {}


def carry_over(old: Path, new: Path, discard: Stamps) -> tuple[list[str], bool]:
    """Move the user's files from `old` into `new`, but for those that are still as `discard` describes them.

    Return what to tell of them, and whether `old` still has files that the user may have edited unseen.
    """
    written = FileList(None, {})
    with suppress(HeadwiseError):  # without a readable list, every file is kept
        written = written_files(old)
    kept = []
    for name in list(names_in(old)):
        if discard.get(name) == _stamp(old / name) or written.is_as_written(old, name):
            continue
        source, litter = old / name, is_litter(old / name)
        if litter and os.path.lexists(new / name):
            continue
        target = _free_place(new, name)
        target.parent.mkdir(parents=True, exist_ok=True)
        source.rename(target)
        if not litter:
            kept.append(name if target == new / name else f"{name} (now {target.relative_to(new).as_posix()})")
    unseen = (name for name, digest in written.files.items() if digest is None and name not in discard)
    return kept, written.holds != SPLITS and any((old / name).exists() for name in unseen)


def listing(names: list[str], most: int = 5) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def _stamp(file: Path) -> tuple[int, int]:
    status = file.lstat()
    return status.st_size, status.st_mtime_ns


def _free_place(folder: Path, name: str) -> Path:
    """heads.csv, or else heads.kept-1.csv. A folder on the way is renamed likewise, if a file has its name."""
    parts = Path(name).parts
    for depth, part in enumerate(parts, 1):
        wanted = folder / part
        places = itertools.chain([wanted], _numbered(wanted))
        folder = next(at for at in places if not os.path.lexists(at) or (depth < len(parts) and is_real_folder(at)))
    return folder


def _numbered(path: Path) -> Iterable[Path]:
    return (path.with_name(f"{path.stem}.kept-{number}{path.suffix}") for number in itertools.count(1))
