"""One article's attention, small enough to embed in a page. static/unpack.js reads it back.

Every weight takes one byte, on a square-root scale. A head's overall attention is kept for every word.
Of each row, only the largest weights are kept: as many as the budget allows. Scores never use these copies.
"""

import base64
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from headwise.heads.alignment import WordAttention
from headwise.heads.head import Kind
from headwise.heads.recorded import ArticleAttention
from headwise.metrics.families.tags import overall_attention
from headwise.tagging.tagset import Tags
from headwise.text.words import Text

BUDGET = 460_000  # characters an article. A model with hundreds of heads passes it even at the last of the steps.
# Weights kept per row, in cross-attention and in self-attention.
STEPS = ((128, 32), (64, 16), (48, 8), (32, 5), (24, 4), (16, 3), (12, 2))


def pack_article(name: str, reading: ArticleAttention, tags: Tags, kinds: Sequence[Kind]) -> dict[str, Any]:
    for step in STEPS:
        kept = {
            kind: min(step[kind.queries == kind.keys], reading.attention[kind.name].weights.shape[2]) for kind in kinds
        }
        weights = sum(reading.attention[kind.name].special.size * count for kind, count in kept.items())
        if weights > BUDGET and step != STEPS[-1]:  # hopeless: a weight and its place take over a character
            continue
        packed = {kind.name: _pack_kind(reading.attention[kind.name], count) for kind, count in kept.items()}
        if sum(len(part["data"]) for part in packed.values()) <= BUDGET:
            break
    gate = None if reading.copy_gate is None else reading.copy_gate.astype(float).round(3).tolist()
    return {
        "id": name,
        "article": {**_pack_text(reading.article), "pos": tags.pos, "ner": tags.ner},
        "summary": {**_pack_text(reading.summary), "copy": gate},
        **({} if reading.query is None else {"query": _pack_text(reading.query)}),
        "kinds": packed,
    }


def _pack_text(text: Text) -> dict[str, list[str]]:
    """Words and the gaps before them, since a browser counts offsets differently."""
    ends = [0, *(end for _, end in text.offsets)]
    return {"words": text.words, "gaps": [text.text[ends[n] : start] for n, (start, _) in enumerate(text.offsets)]}


def _pack_kind(attention: WordAttention, kept: int) -> dict[str, Any]:
    overall = np.nan_to_num(overall_attention(attention.weights))
    peaks = overall.max(1, initial=0)
    largest, places = (part.numpy() for part in torch.from_numpy(attention.weights).topk(kept))
    levels = _bytes(largest)
    # Places count from the row's own word, which makes a positional head's nearly free to compress.
    places = np.where(levels > 0, (places - attention.row_words[:, None]) % max(1, overall.shape[1]), 0)
    planes = (
        _bytes(overall / np.maximum(peaks, 1e-12)[:, None]),
        _bytes(attention.special),
        *(plane.transpose(0, 2, 1) for plane in (levels, places % 256, places // 256)),
    )
    data = zlib.compress(b"".join(plane.astype(np.uint8).tobytes() for plane in planes))
    return {
        "kept": kept,
        "rows": attention.row_words.tolist(),
        "peaks": peaks.round(5).tolist(),
        "data": base64.b64encode(data).decode(),
    }


def _bytes(weights: np.ndarray) -> np.ndarray:
    return np.rint(255 * np.sqrt(weights.clip(0, 1))).astype(np.uint8)
