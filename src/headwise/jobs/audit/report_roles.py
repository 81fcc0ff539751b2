"""Makes the tables of an audit's findings: how the heads fared for each role, and the figures behind a role."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil, isnan, log, nan, sqrt
from statistics import median

from scipy import stats

from headwise.config import Analysis
from headwise.jobs.audit.report_files import AuditFiles
from headwise.metrics.families.positions import OFFSETS
from headwise.metrics.roles import (
    ANY,
    CLASS,
    FAMILIES,
    TAG_NAMES,
    Row,
    Verdict,
    class_named,
    class_role,
    class_verdict,
    class_view,
    copy_verdict,
    excess_needed,
    family_of,
    favours_token,
    fewest_tested,
    judged_whole,
    measured_as,
    reads_article,
    role_name,
    tag_verdict,
    tag_view,
    taken_out,
    token_name,
    units,
)
from headwise.report.formatting import listed, percent
from headwise.results.findings import Estimate
from headwise.statistics.across_seeds import POWER
from headwise.statistics.over_articles import articles_needed
from headwise.tagging.tagset import POS_TAGS

DESCRIBED, WORDS_NAMED = 3, 3  # So many of a role's heads are described, and so many of a head's words are named.
ALL, MOST = 0.75, 0.5  # The null must explain this much of a head's surplus on a class for each of two wordings.
POSITION, TOKENS, BOTH = "position alone", "the number of tokens in its words", "position, with its words' many tokens,"
# These roles have a test against chance, of this column.
_TESTED = {"copying": "copy_score", "pos": "pos_kl", "entity": "nep", CLASS: CLASS}
_MEASURES = {
    "positional": "the share of words for which it looks at a neighbour",
    "copying": "the share of copied tokens at which it looks most while writing them",
    "previous": "its attention on the token before, on repeated random tokens",
    "duplicate": "its attention on the token's first occurrence, on repeated random tokens",
    "induction": "its attention on the token after its own first occurrence, on repeated random tokens",
    "piece": "the token's share of its attention on the article's words",
    "pos": "its POS-KL",
    "entity": "the entities' share of its attention on the article's words",
    CLASS: "the class's share of its attention on the article's words",
    "sink": "its attention on special tokens and the prompt",
}
_SHORTFALLS = {
    "holds": "enough for the role, which heads.csv does not give",
    "small": "significantly above chance, but {size} that the role needs",
    "token": "not shown to have the role once favoured tokens are left out",
    "rest": "enough for the role only with favoured tokens left out",
    "nouns": "above chance, but not clearly above what parts of speech predict",
    "varies": "above chance in POS-KL, but on no tag over the corpus",
    "unclear": "these articles cannot tell; it would take about {needed:,} articles",
    "explained": "{ratio:g} times the class's share of words or more, but {cause} accounts for that",
    "absent": "not significantly above chance",
    "untested": "not tested, for too little attention on the article's words",
    "unread": "not tested, for too little attention on {words}",
}
_PLACES = {
    "self": {-1: "the previous word", 1: "the next word"},
    "cross": {-1: "the word just written", 0: "the word being written", 1: "the word to be written next"},
    "co": {-1: "a word like the one before its own", 0: "a word like its own", 1: "a word like the one after its own"},
}


@dataclass(frozen=True)
class Evidence:
    """Holds one head's figures for one role. Its `str` is a sentence for the head's own panel."""

    head: Row
    role: str
    measure: str
    value: str
    notes: list[str] = field(default_factory=list)
    articles: int | None = None
    chance: str = ""
    excess: Estimate | None = None

    def __str__(self) -> str:
        against = f", against {self.chance} by chance: an excess of {self.excess}" if self.excess else ""
        where = f", on {self.articles:,} articles" if self.articles else ""
        opening = f"{self.role[0].upper()}{self.role[1:]}: {self.measure} is {self.value}{against}{where}."
        return " ".join([opening, *self.notes])

    @property
    def words(self) -> str:
        return ", ".join(f"“{word}” {percent(share)}" for word, share in top_words(self.head))


class RoleTest:
    """Tells how the live heads fared for one family of roles, such as `pos`, or for one of the user's classes."""

    def __init__(self, audit: AuditFiles, role: str) -> None:
        self.audit, self.role, self.family, self.settings = audit, role, family_of(role), audit.analysis
        holders = (head for head in audit.live_rows if self._role_of(head))
        self.holders = sorted(holders, key=lambda head: -strength(self._role_of(head), head))
        self.untestable = None if self.holders else self._why_untestable()

    @property
    def is_tested(self) -> bool:
        return bool(self.holders) or any(verdict != "untested" for verdict, _ in self._others)

    def count(self) -> str:
        """Count the holders by kind, as in "2 of 8 encoder and 5 of 8 cross heads"."""
        kinds = [head["kind"] for head in self.holders]
        counts = [
            f"{kinds.count(name)} of {kind.layers * kind.heads} {name}"
            for name, kind in self.audit.kinds.items()
            if name in kinds
        ]
        if not counts:
            return "not tested" if self.untestable or (self.family in _TESTED and not self.is_tested) else "none"
        return f"{listed(counts)} heads"

    def shortfalls(self) -> list[tuple[int, str]]:
        """List each reason for which heads lack the role, after their number."""
        groups = sorted(self._others.items(), key=lambda group: list(_SHORTFALLS).index(group[0][0]))
        return [(len(heads), self._reason(*why)) for why, heads in groups]

    def evidence(self) -> list[Evidence]:
        """Give the figures of the strongest holders, and of the heads that only seem to have the role."""
        rows = [evidence(self.audit, self._role_of(head), head) for head in self.holders[:DESCRIBED]]
        nearest = [verdict for verdict in ("small", "nouns", "unclear") if self._with(verdict) and not self.holders]
        for verdict in (*nearest[:1], "explained", "rest"):
            if heads := self._with(verdict):
                head = max(heads, key=self._nearness)
                row = evidence(self.audit, self.role, head)
                notes = [f"It lacks the role: {self._reason(*self._why(head))}."]
                if verdict == "nouns":
                    notes.append(f"Its parts of speech predict {percent(tag_view(head)['nep_from_pos'])}.")
                if verdict == "unclear" and row.excess and row.excess.low > 0:
                    notes.append("Its excess is not significant, once all these tests are allowed for.")
                rows.append(replace(row, role=f"not {row.role}", notes=notes + row.notes))
        return rows

    def _role_of(self, head: Row) -> str:
        return next((role for role in head["role"].split() if self.role in (role, family_of(role))), "")

    def _why_untestable(self) -> str | None:
        settings, articles, fewest = self.settings, self.audit.different_articles, fewest_tested(self.settings)
        facts = self.audit.classes.get(class_named(self.role) or "")
        needed = {"copying": fewest, "piece": fewest}.get(self.family, settings.min_articles * (self.family in _TESTED))
        if facts and not facts["words"]:
            return "it matches no word that the model read"
        if articles < needed:
            return f"that takes {needed} different articles, and there are {articles}"
        if facts and facts["units"] < fewest:
            return f"it must occur in {fewest} different articles, and occurs in {facts['units']}"
        if facts and settings.nep_ratio * facts["word_share"] > 1:
            return (
                f"it is {percent(facts['word_share'])} of the words, too many for {settings.nep_ratio:g} times chance"
            )
        if self.family == "entity" and (named := self.audit.articles_with_entities) < fewest:
            return f"the tagger found a named entity in {f'only {named} of the articles' if named else 'no article'}"
        return None

    @cached_property
    def _others(self) -> dict[tuple[str, str | None], list[Row]]:
        """Group the heads without the role, by the reason.

        Tags are counted on the article, and only the summary copies.
        """
        others = defaultdict[tuple[str, str | None], list[Row]](list)
        for head in () if self.untestable else self.audit.live_rows:
            kind = self.audit.kinds[head["kind"]]
            if self.family in _TESTED:
                can_hold = kind.keys == "article" and (self.family != "copying" or kind.queries == "summary")
                if can_hold and not self._role_of(head):
                    others[self._why(head)].append(self._as_judged(head))
            elif self.family in ("positional", "piece") and not reads_article(head, self.settings):
                others["unread", None].append(head)
        return others

    def _as_judged(self, head: Row) -> Row:
        """The figures beside a verdict leave tokens out only if the verdict does."""
        whole = self.family in ("pos", "entity") and judged_whole(self.family, head, self.settings)
        return {**head, "taken_out": None} if whole else head

    def _with(self, verdict: str) -> list[Row]:
        return [head for (own, _), heads in self._others.items() if own == verdict for head in heads]

    def _why(self, head: Row) -> tuple[str, str | None]:
        """Give the head's verdict. For a class, also give what the null draws on, if it explains the head's lift."""
        if (name := class_named(self.role)) is not None:
            return class_shortfall(name, head, self.settings)
        if self.family == "copying":
            return copy_verdict(head, self.settings), None
        return tag_verdict(self.family, head, self.settings), None

    def _reason(self, verdict: str, cause: str | None) -> str:
        settings = self.settings
        size = {
            "pos": f"by less than the {settings.pos_kl_excess:g} nats",
            "copying": f"under the copy score of {settings.copy_score:g}",
        }.get(self.family, f"under the {settings.nep_ratio:g} times chance")
        needed = self._articles_needed() if verdict == "unclear" else 0
        words = "the article's words" if self.audit.decoder_only else "words"
        reason = _SHORTFALLS[verdict].format(
            words=words, size=size, needed=needed, ratio=settings.nep_ratio, cause=cause
        )
        return f"{reason}; {cause} accounts for most of a larger lift" if verdict == "small" and cause else reason

    def _nearness(self, head: Row) -> float:
        verdict, metric, figures = self._why(head)[0], _TESTED[self.family], _figures(self.role, head)
        if verdict == "explained":
            return float(figures[f"{CLASS}_lift"])
        if verdict == "rest":
            return float(class_view(str(class_named(self.role)), head, rest=True)[f"{CLASS}_excess"])
        return float(figures[f"{metric}_excess"] / max(excess_needed(figures, metric, self.settings), 1e-9))

    def _articles_needed(self) -> int:
        """Estimate the articles that would show an excess of the role's size in the median undecided head."""
        tested = sum(len(heads) for (verdict, _), heads in self._others.items() if verdict != "untested")
        tests = tested * (len(self.audit.classes) if self.family == CLASS else 1)
        metric, level, counts = _TESTED[self.family], self.settings.false_discovery_rate / tests, []
        for head in self._with("unclear"):
            figures = _figures(self.role, head)
            low, high = (figures[f"{metric}_excess_{end}"] for end in ("low", "high"))
            spread = (high - low) / 2 / stats.t.ppf(0.975, max(1, units(head) - 1)) * sqrt(units(head))
            needed = articles_needed(spread, excess_needed(figures, metric, self.settings), level, POWER)
            counts.append(max(float(needed), units(head) + 1))
        step = max(10, 10 ** (len(str(int(median(counts)))) - 2))
        return int(ceil(median(counts) / step) * step)


