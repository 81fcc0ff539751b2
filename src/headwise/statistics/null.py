"""The null: what a head would score if it knew positions and piece counts, but nothing of tags."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from headwise.files import digest


def choose_partners(
    lengths: Mapping[str, int], count: int, units: Mapping[str, int] | None = None
) -> dict[str, list[str]]:
    """Each article's nearest others, in the order of length and then of a hash of the id.

    Only the set of articles matters: their order and their batching change nothing.
    Copies share a number in `units`. One stands for them all, and they are never each other's partner.
    """
    unit = units or {name: number for number, name in enumerate(lengths)}
    first: dict[int, str] = {}
    for name in sorted(lengths, key=lambda name: (lengths[name], digest(name))):
        first.setdefault(unit[name], name)
    order, partners = list(first.values()), {}
    for rank, name in enumerate(order):
        start = max(0, min(rank - count // 2, len(order) - count - 1))
        partners[name] = [other for other in order[start : start + count + 1] if other != name]
    return {name: partners[first[unit[name]]] for name in lengths}


def moved_onto_partners(
    mass: Float[np.ndarray, "head word"],
    pieces: Float[np.ndarray, " word"],
    partner_pieces: Float[np.ndarray, "partner word"],
    partner_classes: Float[np.ndarray, "partner word class"],
) -> Float[np.ndarray, "partner head class"]:
    """The attention on each class of words, had each piece kept its position and the words been the partner's."""
    return (mass / np.where(pieces > 0, pieces, 1)) @ (partner_classes * partner_pieces[..., None])
