"""Keys that have occurred, kept on disk so that memory does not grow with the corpus."""

import sqlite3
import weakref


class Seen:
    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)  # a temporary file, behind a cache of 2 MB
        self._database.execute("CREATE TABLE seen (key TEXT PRIMARY KEY, value BLOB) WITHOUT ROWID")
        weakref.finalize(self, self._database.close)

    def add(self, key: str, value: str = "") -> str | None:
        """Remember a new key. For a known one, return the value that it first came with."""
        stored = value.encode(errors="surrogatepass")  # a path need not be valid text
        try:
            if self._database.execute("INSERT OR IGNORE INTO seen VALUES (?, ?)", (key, stored)).rowcount:
                return None
            (first,) = self._database.execute("SELECT value FROM seen WHERE key = ?", (key,)).fetchone()
        except sqlite3.OperationalError as error:
            raise OSError(f"The folder for temporary files (TMPDIR) cannot be written to: {error}") from None
        return first.decode(errors="surrogatepass")
