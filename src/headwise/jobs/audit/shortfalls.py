"""What an audit says of the heads that were tested for a role and did not get it. Each reason is kept apart."""

from collections import defaultdict
from collections.abc import Sequence
from math import ceil
from statistics import median

from headwise.config import Analysis
from headwise.jobs.audit.head_sentences import excess, left_out
from headwise.metrics.roles import (
    CLASS,
    Row,
    Verdict,
    copy_verdict,
    excess_needed,
    families_of,
    tag_verdict,
    tag_view,
    units,
)
from headwise.report.formatting import percent
from headwise.statistics.over_articles import articles_needed

_METRIC = {"pos": "pos_kl", "entity": "nep", "copying": "copy_score", CLASS: CLASS}
_SUBJECT = {"pos": "parts of speech", "entity": "named entities", "copying": "copying", CLASS: "a class"}
_NEAREST_FIRST: tuple[Verdict, ...] = ("small", "nouns", "unclear")


def counted_heads(count: int, more: bool) -> str:
    return f"{count:,}{' more' * more} head{'s' * (count != 1)}"


class Shortfalls:
    """The live heads without the role `family`, by their verdicts."""

    def __init__(self, family: str, heads: Sequence[Row], settings: Analysis) -> None:
        self.family, self.metric, self.settings = family, _METRIC[family], settings
        self.subject = _SUBJECT[family]
        self.heads: dict[Verdict, list[Row]] = defaultdict(list)
        for head in heads:
            if not self._holds(head) and not head["pruned"]:
                self.heads[self._verdict(head)].append(head)
        self.tests = self.tested = sum(len(some) for verdict, some in self.heads.items() if verdict != "untested")

    def without_holders(self) -> str:
        """The claim, if no head has the role."""
        subject = self.subject
        if not self.tested:
            return f"No head could be tested for {subject}: none has enough attention on enough articles."
        if any(self.heads[verdict] for verdict in ("holds", "small", "token", "rest", "nouns", "varies")):
            return f"No head has a role for {subject}."
        return f"No head is significantly above chance for {subject}."

    def sentences(self, others: bool) -> list[str]:
        """`others` says that some heads have the role."""
        times = f"under the {self.settings.nep_ratio:g} times chance that the role needs"
        size = {
            "pos": f"by less than the {self.settings.pos_kl_excess:g} nats that the role needs",
            "entity": times,
            CLASS: times,
            "copying": f"under the copy score of {self.settings.copy_score:g} that the role needs",
        }
        said: dict[Verdict, str] = {
            "small": f"{{heads}} {{are}} significantly above chance, but {size[self.family]}.",
            "token": "{heads} favour{s} single tokens, and {are} not shown to have the role without those.",
            "rest": "{heads} would have the role only with {their} favoured tokens left out.",
            "nouns": "{heads} {are} above chance, but not clearly above what parts of speech predict.",
            "varies": "{heads} {are} above chance in POS-KL, but on no tag over the corpus.",
            "unclear": "For {heads}, these articles cannot tell: it would take about {needed:,}.",
            "untested": "{heads} could not be tested, for too little attention on the article's words.",
        }
        found = []
        for verdict, sentence in said.items():
            if (count := len(self.heads[verdict])) and (self.tested or others):
                are, s, their = ("is", "s", "its") if count == 1 else ("are", "", "their")
                heads = counted_heads(count, others)
                needed = self._needed() if verdict == "unclear" else 0
                found.append(sentence.format(heads=heads, are=are, s=s, their=their, needed=needed))
        return found

    def nearest(self) -> list[tuple[str, str]]:
        """The head that comes nearest to the role, if any comes near, and why it falls short."""
        verdict = next((verdict for verdict in _NEAREST_FIRST if self.heads[verdict]), None)
        if verdict is None:
            return []
        head = max(self.heads[verdict], key=self._reached)
        view, metric = self._view(head), self.metric
        value, null = view[metric], view[f"{metric}_null"]
        figures = {
            "pos": f"its POS-KL is {value:.3f} against {null:.3f} by chance",
            "entity": f"entities get {value:.1%} of its attention on the article's words, against {null:.1%} by chance",
            CLASS: f"the class gets {value:.2%} of its attention on the article's words, against {null:.2%} by chance",
            "copying": f"its copy score is {value:.3f} against {null:.3f} by chance",
        }[self.family]
        unclear = "not significant" + ", once all these tests are allowed for" * (view[f"{metric}_excess_low"] > 0)
        reason = {"small": "significant, but too small", "unclear": unclear}.get(verdict) or (
            f"not clearly above the {percent(view['nep_from_pos'])} that its parts of speech predict"
        )
        said = f"comes nearest: {self._opening(head)}{figures}, {excess(view, metric, units(head))}. That is {reason}."
        return [(head["name"], said + self._afterword(head))]

    def _holds(self, head: Row) -> bool:
        return self.family in families_of(head["role"])

    def _verdict(self, head: Row) -> Verdict:
        if self.family == "copying":
            return copy_verdict(head, self.settings)
        return tag_verdict(self.family, head, self.settings)

    def _opening(self, head: Row) -> str:
        return "" if self.family == "copying" else left_out(head)

    def _afterword(self, head: Row) -> str:
        return ""

    def _view(self, head: Row) -> Row:
        return head if self.family == "copying" else tag_view(head)

    def _reached(self, head: Row) -> float:
        view = self._view(head)
        return float(view[f"{self.metric}_excess"] / max(excess_needed(view, self.metric, self.settings), 1e-9))

    def _needed(self) -> int:
        """The articles that would show an excess of the role's size in the median undecided head, rounded up."""
        level, counts = self.settings.false_discovery_rate / self.tests, []
        for head in self.heads["unclear"]:
            view = self._view(head)
            low, high = (view[f"{self.metric}_excess_{end}"] for end in ("low", "high"))
            needed = articles_needed(units(head), low, high, excess_needed(view, self.metric, self.settings), level)
            counts.append(max(needed, units(head) + 1))
        step = max(10, 10 ** (len(str(int(median(counts)))) - 2))
        return int(ceil(median(counts) / step) * step)
