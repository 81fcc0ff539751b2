"""What an audit says of a user's class of words: of a head that favours it, and of those that only seem to."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from math import log
from typing import Any

from headwise.config import Analysis
from headwise.jobs.audit.head_sentences import excess, gives, left_out, most_attended
from headwise.jobs.audit.shortfalls import Shortfalls, counted_heads
from headwise.metrics.role_names import token_name
from headwise.metrics.roles import (
    CLASS,
    Row,
    Verdict,
    class_role,
    class_verdict,
    class_view,
    families_of,
    fewest_tested,
    taken_out,
    units,
)
from headwise.report.formatting import percent

WORDS_NAMED = 5
ALL, MOST = 0.75, 0.5  # of a head's surplus over the share of words, what the null must explain for each wording
POSITION, TOKENS, BOTH = "position alone", "the number of tokens in its words", "position, with its words' many tokens,"


def class_notes(classes: Mapping[str, Mapping[str, Any]], articles: int) -> Iterator[str]:
    """What each class matched, from run.json."""
    for name, facts in classes.items():
        if facts["words"]:
            words = ", ".join(f"“{word[:30]}”" for word in list(facts["top_words"])[:WORDS_NAMED])
            yield (
                f"The class “{name}” is {percent(facts['word_share'])} of the words that the model read, in "
                f"{facts['articles']:,} of {articles:,} articles. Its most frequent: {words}."
            )
        yield from facts["notes"]


def untestable(name: str, facts: Mapping[str, Any], articles: int, settings: Analysis) -> str | None:
    """Why no head could have the role, if that is so. `articles` counts the different ones."""
    if not facts["words"]:
        why = "it matches no word that the model read"
    elif articles < settings.min_articles:
        why = f"that takes {settings.min_articles} different articles, and there are {articles}"
    elif facts["units"] < fewest_tested(settings):
        why = f"it must occur in {fewest_tested(settings)} different articles, and occurs in {facts['units']}"
    elif settings.nep_ratio * facts["word_share"] > 1:
        why = f"it is {percent(facts['word_share'])} of the words, too many for {settings.nep_ratio:g} times chance"
    else:
        return None
    return f"No head could be tested for the class “{name}”: {why}."


def describe_holder(name: str, settings: Analysis, written: Mapping[str, float | None], head: Row) -> str:
    """`written` has, for a kind of head that writes the summaries, the class's share of their words."""
    view = class_view(name, head)
    said = gives(f"“{name}”", view[CLASS], view[f"{CLASS}_of_all"], "words")
    said += f", against {percent(view[f'{CLASS}_null'])} by chance: {excess(view, CLASS, units(head))}."
    said += _lift_and_cause(view, settings)
    if taken_out(view):
        said += f" {_without_tokens(name, head)}."
    if (in_summaries := written.get(head["kind"])) is not None:
        said += f" The class is {percent(in_summaries)} of the summaries' words."
    if view[CLASS] < settings.nep_ratio * (predicted := view[f"{CLASS}_from_pos"]):
        said += f" Its attention on parts of speech would alone give the class {percent(predicted)}."
    own_favourite = "piece" in families_of(head["role"]) and head["top_piece"] not in taken_out(view)
    if own_favourite and head["top_piece_share"] >= MOST * view[CLASS]:
        said += f" Its favourite token, {token_name(head['top_piece'])}, is in the class, and may give the role alone."
    return said + most_attended(head)


def _without_tokens(name: str, head: Row) -> str:
    rest = class_view(name, head, rest=True)
    opening = left_out(rest).replace("with", "With", 1)
    return f"{opening}the class gets {percent(rest[CLASS])}, against {percent(rest[f'{CLASS}_null'])} by chance"


def _lift_and_cause(view: Row, settings: Analysis) -> str:
    cause = lift_cause(view, settings, MOST)
    return f" Its {_lift(view)}." + (f" {_cause_and_size(view, cause)}" if cause else "")


