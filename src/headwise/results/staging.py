"""A command claims its folder for its whole run, and at the end puts the new one in its place."""

import errno
import glob
import itertools
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from headwise.console import say
from headwise.results.file_list import write_list
from headwise.results.locking import is_held_here, is_locked, locked
from headwise.results.ownership import Stamps, carry_over, check_outside, check_replaceable, check_target, listing
from headwise.results.unlisted import CORPORA, SPLITS, recognise

# These get no list. DVC knows them by their bytes, and other bytes would make every study train again.
_UNLISTED = (CORPORA, SPLITS)


@contextmanager
def claimed(folder: Path, holds: str | None = None, inputs: Iterable[object] = ()) -> Iterator[None]:
    """Keep other commands out of `folder`. Long work enters this before it starts.

    holds: what will be written, such as "audits". If given, a folder with anything else in it is refused.
    inputs: what the command reads, none of which may lie in the folder.
    Under torchrun the first process claims for all.
    """
    follower = "WORLD_SIZE" in os.environ and os.environ.get("RANK", "0") != "0"
    with nullcontext() if follower else _held(folder, holds, inputs):
        yield


@contextmanager
def staged_folder(folder: Path, holds: str | None = None, *, discard: Stamps | None = None) -> Iterator[Path]:
    """Yield a scratch folder that takes the place of `folder` only if the block succeeds.

    It claims the folder, unless the caller has. The user's files are carried over, but for those to `discard`.
    """
    from filelock import FileLock

    with _held(folder, holds):
        folder = folder.resolve()
        lock = folder.with_name(f".{folder.name}.{uuid.uuid4().hex[:8]}.lock")
        with FileLock(lock):
            try:
                (scratch := lock.with_suffix(".partial")).mkdir()
                yield scratch
                if (kind := holds or recognise(scratch).holds) not in _UNLISTED:
                    write_list(scratch, kind)
                _swap(scratch, folder)
            finally:
                _tidy(folder, lock, discard)


@contextmanager
def _held(folder: Path, holds: str | None, inputs: Iterable[object] = ()) -> Iterator[None]:
    place = folder.resolve()
    if place.name and is_held_here(place):  # what has appeared since the first claim must not waste the run
        yield
        return
    check_target(place)
    check_outside(place, inputs)
    with locked(place):
        for lock in place.parent.glob(f".{glob.escape(place.name)}.{'[0-9a-f]' * 8}.lock"):
            if not is_locked(lock):  # so its writer was killed
                _tidy(place, lock)
        if holds:
            check_replaceable(folder, holds)
        yield


def _swap(scratch: Path, folder: Path) -> None:
    """Tries again if something makes the folder anew between the two renames."""
    for attempt in itertools.count():
        if folder.exists():
            folder.rename(scratch.with_suffix(f".{attempt}.old" if attempt else ".old"))
        try:
            scratch.rename(folder)
            return
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise


def _tidy(folder: Path, lock: Path, discard: Stamps | None = None) -> None:
    """Finish or undo a replacement, wherever it stopped. The lock's file goes last: it marks that one is pending."""
    scratch, first = lock.with_suffix(".partial"), lock.with_suffix(".old")
    olds = [*[first] * first.exists(), *lock.parent.glob(f"{glob.escape(lock.stem)}.*.old")]
    swapped = not scratch.exists()
    for old in olds:
        if swapped:
            _retire(old, folder, lock.with_suffix(".spent.partial"), discard)
        elif folder.exists():
            say(f"A stopped command had moved {folder} aside. That folder is now {old.name[1:]}, beside it.")
            old.rename(folder.with_name(old.name[1:]))
        else:
            old.rename(folder)
    for leftover in (scratch, lock.with_suffix(".spent.partial")):
        shutil.rmtree(leftover, ignore_errors=True)
    lock.unlink(missing_ok=True)


def _retire(old: Path, folder: Path, spent: Path, discard: Stamps | None) -> None:
    kept, unlisted = carry_over(old, folder, discard or {})
    if kept:
        say(f"Kept in {folder}, since Headwise did not write them or they were changed: {listing(kept, 20)}.")
    if unlisted:
        names = (folder.with_name(f".{folder.name}.earlier-{number}.old") for number in itertools.count(1))
        old.rename(backup := next(name for name in names if not name.exists()))
        say(
            f"{folder} had no list of its files, as up to release 0.3.0, so edits to them could not be seen. "
            f"The earlier files are in {backup}: delete it if you edited none."
        )
    else:
        shutil.rmtree(spent, ignore_errors=True)
        old.rename(spent)  # half deleted, it could no longer tell its own files from the user's
        shutil.rmtree(spent, ignore_errors=True)