def role_tests(audit: AuditFiles) -> list[RoleTest]:
    """There is one for each role that was measured. The user's classes come first: they are the user's own question."""
    scored = audit.heads.dropna(axis="columns", how="all")
    families = [
        name
        for name, family in FAMILIES.items()
        if (audit.run["taggers"] if name in ("pos", "entity") else family.strength in scored)
    ]
    return [RoleTest(audit, role) for role in (*map(class_role, audit.classes), *families) if audit.kinds]


def class_shortfall(name: str, head: Row, settings: Analysis) -> tuple[str, str | None]:
    """Return a head's verdict on a class, with the cause of its lift.

    It is `explained` if the null accounts for all that.
    """
    verdict: Verdict = class_verdict(name, head, settings)
    if verdict in ("unclear", "absent") and (cause := lift_cause(class_view(name, head), settings, ALL)):
        return "explained", cause
    return verdict, lift_cause(class_view(name, head), settings, MOST) if verdict == "small" else None


def lift_cause(view: Row, settings: Analysis, explained: float) -> str | None:
    """If a head gives a class far more than its share of words, and the null does too, say what the null draws on."""
    words, tokens, null = (view[f"{CLASS}_{end}"] for end in ("word_share", "token_share", "null"))
    lifted = view[f"{CLASS}_lift"] >= settings.nep_ratio and view[f"{CLASS}_lift_q"] <= settings.false_discovery_rate
    if not (lifted and null > words and tokens > 0 and null - words >= explained * (view[CLASS] - words)):
        return None
    by_position = log(null / tokens) / log(null / words)
    return POSITION if by_position >= ALL else TOKENS if by_position <= 1 - ALL else BOTH