def lift_cause(view: Row, settings: Analysis, explained: float) -> str | None:
    """If a head gives a class far more than its share of words, and the null does too, what the null draws on."""
    words, tokens, null = (view[f"{CLASS}_{end}"] for end in ("word_share", "token_share", "null"))
    lifted = view[f"{CLASS}_lift"] >= settings.nep_ratio and view[f"{CLASS}_lift_q"] <= settings.false_discovery_rate
    if not (lifted and null > words and tokens > 0 and null - words >= explained * (view[CLASS] - words)):
        return None
    by_position = log(null / tokens) / log(null / words)
    return POSITION if by_position >= ALL else TOKENS if by_position <= 1 - ALL else BOTH


def _lift(view: Row) -> str:
    return (
        f"lift over the class's share of words ({percent(view[f'{CLASS}_word_share'])}) is {view[f'{CLASS}_lift']:.1f}"
    )


def _cause_and_size(view: Row, cause: str) -> str:
    return f"{cause.capitalize()} would give a lift of {view[f'{CLASS}_null'] / view[f'{CLASS}_word_share']:.1f}."


class ClassShortfalls(Shortfalls):
    """Keeps apart the heads whose lift the null explains: they attend to the class, but for another reason."""

    def __init__(self, name: str, heads: Sequence[Row], settings: Analysis, classes: int = 1) -> None:
        self.name = name
        super().__init__(CLASS, [head for head in heads if class_role(name) not in head["role"].split()], settings)
        self.subject, self.tests = f"the class “{name}”", self.tested * classes
        self.explained: list[Row] = []
        for verdict in ("unclear", "absent"):
            some, self.heads[verdict] = self.heads[verdict], []
            for head in some:
                (self.explained if self._cause(head, ALL) else self.heads[verdict]).append(head)

    def sentences(self, others: bool) -> list[str]:
        found, ratio = super().sentences(others), self.settings.nep_ratio
        for cause, count in Counter(self._cause(head, ALL) for head in self.explained).most_common():
            who = f"{counted_heads(count, others or bool(found))} give{'s' * (count == 1)}"
            found.append(f"{who} it {ratio:g} times its share of words or more, but {cause} accounts for that.")
        for cause, count in Counter(filter(None, (self._cause(head, MOST) for head in self.heads["small"]))).items():
            found.append(f"In {count:,} of the significant ones, {cause} accounts for most of a larger lift.")
        return found

    def lifted(self) -> list[tuple[str, str]]:
        """The head with the largest lift that the null explains."""
        if not self.explained:
            return []
        head = max(self.explained, key=lambda head: self._view(head)[f"{CLASS}_lift"])
        view = self._view(head)
        said = gives(f"“{self.name}”", view[CLASS], view[f"{CLASS}_of_all"], "words")
        cause = _cause_and_size(view, str(self._cause(head, ALL)))
        return [(head["name"], f"{said}, and its {_lift(view)}. {cause} So it has no role for the class.")]

    def in_the_rest(self) -> list[tuple[str, str]]:
        """Of the heads that pass only without their favoured tokens, the one that is then furthest above chance."""
        if not (heads := self.heads["rest"]):
            return []
        head = max(heads, key=lambda head: class_view(self.name, head, rest=True)[f"{CLASS}_excess"])
        share, null = (percent(self._view(head)[CLASS + end]) for end in ("", "_null"))
        said = f"gives the class {share} of its attention on the article's words, against {null} by chance."
        return [(head["name"], f"{said} {_without_tokens(self.name, head)}. That alone gives no role.")]

    def _holds(self, head: Row) -> bool:
        return False

    def _verdict(self, head: Row) -> Verdict:
        return class_verdict(self.name, head, self.settings)

    def _view(self, head: Row) -> Row:
        return class_view(self.name, head)

    def _cause(self, head: Row, explained: float) -> str | None:
        return lift_cause(self._view(head), self.settings, explained)

    def _opening(self, head: Row) -> str:
        return ""

    def _afterword(self, head: Row) -> str:
        return _lift_and_cause(self._view(head), self.settings)
