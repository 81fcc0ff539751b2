"""The table of scores, one row per article and head, filled as the articles come."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from headwise.heads.alignment import WordAttention
from headwise.heads.head import Head, Kind
from headwise.heads.recorded import ArticleAttention
from headwise.metrics.layout import Layout
from headwise.metrics.null import choose_partners, null_metrics
from headwise.metrics.row_metrics import ROW_METRICS, WordPair, row_metrics
from headwise.metrics.tags import TAG_METRICS, nep_from_pos, observed_metrics, overall_attention

NULLS = tuple(f"{name}_null" for name in TAG_METRICS)
SCORE_COLUMNS = (*TAG_METRICS, *NULLS, "nep_from_pos", *ROW_METRICS, "total_mass", "rows")


class ScoreTable:
    """The null needs other articles' tags, so every layout is given first. Attention is reduced and let go."""

    def __init__(self, kinds: Sequence[Kind], layouts: Mapping[str, Layout], partners: int) -> None:
        self.kinds, self.layouts = kinds, layouts
        self.partners = choose_partners({name: len(layout) for name, layout in layouts.items()}, partners)
        self.heads = [head for kind in kinds for head in kind.all_heads()]
        self.rows = {name: row for row, name in enumerate(layouts)}
        self.values = np.full((len(SCORE_COLUMNS), len(layouts), len(self.heads)), np.nan, dtype=np.float32)

    def add_reading(self, article: str, reading: ArticleAttention) -> None:
        texts = {"article": reading.article, "summary": reading.summary, "query": reading.query}
        words = {side: text.words for side, text in texts.items() if text is not None}
        for kind in self.kinds:
            cross = None if kind.queries == kind.keys else (words[kind.queries], words[kind.keys])
            self.add(article, kind, reading.attention[kind.name], cross)

    def add(self, article: str, kind: Kind, attention: WordAttention, cross: WordPair | None) -> None:
        heads, rows = attention.special.shape
        found = row_metrics(attention, cross, self._visible(article, kind, attention)) | {"rows": np.full(heads, rows)}
        if kind.keys == "article":
            layout, mass = self.layouts[article], overall_attention(attention.weights)
            partners = [self.layouts[name] for name in self.partners[article]]
            found |= dict(zip(TAG_METRICS, observed_metrics(mass, layout).T, strict=True))
            found |= dict(zip(NULLS, null_metrics(mass, layout, partners).T, strict=True))
            found["nep_from_pos"] = nep_from_pos(mass, layout)
        first = self.heads.index(Head(kind.name, 0, 0))
        for name, values in found.items():
            self.values[SCORE_COLUMNS.index(name), self.rows[article], first : first + heads] = values

    def _visible(self, article: str, kind: Kind, attention: WordAttention) -> np.ndarray | None:
        """A word without pieces is seen by no row, and a summary's word only from itself on."""
        if kind.keys == "summary":
            words, rows = np.arange(attention.weights.shape[2]), attention.row_words
            return np.isin(words, rows) & (words <= rows[:, None])
        return self.layouts[article].pieces[None] > 0 if kind.keys == "article" else None

    def frame(self) -> pd.DataFrame:
        frame = pd.DataFrame(self.values.reshape(len(SCORE_COLUMNS), -1).T, columns=list(SCORE_COLUMNS), copy=False)
        heads = pd.DataFrame(self.heads, columns=Head._fields).astype({"kind": str, "layer": int, "head": int})
        heads = heads.iloc[np.tile(np.arange(len(self.heads)), len(self.rows))]
        heads.insert(0, "id", pd.Series(list(self.rows), dtype=str).repeat(len(self.heads)).array)
        return pd.concat([heads.reset_index(drop=True), frame], axis=1)
