"""An audit's passes over its articles: attention is recorded, reduced to scores, and let go."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd

from headwise.config import Analysis
from headwise.corpus.records import Record
from headwise.heads.layer import LayerAttention, Listener
from headwise.heads.recorded import ArticleAttention, ForcedTexts, WordRecorder
from headwise.jobs.audit.row_sample import choose_sample, sampled_words
from headwise.jobs.sharing import Arrays, SharedWork, chunked
from headwise.metrics.families.repeats import LENGTH, SEEDS
from headwise.metrics.families.tags import normalised
from headwise.metrics.favourites import AttendedTokens, Favourites, find_favourites
from headwise.metrics.head_table import with_favourites
from headwise.metrics.layout import Layout
from headwise.metrics.position_check import own_word_shares, position_table
from headwise.metrics.registry import METRICS
from headwise.metrics.score_table import ScoreTable
from headwise.models.probes import Probed, listen
from headwise.models.summarizer import Summarizer
from headwise.models.summary import Summary
from headwise.statistics.over_articles import unit_means
from headwise.tagging.classes.marking import Marks
from headwise.tagging.tagset import Tags
from headwise.text.sentences import lead
from headwise.text.words import Text

ARTICLES_PER_CHUNK = 16
_TASK = "scoring heads"
PLAIN, NORM = "attention", "norm"  # the two views of a head


@dataclass(frozen=True)
class AuditedArticle:
    """An article as the model read it, with its tags and its summary."""

    record: Record
    text: Text
    tags: Tags | None
    summary: str
    written: Summary | None = None  # if the model wrote it
    marks: Marks = field(default_factory=dict)

    @property
    def forced(self) -> Summary:
        return self.written or Summary(self.summary)

    @property
    def for_matching(self) -> Summary:
        """The reference, or without one the lead, so that the rows of different models line up."""
        return Summary(lead(self.text.text) if self.record.summary is None else self.record.summary)


@dataclass(frozen=True)
class Recorded:
    scores: dict[str, pd.DataFrame]  # by view
    positions: pd.DataFrame
    summary_words: int  # that the model read
    rows: Mapping[str, Mapping[str, Arrays]] = field(default_factory=dict)  # for matching, by article and view
    favourites: Mapping[str, Favourites] = field(default_factory=dict)  # by view


def _views(analysis: Analysis) -> tuple[str, ...]:
    return (PLAIN, NORM) if analysis.norm_weighted else (PLAIN,)


def views_of(probed: Probed) -> dict[str, ArticleAttention]:
    return {PLAIN: probed.reading} | ({NORM: probed.norm_weighted} if probed.norm_weighted else {})


def record_scores(
    summarizer: Summarizer,
    items: Mapping[str, AuditedArticle],
    layouts: Mapping[str, Layout],
    analysis: Analysis,
    work: SharedWork,
    units: Mapping[str, int] | None = None,
) -> Recorded:
    """What is too large to hold for every article lies in the finished chunks, as `PLACE/VIEW/PART/NAME`."""
    ordered = sorted(items)  # so that the articles' order changes no interval
    places = {name: place for place, name in enumerate(ordered)}
    units = units or places
    tables = {view: ScoreTable(summarizer.kinds, layouts, analysis.partners, units) for view in _views(analysis)}
    rows = tables[PLAIN].rows
    ready = {name for name in _matched(summarizer, items, analysis) if items[name].forced == items[name].for_matching}

    def score(names: Sequence[str]) -> Arrays:
        words, shares, kept = [], [], dict[str, np.ndarray]()

        def keep(name: str, view: str, part: str, arrays: Arrays) -> None:
            kept.update({f"{places[name]}/{view}/{part}/{key}": values for key, values in arrays.items()})

        def keep_tokens(name: str, view: str, found: AttendedTokens) -> None:
            keep(name, view, "tokens", _stored(found))

        for name in names:
            recorders = _row_recorders(name, analysis) if name in ready else {}
            with ExitStack() as scoring:
                listeners = []
                for view, table in tables.items():
                    scorer = scoring.enter_context(table.scoring(name, partial(keep_tokens, name, view)))
                    listeners.append(partial(_both, scorer, recorders.get(view)))
                texts, inputs, states = listen(summarizer, items[name].text, items[name].forced, *listeners)
            for view, recorder in recorders.items():
                keep(name, view, "rows", _kept_rows(summarizer, recorder, texts))
            words.append(len(texts.summary))
            shares.append(np.zeros((0, 2)) if inputs is None else own_word_shares(inputs, states))
        values = {view: table.values[:, [rows[name] for name in names]] for view, table in tables.items()}
        return {**values, **kept, "words": np.array(words), "shares": np.stack(shares)}

    chunks, shares, words, matched = chunked(ordered, ARTICLES_PER_CHUNK), [], 0, {}
    for names, done in zip(chunks, work.map(_TASK, chunks, score), strict=True):
        for view, table in tables.items():
            table.values[:, [rows[name] for name in names]] = done[view]
        for name in ready.intersection(names):
            matched[name] = {view: _under(f"{places[name]}/{view}/rows/", done) for view in tables}
        shares.append(done["shares"])
        words += int(done["words"].sum())

    def attended(view: str) -> Iterator[tuple[str, AttendedTokens]]:
        for names, done in zip(chunks, work.again(_TASK, len(chunks)), strict=True):
            for name in names:
                yield name, _restored(_under(f"{places[name]}/{view}/tokens/", done), items[name].text)

    favourites = {
        view: find_favourites(partial(attended, view), layouts, table.partners, units, len(table.heads), analysis)
        for view, table in tables.items()
        if work.team.rank == 0 and any(kind.keys == "article" for kind in summarizer.kinds)
    }
    own = np.concatenate(shares)
    by_unit = unit_means(own.reshape(len(own), -1), np.array([units[name] for name in ordered]))
    positions = position_table(by_unit.reshape(len(by_unit), *own.shape[1:]), analysis.resamples)
    scores = {view: with_favourites(table.frame(), favourites.get(view)) for view, table in tables.items()}
    return Recorded(scores, positions, words, matched, favourites)


def _stored(found: AttendedTokens) -> Arrays:
    """In half precision, as multiples of the mean weight, since its smallest numbers are coarse."""
    mass = (found.mass * min(len(found.tokens), 1 << 15)).astype(np.float16)
    return {
        "tokens": np.array(json.dumps(found.tokens).encode()),
        "word": found.word,
        "pieces": found.pieces,
        "mass": mass,
    }


def _restored(arrays: Arrays, text: Text) -> AttendedTokens:
    mass = np.nan_to_num(normalised(arrays["mass"].astype(float)))
    return AttendedTokens(text.words, json.loads(arrays["tokens"].item()), arrays["word"], arrays["pieces"], mass)


def record_repeats(summarizer: Summarizer) -> dict[str, np.ndarray]:
    """Each head's scores on repeated random tokens, averaged over the seeds. Only a decoder-only model has any."""
    found: dict[str, list[np.ndarray]] = {}
    for seed in SEEDS:
        if (attention := summarizer.attention_on_repeats(LENGTH, seed)) is None:
            break
        for measure in (metric.of_repeats for metric in METRICS if metric.of_repeats):
            for name, values in measure(attention.detach()).items():
                found.setdefault(name, []).append(values.cpu().numpy())
    return {name: np.stack(values).astype(float).mean(0) for name, values in found.items()}


