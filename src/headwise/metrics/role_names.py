"""Roles, tags and tokens in plain words. Tables keep the short codes, such as `pos:DET`."""

from urllib.parse import unquote

from headwise.metrics.roles import ANY, FAMILIES, class_named

TAG_NAMES = {
    "NOUN": "nouns",
    "VERB": "verbs",
    "ADJ": "adjectives",
    "ADV": "adverbs",
    "PRON": "pronouns",
    "DET": "determiners (a, the)",
    "ADP": "prepositions (in, of)",
    "NUM": "numbers",
    "CONJ": "conjunctions (and, but)",
    "PRT": "particles (to, 's)",
    "PUNC": "punctuation",
    "X": "symbols and other words",
    "PER": "names of people",
    "LOC": "names of places",
    "ORG": "names of organisations",
    "MISC": "other names",
}
_SEVERAL = {"pos": "several parts of speech", "entity": "names of several kinds"}
_WHITE_SPACE = str.maketrans({"▁": " ", "Ġ": " ", "Ċ": "\n"})  # as SentencePiece and byte-level tokenizers write it


def token_name(token: str) -> str:
    """`Ġthe` is “the”."""
    text = token.translate(_WHITE_SPACE)
    return f"“{text.strip()}”" if text.strip() else "a line break" if "\n" in text else "a lone space"


def target_name(target: str) -> str:
    """Of a tag, an entity class, or `class:NAME`."""
    return TAG_NAMES.get(target, target) if (name := class_named(target)) is None else f"“{name}”"


def role_name(role: str) -> str:
    family, _, which = role.partition(":")
    if (name := class_named(role)) is not None:
        return f"your class “{name}”"
    if family == "piece" and which:
        return f"the token {name}" if (name := token_name(unquote(which))).startswith("“") else name
    if family in _SEVERAL and which:
        return _SEVERAL[family] if which == ANY else TAG_NAMES.get(which, which)
    return FAMILIES[role].label if role in FAMILIES else role  # a user may have written one into heads.csv


def role_names(roles: str) -> str:
    """Of a cell of the column `role`."""
    return "; ".join(map(role_name, roles.split()))
