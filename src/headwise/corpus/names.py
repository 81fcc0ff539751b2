"""What the name of a file or folder says: its format, its split, and whether it holds articles or summaries."""

import re
from pathlib import Path

from headwise.corpus.records import SPLITS
from headwise.errors import HeadwiseError

JSON = (".jsonl", ".ndjson", ".json")
ARROW = (".parquet", ".pq", ".arrow", ".feather")
TABLES = (".csv", ".tsv")
WORKBOOKS = (".xlsx", ".xlsm")
MANIFEST = "corpus.json"
UNSPLIT = "all"
SPLIT_NAMES = {name: name for name in SPLITS} | dict.fromkeys(("val", "valid", "dev"), "validation")
_SIDES = {
    "article": "article articles document documents doc docs input inputs source sources src text texts".split(),
    "summary": """abstract abstracts gold highlights ref refs reference references
        summary summaries target targets tgt""".split(),
}
_SIDE_OF = {word: side for side, words in _SIDES.items() for word in words}


def suffix_of(name: str | Path) -> str:
    """In lower case, and looking past `.gz`."""
    return Path(Path(name).name.lower().removesuffix(".gz")).suffix


def words_of(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", name.lower())


def split_of(name: str) -> str:
    found = {SPLIT_NAMES[word] for word in words_of(name) if word in SPLIT_NAMES}
    if len(found) > 1:
        raise HeadwiseError(f"{name} names two splits: {' and '.join(sorted(found))}. Rename it.")
    return found.pop() if found else UNSPLIT


def side_of(name: str) -> str | None:
    """`article` for test.source or src.txt, and `summary` for test.target or article_summaries."""
    sides = {_SIDE_OF.get(word) for word in words_of(name)}
    return next((side for side in ("summary", "article") if side in sides), None)


def pair_key(name: str) -> str:
    """What a file of articles and its file of summaries have in common."""
    return "-".join(word for word in words_of(name) if word not in _SIDE_OF and word not in ("txt", "gz", "tagged"))


def is_clutter(name: str) -> bool:
    """What systems, editors and repositories leave beside the data."""
    notice = re.fullmatch(r"(readme|licen[cs]e|requirements)(\.txt|\.md)?", name, re.IGNORECASE)
    return name.startswith((".", "~$", "__MACOSX")) or notice is not None
