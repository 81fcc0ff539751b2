"""From a head's means and tests to its roles. A role needs size as well as significance."""

from collections import defaultdict
from collections.abc import Mapping
from math import isnan, nan
from typing import Any, NamedTuple

from headwise.config import Analysis
from headwise.metrics.families.offsets import NEIGHBOR

FEWEST_TESTED = 5  # articles, for a test that `min_articles` does not govern


class Family(NamedTuple):
    strength: str  # the column of heads.csv that ranks its heads
    shown_by: str  # the score that says how well an article shows it


# A role is its family's name, alone or before a colon. Those that are found on random tokens have no score for an
# article, and take the nearest: on real text, an induction head copies.
FAMILIES = {
    "positional": Family(NEIGHBOR.name, NEIGHBOR.name),
    "pos": Family("pos_kl_excess", "pos_kl"),
    "entity": Family("nep_excess", "nep"),
    "copying": Family("copy_score", "copy_score"),
    "previous": Family("previous_score", "summary_mass"),
    "duplicate": Family("duplicate_score", NEIGHBOR.name),
    "induction": Family("induction_score", "copy_score"),
    "sink": Family("special_mass", "special_mass"),
}
ON_REPEATS = ("previous", "duplicate", "induction")


def roles_of(head: Mapping[str, Any], settings: Analysis) -> list[str]:
    """`head` is a row of heads.csv. A comparison with a missing value is false, so it gives no role."""
    head = defaultdict(lambda: nan, head)
    # These say what a head does when it acts. They hold even if it rests on the first token most of the time.
    acts = [role for role in ON_REPEATS if head[f"{role}_score"] >= settings.repeat_score]
    copies = head["copy_score"] >= settings.copy_score and head["copy_score_q"] <= settings.false_discovery_rate
    if copies and head["articles"] >= min(FEWEST_TESTED, settings.min_articles):
        acts.insert(0, "copying")
    if reads_article(head, settings):
        return [*_on_words(head, settings), *acts]
    return acts or ["sink"] * bool(head["special_mass"] > settings.sink_mass)


def reads_article(head: Mapping[str, Any], settings: Analysis) -> bool:
    """Whether enough attention is on the words for a figure that is scaled to them to describe the head."""
    decoder_only = not isnan(head.get("summary_mass", nan))
    elsewhere = decoder_only and head["article_mass"] < settings.article_mass
    return not (head["special_mass"] > settings.sink_mass or elsewhere)


def _on_words(head: Mapping[str, Any], settings: Analysis) -> list[str]:
    roles = ["positional"] if head[NEIGHBOR.name] >= settings.positional_ratio else []
    if head["articles"] < settings.min_articles:
        return roles
    rate = settings.false_discovery_rate
    if head["pos_kl_excess"] >= settings.pos_kl_excess and head["pos_kl_q"] <= rate:
        roles.append(f"pos:{head['excess_pos']}")
    large = head["nep"] >= settings.nep_ratio * head["nep_null"]
    if large and head["nep_q"] <= rate and head["nep_beyond_pos_q"] <= rate:
        roles.append(f"entity:{head['excess_ne']}")
    return roles


def family_of(role: str) -> str:
    return role.partition(":")[0]


def families_of(roles: str) -> set[str]:
    """Of a cell of the column `role`."""
    return set(map(family_of, roles.split()))


def role_metric(role: str) -> str:
    """The score that says how well an article shows a role."""
    return FAMILIES[family_of(role)].shown_by
