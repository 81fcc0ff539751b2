"""The articles that an audit's viewer shows, read again and packed for the page."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from headwise.jobs.audit.examples import choose_examples
from headwise.jobs.audit.recording import PLAIN, AuditedArticle, views_of
from headwise.models.probes import probe
from headwise.models.summarizer import Summarizer
from headwise.report.packing import pack_article


def viewer_data(
    summarizer: Summarizer, items: Mapping[str, AuditedArticle], scores: pd.DataFrame, heads: pd.DataFrame, view: str
) -> dict[str, Any]:
    """Only now is it known which articles to show, so the model reads those few again."""
    shown, examples = choose_examples(scores, heads)
    readings = (
        views_of(probe(summarizer, items[name].text, items[name].forced, view != PLAIN))[view] for name in shown
    )
    articles = [
        pack_article(name, reading, items[name].tags, summarizer.kinds)
        for name, reading in zip(shown, readings, strict=True)
    ]
    return {"examples": examples, "articles": articles}
