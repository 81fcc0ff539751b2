"""Undo what corpus tools add to a text: sentence markers and Penn Treebank escapes."""

import re

from headwise.text.sentences import without_markers
from headwise.text.words import Span, Text

_BRACKETS = {"lrb": "(", "rrb": ")", "lsb": "[", "rsb": "]", "lcb": "{", "rcb": "}"}
_BRACKET = re.compile(r"-(?:[LR][RSC]B|(?<!\w-)[lr][rsc]b)-")
_TOKENIZED = re.compile(r" [.,?!](?!\S)")
_ATTACHED_COMMA = re.compile(r"[a-z], ")
_QUOTE = re.compile(r"(?<!\S)(?:``|''|`)(?!\S)")
_ESCAPED = re.compile(r"\\+(?=[/*])")
_S_MARKER = re.compile(r"</?s>", re.IGNORECASE)
_REPLACED = re.compile(r"-[lr][rsc]b-|``|''|`", re.IGNORECASE)
_REMOVED = re.compile(r"</?[ts]>|<n>|\\+(?=[/*])", re.IGNORECASE)


def unmarked_article(text: str) -> str:
    """An article may quote a marker, so its markers count only if it starts with one."""
    return without_markers(text) if text.lstrip().startswith("<t>") else text


def has_escapes(text: str) -> bool:
    return _BRACKET.search(text) is not None


def plain_article(text: str) -> str:
    return _unescaped(without_s(unmarked_article(text)))


def plain_summary(text: str) -> str:
    return _unescaped(without_s(without_markers(text)))


def offsets_as_given(plain: Text, given: str) -> list[Span]:
    """Where each word of `plain_summary(given)` stands in `given`. The word `(` covers all of `-LRB-`."""
    if plain.text == given:
        return list(plain.offsets)
    places, at = {}, 0
    for place, character in enumerate(plain.text):
        while not character.isspace() and place not in places:
            markup = _REPLACED.match(given, at) or _REMOVED.match(given, at)
            markup = None if markup and plain.text.startswith(markup[0], place) else markup
            start, at = at, markup.end() if markup else at + 1
            if markup.re is _REPLACED if markup else given[start] == character:
                places[place] = start, at
    return [(places[start][0], places[end - 1][1]) for start, end in plain.offsets]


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
