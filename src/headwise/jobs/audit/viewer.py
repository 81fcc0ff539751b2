"""The articles that an audit's viewer shows, read again and packed for the page."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from headwise.corpus.records import Record
from headwise.errors import HeadwiseError
from headwise.heads.layer import Listener
from headwise.jobs.audit.examples import choose_examples
from headwise.jobs.audit.recording import PLAIN, AuditedArticle
from headwise.models.probes import listen
from headwise.models.summarizer import Summarizer
from headwise.report.packing import Packer

# No further article is shown once those before it have this many words, or characters of packed attention.
WORDS, CHARACTERS = 10_000, 8_000_000
FEWEST_SHOWN = 3  # whatever their size, if the roles call for so many


def asked_for(ids: Sequence[str | int], records: Sequence[Record]) -> list[str]:
    asked, audited = list(dict.fromkeys(map(str, ids))), {record.id for record in records}
    if missing := [name for name in asked if name not in audited]:
        raise HeadwiseError(
            f"The viewer cannot show {missing[0]!r}: none of the {len(records):,} audited articles has that id. "
            f"The first one's is {records[0].id!r}. Check the id and the split, or audit more articles."
        )
    return asked


def viewer_data(
    summarizer: Summarizer,
    items: Mapping[str, AuditedArticle],
    scores: pd.DataFrame,
    heads: pd.DataFrame,
    view: str,
    asked: Sequence[str] = (),
) -> dict[str, Any]:
    """Only now is it known which articles to show, so the model reads those few again.

    Those that the user `asked` for come on top, and change no example.
    """
    shown, examples = choose_examples(scores, heads)
    articles, words, characters = list[dict[str, Any]](), 0, 0
    for name in shown:
        if len(articles) >= FEWEST_SHOWN and (words >= WORDS or characters >= CHARACTERS):
            _, examples = choose_examples(scores, heads, len(articles))
            break
        articles.append(_packed(summarizer, name, items[name], view))
        words += len(items[name].text)
        characters += sum(len(kind["data"]) for kind in articles[-1]["kinds"].values())
    held = {article["id"] for article in articles}
    articles += [_packed(summarizer, name, items[name], view) for name in asked if name not in held]
    return {"examples": examples, "articles": articles, "asked": list(asked)}


def _packed(summarizer: Summarizer, name: str, item: AuditedArticle, view: str) -> dict[str, Any]:
    packer = Packer()
    listeners: list[Listener] = [packer] if view == PLAIN else [lambda layer: None, packer]
    texts, *_ = listen(summarizer, item.text, item.forced, *listeners)
    return packer.article(name, texts, item.tags, item.marks)