def strength(role: str, head: Row) -> float:
    """Return the figure that ranks the heads which have a role. A role that the user wrote into heads.csv has none."""
    columns = {name: family.strength for name, family in FAMILIES.items()} | {CLASS: f"{CLASS}_excess"}
    return float(_figures(role, head).get(columns.get(measured_as(role), ""), 0))


def from_copying(head: Row) -> list[str]:
    """List the head's roles that only reflect what it copies."""
    return roles.split() if isinstance(roles := head.get("from_copying"), str) else []


def top_words(head: Row) -> list[tuple[str, float]]:
    if not isinstance(words := head.get("top_words"), str):
        return []
    return list(zip(words.split(" "), map(float, head["top_word_shares"].split()), strict=False))[:WORDS_NAMED]


def evidence(audit: AuditFiles, role: str, head: Row) -> Evidence:
    family, figures = measured_as(role), _figures(role, head)
    measure, notes = _MEASURES[family], list(_notes(audit, role, head))
    if family in ("pos", "entity") and taken_out(head):
        measure += f", with {_tokens(head)} left out,"
    if (metric := _TESTED.get(family)) is None:
        articles = None if "random tokens" in measure else units(head)
        return Evidence(head, role_name(role), measure, percent(strength(role, head)), notes, articles)
    shown = "{:.2f}".format if family == "pos" else percent
    excess = Estimate.of(figures, f"{metric}_excess", "+.2f" if family == "pos" else "+.1%")
    value, chance = shown(figures[metric]), shown(figures[f"{metric}_null"])
    return Evidence(head, role_name(role), measure, value, notes, units(head), chance, excess)


