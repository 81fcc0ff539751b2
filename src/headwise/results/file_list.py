"""The hidden list of the files that Headwise wrote into a folder, with their digests."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from headwise.errors import HeadwiseError, check_format
from headwise.files import digest_file

LIST_FILE, LIST_FORMAT = ".headwise-files.json", 1
_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini", ".directory")


@dataclass(frozen=True)
class FileList:
    holds: str | None  # "audits", say
    files: Mapping[str, str | None]  # SHA-256 by path within the folder; None where only the name is known

    def is_as_written(self, folder: Path, name: str) -> bool:
        """A link counts if it leads to the same bytes, since DVC can link its outputs to its cache."""
        if name not in self.files or not (file := folder / name).is_file():
            return False
        return not file.is_symlink() if self.files[name] is None else digest_file(file) == self.files[name]


def names_in(folder: Path) -> Iterator[str]:
    """Every file, link and empty folder at any depth, but the folder's own list. Links are not followed."""

    def leaves(parent: Path) -> Iterator[Path]:
        for item in sorted(parent.iterdir()):
            yield from leaves(item) if is_real_folder(item) and any(item.iterdir()) else [item]

    names = (leaf.relative_to(folder).as_posix() for leaf in leaves(folder))
    return (name for name in names if name != LIST_FILE)


def is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def is_litter(path: Path) -> bool:
    """An empty folder, or what a file manager leaves wherever it looks."""
    if is_real_folder(path):
        return not any(path.iterdir())
    return path.name in _LITTER or path.name.startswith("._")


def write_list(folder: Path, holds: str | None) -> None:
    """The same files give the same bytes, since DVC hashes the list with the rest of a stage's output."""
    files = {name: digest_file(folder / name) for name in names_in(folder) if (folder / name).is_file()}
    text = json.dumps({"format": LIST_FORMAT, "holds": holds, "files": files}, indent=2)
    (folder / LIST_FILE).write_bytes(f"{text}\n".encode())


def read_list(folder: Path) -> FileList | None:
    if not (file := folder / LIST_FILE).is_file():
        return None
    try:
        stored = json.loads(file.read_bytes())
        check_format(stored["format"], LIST_FORMAT, file)
        return FileList(stored["holds"], dict(stored["files"]))
    except (ValueError, KeyError, TypeError):
        raise HeadwiseError(f"{file}, the list of the folder's files, is damaged. Delete it.") from None


def has_changed(file: Path) -> bool:
    """Whether a list says that Headwise wrote other bytes. That of an audit also covers its subfolders."""
    file = file.parent.resolve() / file.name
    for folder in file.parents[:2]:
        if listed := read_list(folder):
            name = file.relative_to(folder).as_posix()
            return name in listed.files and file.exists() and not listed.is_as_written(folder, name)
    return False
