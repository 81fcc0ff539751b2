"""Two-way attention between an article and a query, from one affinity matrix."""

from torch import nn

from headwise.models.word.dropout import Dropout
from headwise.models.word.multihead import Allowed, Design, Heads, States, split_heads
from headwise.models.word.scores import Scores


class Direction(Heads):
    """One way of reading the affinity matrix. It is given its scores, so it has no queries or keys."""

    def __init__(self, width: int, heads: int, dropout: float, design: Design) -> None:
        super().__init__(heads, dropout, None, design)
        self.value, self.output = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, affinity: Scores, attended: States, allowed: Allowed | None) -> States:
        return self._attend(affinity, self._split(self.value(attended)), allowed, None)[0]


class CoAttention(nn.Module):
    """As in Xiong et al. (2016), the query reads the article, and the article reads the query with what that found."""

    def __init__(self, width: int, heads: int, dropout: float, to_article: Design, to_query: Design) -> None:
        super().__init__()
        self.heads, self.dropout = heads, Dropout(dropout)
        self.article_norm, self.query_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.article, self.query = nn.Linear(width, width), nn.Linear(width, width)
        self.score = to_query.score(width, heads)
        self.to_article = Direction(width, heads, dropout, to_article)
        self.to_query = Direction(width, heads, dropout, to_query)

    def forward(self, states: States, query: States, allowed: Allowed | None, query_allowed: Allowed) -> States:
        article, query = self.article_norm(states), self.query_norm(query)
        affinity = self.score(
            split_heads(self.article(article), self.heads), split_heads(self.query(query), self.heads)
        )
        query = query + self.dropout(self.to_article(affinity.mT, article, allowed))
        return states + self.dropout(self.to_query(affinity, query, query_allowed))
