"""From a head's means and tests to its roles. A role needs size as well as significance."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import isnan, nan
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, unquote

from headwise.config import Analysis
from headwise.metrics.class_scores import HEAD_ENDS, class_column
from headwise.metrics.families.offsets import NEIGHBOR

FEWEST_TESTED = 5  # articles, for a test that `min_articles` does not govern
BEYOND_POS = 1.05  # how many times the NEP that its parts of speech predict an entity head needs
REST = "rest_"  # before the name of a column that leaves out the tokens in `taken_out`
ANY = "ANY"  # in place of a tag or a class, if none stands out
CLASS = "class"  # the family of the roles for a user's classes. Each has its own columns, so it is not in FAMILIES.

Row = Mapping[str, Any]
Verdict = Literal[
    "holds",  # significant, and large enough for the role
    "small",  # significant, but not large enough
    "token",  # it holds only through single tokens
    "rest",  # on a user's class, it holds only without single tokens
    "nouns",  # on entities, but no more than its parts of speech predict
    "varies",  # on a few parts of speech in each article, but not the same ones
    "unclear",  # not significant, but the interval reaches the role's size
    "absent",  # not significant, and the interval does not reach it
    "untested",
]


class Family(NamedTuple):
    strength: str  # the column of heads.csv that ranks its heads
    shown_by: str  # the score that says how well an article shows it
    label: str
    meaning: str  # for the glossary
    written: str = ""  # a pattern for how sentences write it, if not as its label


# A role is its family's name, alone or before a colon. Those that are found on random tokens have no score for an
# article, and take the nearest: on real text, an induction head copies.
FAMILIES = {
    "positional": Family(
        NEIGHBOR.name,
        NEIGHBOR.name,
        "positional",
        "A head that mostly looks at a neighbouring word. From the summary, it looks at the article's copy of the word "
        "that is being written, or of one beside it.",
    ),
    "pos": Family(
        "pos_kl_excess",
        "pos_kl",
        "part of speech",
        "A head that favours a kind of word, such as nouns, beyond chance and not only through one token.",
        "parts? of speech|part-of-speech",
    ),
    "entity": Family(
        "nep_excess",
        "nep",
        "named entity",
        "A head that favours names, such as those of people or places, beyond chance and beyond its liking for nouns.",
        "named[- ]entit(?:y|ies)",
    ),
    "piece": Family(
        "top_piece_share",
        "top_piece_share",
        "favourite token",
        "A head that gives much of its attention to one token, such as “the” or the full stop, wherever it stands.",
        "favourite[- ]tokens?|one token",
    ),
    "copying": Family(
        "copy_score",
        "copy_score",
        "copying",
        "A head that looks, in the article, at the very token that the model is writing.",
    ),
    "previous": Family(
        "previous_score", "summary_mass", "previous-token", "A head that looks at the token just before its own."
    ),
    "duplicate": Family(
        "duplicate_score",
        NEIGHBOR.name,
        "duplicate-token",
        "A head that looks at an earlier occurrence of its own token.",
    ),
    "induction": Family(
        "induction_score",
        "copy_score",
        "induction",
        "A head that looks at what followed its token the last time, and so can continue a phrase that it has seen.",
    ),
    "sink": Family(
        "special_mass",
        "special_mass",
        "sink",
        "A head that rests nearly all its attention on special tokens or the prompt, and so on no word of the texts.",
        "sinks?",
    ),
}
ON_REPEATS = ("previous", "duplicate", "induction")


def roles_of(head: Row, settings: Analysis, own_classes: Sequence[str] = ()) -> list[str]:
    """`head` is a row of heads.csv. A comparison with a missing value is false, so it gives no role."""
    head = _lenient(head)
    # These say what a head does when it acts. They hold even if it rests on the first token most of the time.
    acts = ["copying"] * (copy_verdict(head, settings) == "holds")
    acts += [role for role in ON_REPEATS if head[f"{role}_score"] >= settings.repeat_score]
    if not reads_article(head, settings):
        return acts or ["sink"] * bool(head["special_mass"] > settings.sink_mass)
    roles = ["positional"] if head[NEIGHBOR.name] >= settings.positional_ratio else []
    by_token = head["top_piece_share_q"] <= settings.false_discovery_rate  # and not by its position
    if has_favourite(head, settings) and by_token and units(head) >= fewest_tested(settings):
        roles.append(piece_role(head["top_piece"]))
    for family, classes in (("pos", "pos"), ("entity", "ne")):
        if tag_verdict(family, head, settings) == "holds":
            roles.append(f"{family}:{_named(tag_view(head), classes, settings)}")
    roles += [class_role(name) for name in own_classes if class_verdict(name, head, settings) == "holds"]
    return roles + acts


def reads_article(head: Row, settings: Analysis) -> bool:
    """Whether enough attention is on the words for a figure that is scaled to them to describe the head."""
    decoder_only = not isnan(head.get("summary_mass", nan))
    elsewhere = decoder_only and head["article_mass"] < settings.article_mass
    return not (head["special_mass"] > settings.sink_mass or elsewhere)


def units(head: Row) -> int:
    """The different articles behind a head's figures."""
    return int(head["articles"] if isnan(count := head.get("units", nan)) else count)


def fewest_tested(settings: Analysis) -> int:
    return min(FEWEST_TESTED, settings.min_articles)


def has_favourite(head: Row, settings: Analysis) -> bool:
    share = head.get("top_piece_share", nan)
    return bool(share >= settings.piece_share and share >= settings.piece_ratio * head["top_piece_text_share"])


def escaped(piece: str) -> str:
    """A role holds no white space and one colon, so those, `%` and what cannot be printed are written as in a URL."""
    return "".join(sign if sign.isprintable() and sign not in " :%" else quote(sign, safe="") for sign in piece)


