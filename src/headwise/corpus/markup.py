"""Undo what corpus tools add to a text: sentence markers and Penn Treebank escapes."""

import re

from headwise.text.sentences import without_markers

_BRACKETS = {"lrb": "(", "rrb": ")", "lsb": "[", "rsb": "]", "lcb": "{", "rcb": "}"}
_BRACKET = re.compile(r"-(?:[LR][RSC]B|(?<!\w-)[lr][rsc]b)-")
_TOKENIZED = re.compile(r" [.,?!](?!\S)")
_ATTACHED_COMMA = re.compile(r"[a-z], ")
_QUOTE = re.compile(r"(?<!\S)(?:``|''|`)(?!\S)")
_ESCAPED = re.compile(r"\\+(?=[/*])")
_S_MARKER = re.compile(r"</?s>", re.IGNORECASE)


def unmarked_article(text: str) -> str:
    """An article may quote a marker, so its markers count only if it starts with one."""
    return without_markers(text) if text.lstrip().startswith("<t>") else text


def has_escapes(text: str) -> bool:
    return _BRACKET.search(text) is not None


def plain_article(text: str) -> str:
    return _unescaped(without_s(unmarked_article(text)))


def plain_summary(text: str) -> str:
    return _unescaped(without_s(without_markers(text)))


def without_s(text: str) -> str:
    """`<s>` is also HTML, so it counts only where it encloses the text."""
    bare = text.strip()
    enclosed = bare[:3].lower() == "<s>" and bare[-4:].lower() == "</s>"
    return without_markers(_S_MARKER.sub("<n>", text)) if enclosed else text


def _unescaped(text: str) -> str:
    """Backticks and backslashes have other uses, so they count only in text whose punctuation stands apart."""
    text, brackets = _BRACKET.subn(lambda found: _BRACKETS[found[0][1:-1].lower()], text)
    if "`" not in text and "''" not in text and "\\" not in text:
        return text
    if brackets or (_TOKENIZED.search(text) and not _ATTACHED_COMMA.search(text)):
        return _QUOTE.sub(lambda found: "'" if found[0] == "`" else '"', _ESCAPED.sub("", text))
    return text