def record_rows(
    summarizer: Summarizer,
    items: Mapping[str, AuditedArticle],
    analysis: Analysis,
    kept: Mapping[str, Mapping[str, Arrays]] | None = None,
) -> dict[str, Arrays]:
    """By view, the arrays of rows.npz. Only the articles whose rows the scored pass has not `kept` are read again."""
    found: dict[str, dict[str, np.ndarray]] = {view: {} for view in (PLAIN, NORM)}
    for name in _matched(summarizer, items, analysis):
        views, line = (kept or {}).get(name), list(items).index(name)
        if not views or not views[PLAIN]:
            recorders = _row_recorders(name, analysis)
            texts, *_ = listen(summarizer, items[name].text, items[name].for_matching.text, *recorders.values())
            views = {view: _kept_rows(summarizer, recorder, texts) for view, recorder in recorders.items()}
        for view, arrays in views.items():
            found[view] |= {f"{line}.{part}": values for part, values in arrays.items()}
    return dict(found)


def _matched(summarizer: Summarizer, items: Mapping[str, AuditedArticle], analysis: Analysis) -> list[str]:
    return choose_sample(list(items), analysis.match_articles) if summarizer.kinds else []


def _row_recorders(name: str, analysis: Analysis) -> dict[str, WordRecorder]:
    return {view: WordRecorder(partial(sampled_words, name)) for view in _views(analysis)}


def _kept_rows(summarizer: Summarizer, recorder: WordRecorder, texts: ForcedTexts) -> Arrays:
    found: dict[str, np.ndarray] = {}
    for kind, rows in recorder.attention(summarizer.kinds, texts).attention.items():
        found |= {f"{kind}.weights": rows.weights.astype(np.float16), f"{kind}.words": rows.row_words}
    return found


def _both(first: Listener, second: Listener | None, layer: LayerAttention) -> None:
    first(layer)
    if second:
        second(layer)


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): values for name, values in arrays.items() if name.startswith(prefix)}
