"""A file's lines of text, and the limits on what is read."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from itertools import chain, repeat
from pathlib import Path

from headwise.console import say
from headwise.errors import HeadwiseError

MAX_RECORD = 10_000_000  # characters
MAX_DEPTH = 100
_PIECE = 1 << 16
_MARKED = ("utf-8-sig", "utf-16", "utf-32")  # by a byte-order mark, which overrules --encoding
_READ = ("utf-8", "cp1252", *_MARKED)
_OTHER_SCRIPT = re.compile("[À-ÿ]{5}")  # Cyrillic, Greek or Chinese bytes, read as Western letters
_UNDECODED = re.compile("[\udc80-\udcff]")
_ADVICE = "Mend the line, save the file as UTF-8, or pass --encoding."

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
    """Lines with their ends, a long one in several pieces."""
    if not path.is_file():
        raise HeadwiseError(f"{path} is not a file.")
    number, ends = 1, io.IncrementalNewlineDecoder(None, translate=True)
    try:
        with path.open("rb") as raw, gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw as data:
            for found, text in _decoded(iter(lambda: data.read(_PIECE) + data.readline(_PIECE), b""), encoding):
                if found == "cp1252" and not encoding:
                    message = f"{path.name} is not UTF-8, and was read as Windows-1252. --encoding names another."
                    warn(message) if warn else say(message, once=True)
                for piece in io.StringIO(ends.decode(text, final=not text)):
                    if not piece.isascii() or "\0" in piece:
                        _check(piece, found, encoding is None, f"{path}, line {number}")
                    yield number, piece.removeprefix("\ufeff")
                    number += piece.endswith("\n")
    except UnicodeError as error:
        raise HeadwiseError(f"{path}, line {number}: not {error.args[0]} text. {_ADVICE}") from None
    except (OSError, EOFError, zlib.error) as error:
        raise HeadwiseError(f"{path} cannot be read: {error}") from None


def _decoded(blocks: Iterator[bytes], given: str | None) -> Iterator[tuple[str, str]]:
    """Each block's encoding and text, and then an empty text. The first line beyond ASCII shows the encoding."""
    for block in blocks:
        if block.isascii() and not given:
            yield "ascii", block.decode()
            continue
        import chardet

        line = next((line for line in block.splitlines(keepends=True) if not line.isascii()), b"")
        seen = len(line) + (len(block) < 2 * _PIECE)  # with its end, or a last `é` would pass for cut-off UTF-8
        found = chardet.detect(line + b"\n\n", max_bytes=seen, include_encodings=_READ, compat_names=False)["encoding"]
        name = found if found in _MARKED else given or found or "utf-8"
        yield from zip(repeat(name), codecs.iterdecode(chain([block], blocks), name, "surrogateescape"))
    yield "ascii", ""


def _check(piece: str, encoding: str, guessed: bool, place: str) -> None:
    """Refuse a line that its file's encoding would garble."""
    if "\0" in piece:
        raise HeadwiseError(f"{place}: holds a NUL. For UTF-16 without a byte-order mark, pass --encoding utf-16-le.")
    windows = guessed and encoding == "cp1252"
    if _UNDECODED.search(piece) or (windows and _OTHER_SCRIPT.search(piece)):
        name = "UTF-8 or Windows-1252" if windows else encoding.upper().removesuffix("-SIG")
        raise HeadwiseError(f"{place}: not {name} text. {_ADVICE}")
    as_utf_8 = piece.encode(encoding).decode(errors="surrogateescape") if windows else ""
    if windows and 2 * len(_UNDECODED.findall(as_utf_8)) <= len(re.findall("[^\0-\x7f]", as_utf_8)):
        raise HeadwiseError(f"{place}: not UTF-8 throughout, nor Windows-1252. {_ADVICE}")
