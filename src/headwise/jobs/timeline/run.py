"""Audit every checkpoint of every run, and write the timeline's folder."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from headwise.config import Analysis, Decoding
from headwise.config.timeline import TimelineSettings
from headwise.console import say
from headwise.corpus.records import Record
from headwise.errors import HeadwiseError
from headwise.heads.head import Head
from headwise.jobs.sharing import ProcessGroup, SharedWork
from headwise.jobs.summarize.run import summarize_all
from headwise.jobs.timeline.articles import Articles
from headwise.jobs.timeline.folder import Timeline
from headwise.jobs.timeline.page import write_timeline_report
from headwise.jobs.timeline.reliance import MODE, heads_to_follow, measure_reliance
from headwise.jobs.timeline.scoring import score_checkpoint
from headwise.jobs.timeline.sources import Checkpoint, Series
from headwise.jobs.timeline.tables import MeasuredRun, timeline_tables
from headwise.models.summarizer import Summarizer
from headwise.report.formatting import duration
from headwise.results.staging import claimed
from headwise.results.versions import versions
from headwise.tagging.taggers import Taggers
from headwise.tagging.tagset import Tags


@dataclass(frozen=True, kw_only=True)
class TimelineOptions:
    max_words: int | None = None  # by default the model's own
    analysis: Analysis = field(default_factory=Analysis)
    budget: TimelineSettings = field(default_factory=TimelineSettings)


def run_timeline(
    runs: Mapping[str, Series],
    records: Sequence[Record],
    taggers: Taggers | None,
    out: Path,
    options: TimelineOptions,
    *,
    corpus: Mapping[str, Any],
    tags: Sequence[Tags] | None = None,
    summaries: Sequence[str] | None = None,
    unfinished: Path | None = None,
) -> Timeline:
    """`runs` are seeds of one model. Without `summaries` the references are forced, and without those the summaries
    that the first run's last checkpoint writes.

    A stopped timeline resumes, from work that lies beside `out` or in the folder `unfinished`.
    Under torchrun the processes share the articles, and the first writes the folder.
    """
    with claimed(out, Timeline.WHAT):
        # The norm-weighted view is an audit of its own, and has no timeline.
        analysis = options.analysis.model_copy(update={"norm_weighted": False})
        reference = next(iter(runs.values())).checkpoints[-1]
        summarizer = reference.load()
        if not summarizer.kinds:
            raise HeadwiseError(f"{reference} has no attention heads, and so no timeline.")
        root = (unfinished or out.resolve().parent) / f".{out.resolve().name}.unfinished"
        works, max_words = _Works(root, ProcessGroup(summarizer)), options.max_words or summarizer.max_words
        articles, forced = _read(summarizer, records, taggers, tags, summaries, max_words, analysis, works)
        del summarizer
        total = sum(len(series.checkpoints) for series in runs.values())
        walk = _Walk(articles, reference, analysis, options.budget, works, _announcer(total, works.team))
        measured = {name: walk.through(name, series) for name, series in runs.items()}
        if works.team.rank == 0:
            tables, found = timeline_tables(
                measured, tagged=bool(taggers) and len(articles.different) >= analysis.min_articles
            )
            settings = options.budget.model_dump(exclude={"articles"}) | {"mode": MODE, "max_words": max_words}
            run = {
                **found,
                "corpus": dict(corpus),
                "articles": len(articles.items),
                "units": len(articles.different),
                "counts": articles.counts(),
                "taggers": taggers and taggers.describe(),
                "summaries": forced,
                "settings": settings | {"analysis": analysis.model_dump()},
            }
            with Timeline.writing(out, run, tables, versions()) as folder:
                write_timeline_report(Timeline(folder))
        works.finish()
    return Timeline(out)


class _Works:
    """The unfinished work of each checkpoint, in one hidden folder."""

    def __init__(self, root: Path, team: ProcessGroup) -> None:
        self.root, self.team = root, team
        self.opened: dict[Path, SharedWork] = {}

    def open(self, name: str, summarizer: Summarizer, inputs: object) -> SharedWork:
        """Equal weights share their work, as the step 0 of fine-tuned seeds does."""
        parts = summarizer.parts()  # weights that are offloaded have no digest, and would pass for equal
        unknown = parts is None or any(weight.is_meta for weight in parts.network.parameters())
        work = SharedWork(self.root / name, self.team, summarizer, [inputs, name if unknown else None])
        self.opened.setdefault(work.folder, work)
        return next(each for each in self.opened.values() if each.folder.name == work.folder.name)

    def finish(self) -> None:
        for work in self.opened.values():
            work.finish()
        with suppress(OSError):  # it still holds another run's work
            self.root.rmdir()


def _read(
    summarizer: Summarizer,
    records: Sequence[Record],
    taggers: Taggers | None,
    tags: Sequence[Tags] | None,
    summaries: Sequence[str] | None,
    max_words: int,
    analysis: Analysis,
    works: _Works,
) -> tuple[Articles, str]:
    """The articles, and where their forced summaries come from."""
    cut, team, forced = [record.text(max_words) for record in records], works.team, "given"
    texts, references = [summarizer.readable(text) for text in cut], [record.summary for record in records]
    if None not in references and (summaries is None or list(summaries) == references):
        summaries, forced = list(map(str, references)), "references"
    if summaries is None:
        inputs = [[(text.text, text.query, text.columns) for text in texts], summarizer.decoding_settings()]
        work = works.open("summaries", summarizer, [*inputs, analysis.batch_size])
        summaries, forced = summarize_all(summarizer, texts, Decoding(), analysis.batch_size, work), "own"
    if taggers and tags is None:
        taggers.tag(cut[team.rank :: team.size] if team.size > 1 else [])  # the cache passes them on to the others
        team.wait()
        tags = taggers.tag(cut)
    return Articles.read_by(summarizer, records, cut, tags if taggers else None, summaries), forced


@dataclass(frozen=True)
class _Walk:
    articles: Articles
    reference: Checkpoint
    analysis: Analysis
    budget: TimelineSettings
    works: _Works
    announce: Callable[[str], None]

    def through(self, name: str, series: Series) -> MeasuredRun:
        """The first checkpoint comes first, since distances are from it. The last chooses the heads to ablate."""
        first, *between, last = series.checkpoints
        start, at_first = self._score(name, first, self._load(first), None)
        summarizer = self._load(last)
        work, at_last = self._score(name, last, summarizer, start)
        facts, followed = summarizer.facts, []
        if self.budget.exact_articles:
            followed = heads_to_follow(summarizer, at_last, self.budget.exact_heads, self.articles, work)
        tables = {last.step: at_last.join(self._reliance(summarizer, followed, work))}
        for checkpoint in (*between, first):
            del summarizer  # one model at a time
            summarizer = self._load(checkpoint)
            work, heads = (start, at_first) if checkpoint is first else self._score(name, checkpoint, summarizer, start)
            tables[checkpoint.step] = heads.join(self._reliance(summarizer, followed, work))
        return MeasuredRun(series, dict(sorted(tables.items())), followed, facts)

    def _load(self, checkpoint: Checkpoint) -> Summarizer:
        summarizer = checkpoint.load()
        self.articles.check_read_alike(summarizer, checkpoint, self.reference)
        ProcessGroup(summarizer)  # moves it to this process's device
        return summarizer

    def _score(
        self, name: str, checkpoint: Checkpoint, summarizer: Summarizer, start: SharedWork | None
    ) -> tuple[SharedWork, pd.DataFrame]:
        self.announce(f"{name}, step {checkpoint.step}")
        first = start.folder if start else None
        inputs = [self.articles.digest, self.analysis.model_dump(), first and first.name]
        work = self.works.open(f"{name.replace('/', '-')}-{checkpoint.step}", summarizer, inputs)
        return work, score_checkpoint(summarizer, self.articles, self.analysis, work, first)

    def _reliance(self, summarizer: Summarizer, heads: Sequence[Head], work: SharedWork) -> pd.DataFrame:
        count = self.budget.exact_articles
        return measure_reliance(summarizer, heads, count, self.articles, self.analysis.resamples, work)


def _announcer(total: int, team: ProcessGroup) -> Callable[[str], None]:
    """The time left goes by the last three checkpoints, since those before may have been resumed."""
    starts: list[float] = []

    def announce(checkpoint: str) -> None:
        starts.append(time.monotonic())
        recent = starts[-4:]
        left = (recent[-1] - recent[0]) / max(1, len(recent) - 1) * (total - len(starts) + 1)
        if team.rank == 0:
            say(f"Checkpoint {len(starts)} of {total}: {checkpoint}." + f" About {duration(left)} left." * bool(left))

    return announce
