"""One reading of a corpus: its options, and what there is to tell the user afterwards."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from headwise.corpus.options import AS_FOUND, ReadOptions
from headwise.errors import HeadwiseError
from headwise.lines import read_lines, read_pieces
from headwise.released import former_names

Row = tuple[str, Mapping[str, Any]]  # the place to name in a message, and the columns
Rows = Callable[[], Iterable[Row]]  # nothing is read until it is called
_AHEAD_ROWS, _AHEAD_CHARACTERS = 50, 4_000_000
_NAMED = 3  # files in a note


class ReadingLog:
    def __init__(self, options: ReadOptions = AS_FOUND) -> None:
        self.options = options
        self.skipped: Counter[str] = Counter()
        self.folders: list[Path] = []  # those that were looked into
        self.imported = False  # whether Headwise wrote these rows, so that they are taken as they stand
        self._first: dict[str, str] = {}
        self._notes: dict[str, str] = {}

    def lines(self, path: Path) -> Iterator[tuple[int, str]]:
        return read_lines(path, self.options.encoding, self._note_encoding)

    def pieces(self, path: Path) -> Iterator[tuple[int, str]]:
        return read_pieces(path, self.options.encoding, self._note_encoding)

    def _note_encoding(self, sentence: str) -> None:
        self.note(sentence, "encoding")

    def note(self, sentence: str, topic: str | None = None) -> None:
        """Of the sentences on one topic, only the first is kept."""
        self._notes.setdefault(topic or sentence, sentence)

    def withdraw(self, topic: str) -> None:
        self._notes.pop(topic, None)

    def note_unread(self, names: Sequence[str]) -> None:
        if names:
            more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
            self.note(f"Not read: {', '.join(names[:_NAMED])}{more}.")

    def skip(self, what: str, place: str | Path, count: int = 1) -> None:
        if count:
            self.skipped[what] += count
            self._first.setdefault(what, Path(place).name)  # a report is shared, so it holds no folders

    def look_ahead(self, rows: Iterable[Row]) -> tuple[list[Row], Iterator[Row]]:
        """The first rows, and all the rows. A skipped or bad row counts only for a reader who gets that far."""
        source, counted, size = iter(rows), self.skipped, 0
        head: list[Row] = []
        skips: list[Counter[str]] = []
        failure = None
        try:
            while len(head) < _AHEAD_ROWS and size < _AHEAD_CHARACTERS:
                self.skipped = Counter()
                skips.append(self.skipped)
                if (row := next(source, None)) is None:
                    break
                head.append(row)
                size += len(str(row[1]))
        except HeadwiseError as error:
            failure = error
        finally:
            self.skipped = counted

        def again() -> Iterator[Row]:
            for index, skipped in enumerate(skips):
                self.skipped.update(skipped)
                yield from head[index : index + 1]
            if failure:
                raise failure
            yield from source

        return head, again()

    @property
    def notes(self) -> list[str]:
        skips = (f"Skipped {what}: {count} (first: {self._first[what]})." for what, count in self.skipped.items())
        return [printable(note) for note in (*self._notes.values(), *skips)]


def printable(text: str) -> str:
    """A file's name may hold bytes that are no characters, which JSON and HTML cannot."""
    return text.encode(errors="surrogateescape").decode(errors="replace")


__getattr__ = former_names(__name__)