def _figures(role: str, head: Row) -> Row:
    """Return the figures that decide a role. For a tag role they leave out the tokens that the head favours."""
    if (name := class_named(role)) is not None:
        return class_view(name, head)
    return tag_view(head) if family_of(role) in ("pos", "entity") else head


def _notes(audit: AuditFiles, role: str, head: Row) -> Iterator[str]:
    """Say what keeps a head's main figure from misleading."""
    family, kind, figures = measured_as(role), audit.kinds[head["kind"]], _figures(role, head)
    # A head that follows the word being written inherits the summaries' shares of the tags.
    written = audit.run["summary_shares"] if kind.queries == "summary" and not taken_out(head) else {}
    if role in from_copying(head):
        yield "That only reflects what it copies: without its attention on the word being written, it lacks the role."
    if family == "positional":
        places = _PLACES["self" if kind.queries == kind.keys else "cross" if kind.queries == "summary" else "co"]
        share, offset = max((head[name], offset) for name, offset in OFFSETS.items() if offset in places)
        yield f"Most often that is {places[offset]} ({share:.0%})."
        if kind.decoder_only:
            yield f"That is among the article's words, which get {percent(head['article_mass'])} of its attention."
        elif head["special_mass"] >= 0.05:
            yield f"That leaves out special tokens, which get {percent(head['special_mass'])} of its attention."
    elif family == "piece":
        yield from _of_all(head["top_piece_share"], head["top_piece_share_of_all"])
        yield f"The token is {percent(head['top_piece_text_share'])} of the text."
        if not isnan(size := head.get("top_piece_value_ratio", nan)):
            yield f"Its value is {size:.2f} times the size of the other tokens'."
        if (first := head.get("top_piece_first_share", nan)) >= 0.25:
            yield f"Of its attention on that token, {percent(first)} rests on the first occurrence."
    elif family == "pos":
        yield from _pos_notes(role.partition(":")[2], head, written)
    elif family == "entity":
        yield from _of_all(figures["nep"], figures["nep_of_all"])
        if written.get("nep") is not None:
            yield f"Entities are about {percent(written['nep'])} of the summaries' words."
    elif family == CLASS:
        yield from _class_notes(audit, str(class_named(role)), head)
    elif family != "copying" and head.get("first_mass", nan) >= 0.5:
        yield f"While it summarizes, it gives the first token {percent(head['first_mass'])}."


