"""From a head's means and tests to its roles. A role needs size as well as significance."""

from collections.abc import Mapping
from typing import Any

from headwise.config import Analysis
from headwise.metrics.families.offsets import NEIGHBOR


def roles_of(head: Mapping[str, Any], settings: Analysis) -> list[str]:
    """`head` is a row of heads.csv. A comparison with a missing value is false, so it gives no role."""
    if head["special_mass"] > settings.sink_mass:
        return ["sink"]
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


def role_metric(role: str) -> str:
    """The score that says how well an article shows a role."""
    return {"positional": NEIGHBOR.name, "pos": "pos_kl", "entity": "nep", "sink": "special_mass"}[role.split(":")[0]]
