"""A file's lines of text, and the limits on what is read."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from headwise.console import say
from headwise.errors import HeadwiseError

MAX_RECORD = 10_000_000  # characters
MAX_DEPTH = 100
_PIECE = 1 << 20
_MARKS = {
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
    codecs.BOM_UTF8: "UTF-8",
}
_WINDOWS = "Windows-1252"
_UNDECODED = re.compile("[\udc80-\udcff]")
_OTHER_SCRIPT = re.compile("[À-ÿ]{5}")  # Cyrillic, Greek or Chinese bytes, read as Western letters

Warn = Callable[[str], None]


def too_long(place: str) -> HeadwiseError:
    return HeadwiseError(f"{place}: the record is too long. The limit is {MAX_RECORD:,} characters.")


def too_deep(place: str) -> HeadwiseError:
    return HeadwiseError(f"{place}: the record is nested too deeply. The limit is {MAX_DEPTH} levels.")


def read_lines(path: Path, encoding: str | None = None, warn: Warn | None = None) -> Iterator[tuple[int, str]]:
    """The numbered lines of a file, gzipped or not. U+2028 and its kin do not end a line."""
    line = ""
    for number, piece in read_pieces(path, encoding, warn):
        line += piece.removesuffix("\n")
        if len(line) > MAX_RECORD:
            raise too_long(f"{path}, line {number}")
        if piece.endswith("\n"):
            yield number, line
            line = ""
    if line:
        yield number, line


def read_pieces(path: Path, encoding: str | None = None, warn: Warn | None = None) -> Iterator[tuple[int, str]]:
    """Lines with their ends, a long one in several pieces.

    The encoding is that of a byte-order mark, or the given one. Otherwise the first line beyond ASCII settles it as
    UTF-8 or Windows-1252, and every later line must agree: a detector could misread valid UTF-8, or miss a late line.
    """
    if not path.is_file():
        raise HeadwiseError(f"{path} is not a file.")
    number, found = 1, None
    try:
        with path.open("rb") as raw, gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw as data:
            encoding = next((name for mark, name in _MARKS.items() if data.peek(4).startswith(mark)), encoding)
            with io.TextIOWrapper(data, encoding or "UTF-8", "surrogateescape") as file:
                while piece := file.readline(_PIECE):
                    if not encoding and not piece.isascii():
                        before, found = found, _encoding_of(piece)
                        if before not in (None, found):
                            raise HeadwiseError(
                                f"{path}, line {number}: not {before} text, unlike the lines above. "
                                "Mend the line, or pass --encoding."
                            )
                        if found == _WINDOWS:
                            piece = _from_windows(piece)
                            if not before:
                                message = (
                                    f"{path.name} is not UTF-8, and was read as {found}. --encoding names another."
                                )
                                warn(message) if warn else say(message, once=True)
                    piece.encode()
                    if "\0" in piece:
                        raise HeadwiseError(
                            f"{path}, line {number}: holds a NUL, so it is not UTF-8 text. If it is UTF-16 without "
                            "a byte-order mark, pass --encoding utf-16-le."
                        )
                    yield number, piece.removeprefix("\ufeff")
                    number += piece.endswith("\n")
    except UnicodeError:
        tried = encoding or f"UTF-8 or {_WINDOWS}"
        raise HeadwiseError(f"{path}, line {number}: not {tried} text. Save it as UTF-8, or pass --encoding.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise HeadwiseError(f"{path} cannot be read: {error}") from None


def _encoding_of(piece: str) -> str:
    """By the majority, since a few Windows-1252 pairs, such as ß“, happen to be valid UTF-8."""
    try:
        piece.encode()
    except UnicodeError:
        beyond_ascii = len(piece) - len(piece.encode("ascii", "ignore"))
        if 2 * len(_UNDECODED.findall(piece)) > beyond_ascii:
            return _WINDOWS
    return "UTF-8"


def _from_windows(piece: str) -> str:
    text = piece.encode(errors="surrogateescape").decode(_WINDOWS)
    if _OTHER_SCRIPT.search(text):
        raise UnicodeError
    return text