def _pos_notes(tag: str, head: Row, written: Row) -> Iterator[str]:
    figures, words = tag_view(head), "other words" if taken_out(head) else "words"

    def share(tag: str) -> str:
        value, chance = (percent(figures[f"pos_{tag}{end}"]) for end in ("", "_null"))
        return f"{TAG_NAMES[tag]} {value}, against {chance} by chance"

    if tag not in POS_TAGS:
        first, second, *_ = sorted(POS_TAGS, key=lambda tag: figures[f"pos_{tag}_null"] - figures[f"pos_{tag}"])
        if tag == ANY:  # A head without the role has no tag here, though one may stand out.
            yield "No one part of speech is shown to stand out."
        yield f"Of its attention on the article's {words}, it gives {share(first)}, and {share(second)}."
        return
    yield f"Of its attention on the article's {words}, it gives {share(tag)}."
    yield from _of_all(figures[f"pos_{tag}"], figures["standout_pos_of_all"] if figures["standout_pos"] == tag else nan)
    if written.get(f"pos_{tag}") is not None:
        yield f"That part of speech is about {percent(written[f'pos_{tag}'])} of the summaries' words."


def _class_notes(audit: AuditFiles, name: str, head: Row) -> Iterator[str]:
    view, rest, settings = class_view(name, head), class_view(name, head, rest=True), audit.analysis
    words, written = view[f"{CLASS}_word_share"], audit.classes[name].get("summary_share")
    yield from _of_all(view[CLASS], view[f"{CLASS}_of_all"])
    yield f"Its lift over the class's share of words ({percent(words)}) is {view[f'{CLASS}_lift']:.1f}."
    if cause := lift_cause(view, settings, MOST):
        yield f"{cause.capitalize()} would give a lift of {view[f'{CLASS}_null'] / words:.1f}."
    if taken_out(view):
        shares = f"{percent(rest[CLASS])}, against {percent(rest[f'{CLASS}_null'])} by chance"
        yield f"With {_tokens(view)} left out, the class gets {shares}."
    if written is not None and audit.kinds[head["kind"]].queries == "summary":
        yield f"The class is {percent(written)} of the summaries' words."
    if view[CLASS] < settings.nep_ratio * (predicted := view[f"{CLASS}_from_pos"]):
        yield f"Its attention on parts of speech would alone give the class {percent(predicted)}."
    own_favourite = favours_token(head["role"]) and head["top_piece"] not in taken_out(view)
    if own_favourite and head["top_piece_share"] >= MOST * view[CLASS]:
        yield f"Its favourite token, {token_name(head['top_piece'])}, is in the class, and may give the role alone."


def _of_all(share: float, of_all: float) -> Iterator[str]:
    """`share` is of the attention on the article's words, and `of_all` counts every other token too."""
    if not isnan(of_all) and percent(of_all) != percent(share):
        yield f"That is {percent(of_all)} of all its attention."


def _tokens(head: Row) -> str:
    return listed(map(token_name, taken_out(head)))
