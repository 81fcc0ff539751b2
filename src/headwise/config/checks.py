"""The settings of what a study asks about single summaries."""

from typing import Annotated

from pydantic import Field

from headwise.config.base import Count, Settings


class FaithfulnessCheck(Settings):
    articles: Count = 0  # the first so many that each run's audit has


class Explanations(Settings):
    ids: Annotated[list[str | Count], Field(max_length=1000)] = []  # of test articles
    riskiest: Annotated[int, Field(ge=0, le=1000)] = 0  # and so many of those that the faithfulness check puts first
