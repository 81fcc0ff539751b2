"""Labels remembered on disk, so that a text is tagged once however many models are audited on it."""

import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from headwise.errors import HeadwiseError
from headwise.files import digest, digest_path

CACHE_FORMAT = 1  # part of the file's name
_MODULES = {"textblob": ["lexicon"], "transformers": ["huggingface"], "flair": ["flair_tagger", "flair_embeddings"]}


def code_digest(library: str) -> str:
    """Part of every key, so that a mended tagger never gets its old labels back."""
    return digest(
        [digest_path(Path(__file__).with_name(f"{name}.py")) for name in ("base", "tagset", *_MODULES[library])]
    )


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    folder = Path(os.environ.get("HEADWISE_CACHE") or user_cache_path("headwise"))
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"tags-{CACHE_FORMAT}.sqlite"
    try:
        with FileLock(f"{path}.lock"), closing(sqlite3.connect(path)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS tags (key TEXT PRIMARY KEY, labels TEXT)")
            yield database
    except sqlite3.DatabaseError as error:
        raise HeadwiseError(
            f"The tag cache {path} cannot be used: {error}. If the disk is full, make room. If the file is damaged, "
            "delete it, and texts are tagged again."
        ) from None


def recall(keys: Sequence[str]) -> dict[str, list[str]]:
    with _database() as database:
        rows = (database.execute("SELECT key, labels FROM tags WHERE key = ?", (key,)).fetchone() for key in keys)
        return {row[0]: row[1].split() for row in rows if row}


def remember(labels: Mapping[str, Sequence[str]]) -> None:
    with _database() as database:
        rows = ((key, " ".join(found)) for key, found in labels.items())
        database.executemany("INSERT OR REPLACE INTO tags VALUES (?, ?)", rows)
