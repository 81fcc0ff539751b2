"""The error that users see as a message, not as a traceback."""

import re
from collections.abc import Iterator
from contextlib import contextmanager


class HeadwiseError(Exception):
    """Bad input or settings. The message names the cause and what to do next."""


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End a command or a stage with the message of an error that the user can mend."""
    try:
        yield
    except (HeadwiseError, OSError) as error:
        raise SystemExit(f"error: {error}") from None
    except (MemoryError, RuntimeError) as error:
        # On a CPU, torch has no class for this error.
        if isinstance(error, RuntimeError) and not re.search("can't allocate memory|out of memory", str(error)):
            raise
        raise SystemExit(
            "error: out of memory. Lower --max-words, --batch-size or --beams, or batch_tokens in training."
        ) from None


def check_format(found: object, supported: int, where: object) -> None:
    """Refuse a stored file whose format version this release cannot read."""
    if not isinstance(found, int) or isinstance(found, bool) or found < 1:
        raise HeadwiseError(f"{where} has no valid format version (found {found!r}).")
    if found > supported:
        raise HeadwiseError(f"{where} has format {found}, but this Headwise reads up to {supported}. Upgrade Headwise.")
