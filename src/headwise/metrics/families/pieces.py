"""A head's favourite token. Only the whole corpus says which it is, so `metrics.favourites` fills this in."""

from headwise.metrics.declaration import Column, Metric

TOP_PIECE = Column(
    "top_piece_share",
    "Top token's share",
    "Of the attention on the article, the share on the one token that gets most.",
    logged=False,
    has_null=True,
    tested=True,
)
METRICS = (Metric(columns=[TOP_PIECE], place=11),)
