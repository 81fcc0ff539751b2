"""Pins each hub repository that a study uses to the commit that it had when the study first used it."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from headwise.config.base import Settings, validated
from headwise.errors import HeadwiseError, check_format, explained
from headwise.files import read_json, write_json
from headwise.models.checkpoint_files import pinned

REVISIONS, REVISIONS_FORMAT = Path("revisions.json"), 1


class _Revisions(Settings):
    format: int
    revisions: dict[str, str]


def use_revisions() -> None:
    """From now on, this process reads the hub at the commits in the study's revisions.json."""
    pinned.clear()
    if REVISIONS.is_file():
        stored = validated(_Revisions, read_json(REVISIONS), REVISIONS)
        check_format(stored.format, REVISIONS_FORMAT, REVISIONS)
        pinned.update(stored.revisions)


def pin(used: Mapping[str, str | None]) -> None:
    """Pin the repositories that lack a commit: to the one that `used` gives for them, or else to today's."""
    before = dict(pinned)
    for name, commit in used.items():
        if name not in pinned:
            with suppress(HeadwiseError):  # The stage that needs this repository says why it cannot be had.
                pinned[name] = commit or _newest_commit(name)
    if pinned != before:
        write_json(REVISIONS, {"format": REVISIONS_FORMAT, "revisions": dict(sorted(pinned.items()))})


def _newest_commit(name: str) -> str:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    disable_progress_bars()
    with explained(f"The hub did not deliver {name}"):
        return Path(snapshot_download(name, allow_patterns="config.json")).name
