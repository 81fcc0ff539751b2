"""Local attention, as LongT5's and LED's encoders hold it: a row has weights for a band of keys and a few global ones.

Listeners and edits see ordinary rows with a weight for every key, a block of rows at a time.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from headwise.errors import HeadwiseError
from headwise.heads.edits import HeadEdit, Site
from headwise.heads.layer import BLOCK

_MASKED = -1e9  # LongT5 masks a score by adding -1e10, and LED by adding the lowest number of its type


@dataclass(frozen=True)
class Band:
    """A query's weights lie in slots, and `keys_of` says which key is in each."""

    weights: Float[Tensor, "batch head query slot"]
    scores: Float[Tensor, "batch query slot"]  # of any one head, before the softmax
    keys_of: Callable[[Int[Tensor, " query"]], Int[Tensor, "#batch query slot"]]
    keys: int

    def rows(self, queries: Int[Tensor, " query"]) -> Float[Tensor, "head query key"]:
        """The first article's."""
        queries = queries.to(self.weights.device)
        return self._spread(self.weights[0][:, queries], self._places(queries)[:1])

    def allowed(self, queries: Int[Tensor, " query"]) -> Bool[Tensor, "query key"]:
        """The first article's."""
        queries = queries.to(self.weights.device)
        return self._spread(_is_open(self.scores[:1, queries]).float(), self._places(queries)[:1])[0] > 0

    def edited(self, edits: Mapping[int, HeadEdit]) -> "Band":
        heads = enumerate(self.weights.unbind(1))
        found = [self._edit(edits[head], own) if head in edits else own for head, own in heads]
        return replace(self, weights=torch.stack(found, 1))

    def _edit(self, edit: HeadEdit, weights: Float[Tensor, "batch query slot"]) -> Tensor:
        blocks = []
        for queries in torch.arange(weights.shape[1], device=weights.device).split(max(1, BLOCK // self.keys)):
            own, places, is_open = weights[:, queries], self._places(queries), _is_open(self.scores[:, queries])
            allowed = self._spread(is_open.to(own.dtype), places) > 0
            rows = edit(self._spread(own * is_open, places), Site(allowed, None))
            is_token = allowed.any(-1, keepdim=True)  # and not padding
            if ((rows != 0) & is_token & ~allowed).any():
                raise HeadwiseError(
                    f"The edit {type(edit).__name__} must give numbers, and only to tokens in a local head's window. "
                    "Keep its weights to `site.allowed`."
                )
            blocks.append(torch.where(is_token, rows.gather(2, places).to(own.dtype) * is_open, own))
        return torch.cat(blocks, 1)

    def _places(self, queries: Int[Tensor, " query"]) -> Int[Tensor, "batch query slot"]:
        """A slot that lies past an end of the text is masked, so it may stand for any key."""
        return self.keys_of(queries).clamp(0, self.keys - 1).expand(len(self.weights), -1, -1)

    def _spread(self, slots: Float[Tensor, "any query slot"], places: Int[Tensor, "#any query slot"]) -> Tensor:
        return slots.new_zeros(*slots.shape[:2], self.keys).scatter_add(2, places.expand_as(slots), slots)


def _is_open(scores: Tensor) -> Bool[Tensor, "..."]:
    return scores > max(_MASKED, torch.finfo(scores.dtype).min / 2)


def block_band(weights: Float[Tensor, "batch block head query slot"], scores: Tensor, tokens: int) -> Band:
    """LongT5's: a block of queries has the keys of three blocks, and then any transient global keys.

    Those each sum up a run of tokens. They are numbered after the last token, and so belong to no word.
    """
    size, slots = weights.shape[3], torch.arange(weights.shape[4], device=weights.device)

    def keys_of(queries: Tensor) -> Tensor:
        local = ((queries[:, None] // size - 1) * size + slots).clamp_max(tokens - 1)
        return torch.where(slots < 3 * size, local, tokens + slots - 3 * size)[None]

    by_query = weights.transpose(1, 2).flatten(2, 3)
    return Band(by_query, scores[:, :, 0].flatten(1, 2), keys_of, tokens + len(slots) - 3 * size)


def sliding_band(
    weights: Float[Tensor, "batch query head slot"],
    scores: Tensor,
    global_keys: Int[Tensor, "batch global"],
    is_padding: Bool[Tensor, "batch query"],
) -> Band:
    """LED's: a query has the global keys, and then a window with itself in the middle."""
    reach = (weights.shape[3] - global_keys.shape[1]) // 2
    offsets = torch.arange(-reach, reach + 1, device=weights.device)

    def keys_of(queries: Tensor) -> Tensor:
        window = (queries[:, None] + offsets).expand(len(weights), -1, -1)
        return torch.cat([global_keys[:, None].expand(-1, len(queries), -1), window], 2)

    open_scores = scores[:, :, 0].masked_fill(is_padding[..., None], -torch.inf)
    return Band(weights.transpose(1, 2), open_scores, keys_of, weights.shape[1])
