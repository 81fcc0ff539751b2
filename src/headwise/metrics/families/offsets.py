"""Where a row's largest weight lies, relative to the word that attends."""

from typing import TYPE_CHECKING

from headwise.metrics.declaration import Column, Metric

if TYPE_CHECKING:
    from torch import Tensor

    from headwise.heads.layer import WordPair, WordRows

OFFSETS = {"offset_m2": -2, "offset_m1": -1, "offset_0": 0, "offset_p1": 1, "offset_p2": 2}
NEIGHBOR = Column("neighbor_ratio", "Neighbour ratio", "The share of words whose most attended word is a neighbour.")


def offsets(rows: "WordRows") -> "dict[str, Tensor]":
    top = rows.largest[1]
    if rows.words is None:
        hits = {offset: top == rows.row_words + offset for offset in OFFSETS.values()}
        neighbor = hits[-1] | hits[1]
    else:
        hits = _same_word(top, rows.row_words, rows.words)
        neighbor = hits[-1] | hits[0] | hits[1]
    found = {NEIGHBOR.name: neighbor} | {name: hits[offset] for name, offset in OFFSETS.items()}
    return {name: rows.where_it_reads(values) for name, values in found.items()}


def _same_word(top: "Tensor", row_words: "Tensor", words: "WordPair") -> "dict[int, Tensor]":
    """For each offset d, whether row t's most attended word is the same word as attending word t + d."""
    ids: dict[str, int] = {}
    attended = top.new_tensor([ids.setdefault(word.lower(), len(ids)) for word in words[1]])[top]
    # -1 matches no attended word. Two stand at each end, for the offsets that pass it.
    written = top.new_tensor([-1, -1, *(ids.get(word.lower(), -1) for word in words[0]), -1, -1])
    return {offset: attended == written[row_words + 2 + offset] for offset in OFFSETS.values()}


METRICS = (Metric(columns=[NEIGHBOR, *map(Column, OFFSETS)], of_rows=offsets, place=2, required=True),)