def piece_role(piece: str) -> str:
    return f"piece:{escaped(piece)}"


def class_role(name: str) -> str:
    return f"{CLASS}:{escaped(name)}"


def class_named(role: str) -> str | None:
    """The user's class that a role is for, if it is for one."""
    family, colon, name = role.partition(":")
    return unquote(name) if family == CLASS and colon else None


def class_view(name: str, head: Row, rest: bool = False) -> Row:
    """A head's figures for one class, as `class`, `class_null` and so on. With `rest`, those without `taken_out`."""
    column = class_column(name)
    view = {CLASS + end: head.get(REST * rest + column + end, nan) for end in (*HEAD_ENDS, "_mass")}
    return view | {"taken_out": head.get(f"{column}_taken_out")}


def class_verdict(name: str, head: Row, settings: Analysis) -> Verdict:
    """The role must hold both with the head's favoured tokens and without them.

    What is left without them gives no role alone: SmolLM2's heads that rest on `the` rest on a number in some articles.
    """
    view, rest = class_view(name, head), class_view(name, head, rest=True)
    enough = units(head) >= settings.min_articles and view[f"{CLASS}_units"] >= fewest_tested(settings)
    if not enough or not reads_article(head, settings):
        return "untested"
    whole = _verdict(view, CLASS, settings)
    if not taken_out(view):
        return whole
    without = rest[f"{CLASS}_mass"] >= settings.article_mass and _verdict(rest, CLASS, settings) == "holds"
    if whole == "holds":
        return "holds" if without else "token"
    return "rest" if without else whole


def taken_out(head: Row) -> list[str]:
    """The tokens that the head's tag roles leave out."""
    return list(map(unquote, tokens.split())) if isinstance(tokens := head.get("taken_out"), str) else []


def favours_token(roles: str) -> bool:
    """Such a head's POS-KL and NEP are largely that token's, even if it has a tag role on the other words."""
    return "piece" in families_of(roles)


def tag_view(head: Row) -> Row:
    """The figures that decide a head's tag roles, under their usual names."""
    if not taken_out(head):
        return _lenient(head)
    return _lenient({name.removeprefix(REST): value for name, value in head.items() if name.startswith(REST)})


def tag_verdict(family: str, head: Row, settings: Analysis) -> Verdict:
    """For `pos` or `entity`."""
    head, judge = _lenient(head), _pos_verdict if family == "pos" else _entity_verdict
    if units(head) < settings.min_articles or not reads_article(head, settings):
        return "untested"
    whole = judge(head, settings)
    # A head that rests on one place is left with the articles that have another token there, which are no fair sample.
    by_token = head["top_piece_share_q"] <= settings.false_discovery_rate
    if not taken_out(head) or (whole in ("unclear", "absent", "varies") and not by_token):
        return whole
    # As with a sink, a little attention that is left over says nothing of the head.
    found = judge(tag_view(head), settings) if head[f"{REST}article_mass"] >= settings.article_mass else "untested"
    return "token" if found != "holds" and whole == "holds" else found


def copy_verdict(head: Row, settings: Analysis) -> Verdict:
    if units(head) < fewest_tested(settings):
        return "untested"
    return _verdict(head, "copy_score", settings)


def excess_needed(head: Row, metric: str, settings: Analysis) -> float:
    """How far above its null a metric must be for its role."""
    if metric == "pos_kl":
        return settings.pos_kl_excess
    null = float(head[f"{metric}_null"])
    return (settings.nep_ratio - 1) * null if metric in ("nep", CLASS) else settings.copy_score - null


def _verdict(head: Row, metric: str, settings: Analysis) -> Verdict:
    needed = excess_needed(head, metric, settings)
    if isnan(head[f"{metric}_q"]):
        return "untested"
    if head[f"{metric}_q"] <= settings.false_discovery_rate:
        return "holds" if head[f"{metric}_excess"] >= needed else "small"
    return "unclear" if head[f"{metric}_excess_high"] >= needed > 0 else "absent"


def _pos_verdict(head: Row, settings: Analysis) -> Verdict:
    """A head that picks a word in each article, whatever its tag, has a high POS-KL and favours no tag."""
    found = _verdict(head, "pos_kl", settings)
    return "varies" if found in ("holds", "small") and head["any_pos_q"] > settings.false_discovery_rate else found


def _entity_verdict(head: Row, settings: Analysis) -> Verdict:
    found = _verdict(head, "nep", settings)
    beyond = head["nep_beyond_pos_q"] <= settings.false_discovery_rate
    return "nouns" if found == "holds" and not (beyond and head["nep"] >= BEYOND_POS * head["nep_from_pos"]) else found


def _named(head: Row, classes: str, settings: Analysis) -> str:
    leads = settings.class_ratio * head[f"standout_{classes}_rival"] <= 1
    significant = head[f"standout_{classes}_q"] <= settings.false_discovery_rate
    return head[f"standout_{classes}"] if leads and significant else ANY


def _lenient(head: Row) -> Row:
    """An audit by an earlier release lacks some columns."""
    return defaultdict(lambda: nan, head)


def family_of(role: str) -> str:
    return role.partition(":")[0]


def families_of(roles: str) -> set[str]:
    """Of a cell of the column `role`."""
    return set(map(family_of, roles.split()))


def role_metric(role: str) -> str:
    """The score that says how well an article shows a role."""
    return FAMILIES[family_of(role)].shown_by if (name := class_named(role)) is None else class_column(name)


def role_strength(role: str) -> str:
    """The column of heads.csv that ranks a role's heads."""
    return FAMILIES[family_of(role)].strength if class_named(role) is None else f"{role_metric(role)}_excess"
