"""The links at the top of a page, to the other pages about the same model."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from urllib.parse import quote

Pages = Mapping[str, Path | None]  # by label, each one's report. The page that is being written has None.
_of_study: ContextVar[Pages | None] = ContextVar("pages", default=None)


@contextmanager
def among(pages: Pages) -> Iterator[None]:
    """A page that is written in this block links to these. So a job need not know that it runs in a study."""
    before = _of_study.set(pages)
    try:
        yield
    finally:
        _of_study.reset(before)


def links_from(page: Path, related: Pages) -> dict[str, str | None]:
    """`related` are the pages that the job knows of, which count outside a study."""
    pages = _of_study.get() or related
    return {label: address(target, page) if target else None for label, target in pages.items()}


def address(target: Path, page: Path) -> str:
    """Relative, so that the folders can be moved or shared together."""
    return quote(os.fsencode(Path(os.path.relpath(target.resolve(), page.parent.resolve())).as_posix()))
