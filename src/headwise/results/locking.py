"""One command at a time writes a folder. The lock is the operating system's, so it ends with its process."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from headwise.errors import HeadwiseError

# Eight letters, since every study's .gitignore and .dvcignore have the pattern .*.????????.lock.
_SUFFIX = ".headwise.lock"
_WAIT_SECONDS = 0.2  # another command takes a lock for a moment to see whether it is free
_holders: dict[Path, int] = {}  # the thread that has each of this process's locks


def is_held_here(folder: Path) -> bool:
    return _holders.get(_lock_file(folder)) == threading.get_ident()


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Refuse `folder`, a resolved path, if another command writes it, a folder around it or a folder inside it."""
    from filelock import FileLock, Timeout

    around = [_lock_file(parent) for parent in folder.parents if parent.name]
    _check_free(folder, around)  # before anything is made inside another command's folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    file = _lock_file(folder)
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(file, timeout=_WAIT_SECONDS))
        except Timeout:
            raise _in_use(folder, file) from None
        stack.callback(file.unlink, missing_ok=True)
        _holders[file] = threading.get_ident()
        stack.callback(_holders.pop, file)
        # With its own lock taken first, at least one of two commands that start together sees the other.
        _check_free(folder, [*around, *folder.rglob(f".*{_SUFFIX}")])
        yield


def is_locked(file: Path) -> bool:
    from filelock import FileLock, Timeout

    try:
        with FileLock(file, timeout=0):
            return False
    except Timeout:
        return True


def _lock_file(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}{_SUFFIX}")


def _check_free(folder: Path, files: Iterable[Path]) -> None:
    for file in files:
        if file.exists() and _holders.get(file) != threading.get_ident() and is_locked(file):
            raise _in_use(folder, file)


def _in_use(folder: Path, file: Path) -> HeadwiseError:
    other = file.with_name(file.name[1:].removesuffix(_SUFFIX))
    relation = "" if other == folder else f", which {'holds' if other in folder.parents else 'lies inside'} {folder}"
    return HeadwiseError(
        f"Another Headwise command is writing {other}{relation}. Wait until it ends, or name another folder."
    )
