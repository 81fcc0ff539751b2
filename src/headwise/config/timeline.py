"""The settings of a timeline."""

from headwise.config.base import Count, Positive, Settings


class TimelineSettings(Settings):
    """Each checkpoint costs this much. The command takes its articles from its own options."""

    articles: Positive = 100
    exact_articles: Count = 10
    exact_heads: Positive = 24
