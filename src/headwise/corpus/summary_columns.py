"""Which column of a file holds the predictions, and which the references.

One file often has both, and the articles too. Taking the wrong one gives a plausible number, so doubt is an error.
"""

import re
from collections.abc import Mapping, Sequence
from math import inf
from typing import Literal

from headwise.corpus.chats import ASSISTANT, USER
from headwise.corpus.columns import Column
from headwise.corpus.records import ANSWER_COLUMNS, ARTICLE_COLUMNS, OTHER_SUMMARIES, key_fields
from headwise.errors import HeadwiseError

Role = Literal["prediction", "reference"]
_WORDS = {
    "reference": """reference references ref refs gold golden truth groundtruth
        highlights abstract target targets tgt""".split(),
    "prediction": """prediction predictions predicted predict pred preds generated generation generations
        hypothesis hypotheses hyp hyps hypo candidate candidates cand decoded""".split(),
}
# These say it only beside a word for a summary, as in `model_output` and `human_summary`.
_HINTS = {"reference": "human expected actual true label labels".split(), "prediction": "model system sys gen".split()}
_FILLERS = frozenset("summary summaries text texts output outputs ground".split())
_OF_THE_ARTICLE = frozenset("article document doc source input prompt instruction context".split())
_ABOUT = frozenset("at time date len length count tokens score scores id name file comment reason config".split())
_LOOSE = ("highlights", "abstract", "target", "targets", "abstract_text", "tgt")  # also names of other things
_METADATA = re.compile(r".*(?:author|date|time|query|question|topic|category|tags|keywords|notes?)s?")
# A table's header has one of these.
HEADERS = (
    *(
        f"{word}{end}"
        for words in (*_WORDS.values(), *_HINTS.values())
        for word in words
        for end in ("", "_summary", " summary", "_text")
    ),
    *("summary", "summaries", "summary_text", "summary1", "summary_1", "reference1", "reference_1", "ref1", "text"),
    *("id", "article_id", "doc_id", "article", "document", *ANSWER_COLUMNS),
)


def kind_of(column: Column) -> str:
    """A role, `summary`, `answer`, `text`, `title`, `article`, `other` for unknown prose, or `none`."""
    name = column.name.strip().lower()
    words = set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column.name).lower()))
    if role := _role_in(words, column):
        return role
    if name == "summary_text":  # as transformers' pipeline writes it
        return "prediction"
    if re.fullmatch(r"summar(y|ies)[ _-]?\d*", name):
        return "summary"
    if name in (*ANSWER_COLUMNS, ASSISTANT):
        return "answer"
    if name in (*ARTICLE_COLUMNS, USER):
        return "text" if name == "text" else "article"
    if words & _OF_THE_ARTICLE and not words & _FILLERS - {"text"}:
        return "article" if column.is_prose else "none"
    if words & {"title", "headline"}:
        return "title"
    about = name in (OTHER_SUMMARIES, "model", "system") or words & _ABOUT or _METADATA.fullmatch(name)
    return "other" if column.is_prose and not (about or column.is_constant or key_fields({name: ""})) else "none"


def _role_in(words: set[str], column: Column) -> str | None:
    if words & (_ABOUT | _OF_THE_ARTICLE) or (column.filled and not any(map(str.isalpha, "".join(column.filled)))):
        return None
    if words == {"actual", "output"}:
        return "prediction"
    for role, known in _WORDS.items():
        summarizes = words & {"summary", "summaries", "output", "outputs", "decoded"}
        hinted = words.intersection(_HINTS[role]) and (
            summarizes or (words <= {"label", "labels", "human"} and column.is_prose)
        )
        if hinted or (words.intersection(known) and (words <= _FILLERS.union(known) or not column.is_constant)):
            return role
    return None


def choose_column(columns: Sequence[Column], role: Role, option: str, place: str, taken: str | None = None) -> Column:
    """`taken` is the column of the same file that holds the predictions."""
    kinds: dict[str, list[Column]] = {}
    for column in columns:
        if column.name != taken or len(columns) == 1:
            kinds.setdefault(kind_of(column), []).append(column)
    found = _predictions(kinds) if role == "prediction" else _references(kinds)
    if len(found) == 1:
        return found[0]
    if not found and taken:
        return choose_column(columns, role, option, place)
    if found:
        names = " or ".join(repr(column.name) for column in found)
        raise HeadwiseError(f"{place}: {names:.300} could hold the {role}s. Choose one with {option}.")
    names = str([column.name for column in columns])
    raise HeadwiseError(f"{place}: none of the columns {names:.300} looks like {role}s. Choose one with {option}.")


def _predictions(kinds: Mapping[str, list[Column]]) -> list[Column]:
    if named := kinds.get("prediction"):
        return [column for column in named if column.name.strip().lower() == "prediction"] or named
    found = [column for kind in ("summary", "answer") for column in kinds.get(kind, ())]
    longest = max((column.words for column in found), default=inf)
    found += [
        column for column in kinds.get("other", ()) if column.words < max(3 * longest, 40)
    ]  # or it is the article
    for text in kinds.get("text", ()):
        if found:  # `text` is the article if it is the longer, or if the other's name says that it is a summary
            is_rival = text.is_prose and len(found) == 1 and _size(text) < 1.25 * _size(found[0])
            found += [text] if is_rival or not kinds.keys() & {"summary", "answer", "article"} else []
        elif not any(text.words > max(3 * other.words, 60) for other in kinds.get("reference", ())):
            found = [text]
    return found


def _references(kinds: Mapping[str, list[Column]]) -> list[Column]:
    named, plain = (_first_of_series(kinds.get(kind, [])) for kind in ("reference", "summary"))
    if any(column.is_prose for column in (*named, *plain)):  # a `reference` may be a file number, a `target` a class
        named, plain = ([column for column in found if column.is_prose] for found in (named, plain))
    if sure := [column for column in named if column.name.strip().lower() not in _LOOSE]:
        return [column for column in sure if column.name.strip().lower() == "reference"] or sure
    return (
        plain + named
        or kinds.get("answer")
        or [each for kind in ("text", "other", "title") for each in kinds.get(kind, ())]
    )


def _first_of_series(columns: Sequence[Column]) -> list[Column]:
    """`summary1` stands for `summary2` and the rest."""
    firsts: dict[str, Column] = {}
    for column in sorted(columns, key=lambda column: (len(column.name), column.name)):
        firsts.setdefault(re.sub(r"[ _-]?\d+$", "", column.name.strip().lower()), column)
    return list(firsts.values())


def _size(column: Column) -> int:
    return sum(map(len, column.filled))
