"""Runs an audit: it summarizes the articles, records the model's attention, and scores every head."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from headwise.config import Analysis
from headwise.console import say
from headwise.corpus.options import ReadOptions
from headwise.corpus.records import Record
from headwise.effects.states import NEEDS_VALUES
from headwise.effects.use import can_measure_use
from headwise.errors import HeadwiseError
from headwise.files import digest, write_json
from headwise.jobs.audit.report import Audit
from headwise.jobs.audit.report_files import are_references
from headwise.jobs.audit.run_packing import Packer
from headwise.jobs.audit.run_viewer import PACKED_AT_ONCE, WORDS_AT_ONCE, asked_for, viewer_data, with_use
from headwise.jobs.audit.settings import AuditSettings
from headwise.jobs.job import Articles, Inputs, ModelJob
from headwise.jobs.rank.run import rank_audited, with_specialisation
from headwise.jobs.recording import NORM, PLAIN, USE, AuditedArticle, Recorded, head_tables, record_scores
from headwise.metrics.class_scores import check_class_names
from headwise.metrics.head_table import head_table, word_shares
from headwise.metrics.layout import Layout
from headwise.metrics.own import check_metric_names
from headwise.metrics.rouge import ROUGE, score_articles, summarize_scores
from headwise.metrics.score_table import ScoreTable
from headwise.models.head_outputs import check_mixers
from headwise.models.summarizer import Summarizer
from headwise.results.ownership import check_made_again
from headwise.results.result_folder import Output
from headwise.tagging.classes.definitions import class_columns, load_classes
from headwise.tagging.classes.marking import mark_articles, summary_share
from headwise.tagging.tagset import Tags
from headwise.text.sentences import lead
from headwise.text.words import Text, split_words

Items = Mapping[str, AuditedArticle]  # By the article's id.
Rouge = Mapping[str, np.ndarray | None]  # `rouge` and `lead_rouge`, with a row for each article.
TAGGED_SUMMARIES = 200  # Their tags are only background to the heads', and cost half as much as a small model's audit.


class AuditJob(ModelJob[AuditSettings]):
    RESULT = Audit

    def __init__(self, settings: AuditSettings) -> None:
        super().__init__(settings)
        self.classes = load_classes(settings.classes)
        check_class_names(each.name for each in self.classes)
        self.analysis = analysis = settings.analysis
        if settings.metrics:
            check_metric_names(list(settings.metrics), _usual_columns(analysis))
            self.resumes = False  # Nothing shows whether a function is still the one of a stopped run.
        made = {"ranking.csv": settings.rank, NORM: analysis.norm_weighted, USE: analysis.use_weighted or settings.rank}
        check_made_again(settings.out, [name for name, is_made in made.items() if not is_made])

    def read(self, reading: ReadOptions) -> Articles:
        articles, settings = super().read(reading.keeping(class_columns(self.classes))), self.settings
        asked = articles.taggers or settings.taggers != "auto" or settings.pos_tagger or settings.ner_tagger
        if not asked and len(articles.records) < self.analysis.min_articles:
            self.tagged = None  # No tag role could be tested, and loading the taggers may take longer than the audit.
        return articles

    def check(self, summarizer: Summarizer, articles: Articles) -> None:
        asked_for(self.settings.analysis.show, articles.records)
        if self.settings.rank:
            check_mixers(summarizer, "Ranking")
            if can_measure_use(summarizer):
                self.analysis = self.analysis.model_copy(update={"use_weighted": True})
        if self.analysis.use_weighted and not can_measure_use(summarizer):
            raise HeadwiseError(f"The use-weighted audit {NEEDS_VALUES.format(summarizer.name)}")
        for summaries in self.forced(articles):
            for summary in summaries:
                summarizer.readable_summary(summary)

    def forced(self, articles: Articles) -> Sequence[Sequence[str]]:
        """Leave room for the references too, if a ranking is to measure their loss."""
        pairs = zip(articles.records, super().forced(articles), strict=True)
        return [[*(record.references if self.settings.rank else ()), *given] for record, given in pairs]

    def depends_on(self) -> object:
        return list(map(asdict, self.classes))

    def measure(self, inputs: Inputs) -> Output:
        summarizer, analysis, is_first = inputs.summarizer, self.analysis, inputs.work.processes.is_first
        marked = mark_articles(self.classes, inputs.records, inputs.texts)
        for note in marked.notes if is_first else ():
            say(note)
        tags: Sequence[Tags | None] = inputs.tags or [None] * len(inputs.records)
        rows = zip(inputs.records, inputs.texts, tags, inputs.given or repeat(""), marked.marks, strict=False)
        given = {
            record.id: AuditedArticle(record, text, own, summary, None, marks)
            for record, text, own, summary, marks in rows
        }
        layouts = {name: item.layout(summarizer) for name, item in given.items()}
        units = dict(zip(given, inputs.units.tolist(), strict=True))
        decoding = self.settings.decoding if inputs.given is None else None
        is_small = len(given) <= PACKED_AT_ONCE and sum(map(len, inputs.texts)) <= WORDS_AT_ONCE
        packer = Packer if is_small and summarizer.kinds else None
        metrics = self.settings.metrics
        recorded = record_scores(summarizer, given, layouts, analysis, inputs.work, units, decoding, packer, metrics)
        items, summaries = recorded.items, [item.forced for item in recorded.items.values()]
        ranked = rank_audited(inputs, self.settings, summaries) if self.settings.rank else Output()
        if not is_first:
            return Output()

        rouge = _rouge(inputs.records, [summary.text for summary in summaries], given=inputs.given is not None)
        facts = self._facts(inputs, items, recorded, rouge, marked.facts) | ranked.facts
        tables = {"articles": _articles_table(items, units, rouge), "positions": recorded.positions, **ranked.tables}
        views = self._views(inputs, recorded, Output(tables, facts))
        output = views.pop(PLAIN)
        output.parts = views
        speed = round(len(items) / recorded.search_seconds, 2) if decoding else None
        output.files["speed.json"] = partial(write_json, value={"summaries_per_cpu_second": speed})
        return output

    def _facts(
        self, inputs: Inputs, items: Items, recorded: Recorded, rouge: Rouge, matched: Mapping[str, Mapping[str, Any]]
    ) -> dict[str, Any]:
        """Give what the audit adds to run.json. `matched` says what each of the user's classes matched."""
        summarizer, analysis = inputs.summarizer, self.analysis
        summaries = [split_words(item.summary) for item in items.values()]
        classes = {
            each.name: {"summary_share": summary_share(each, summaries), **matched[each.name]} for each in self.classes
        }
        return {
            "pruned_heads": [str(head) for head in summarizer.heads() if head in summarizer.pruned],
            "settings": {"analysis": analysis.model_dump()},
            **{
                key: None if scores is None else summarize_scores(scores, analysis.resamples, inputs.units.tolist())
                for key, scores in rouge.items()
            },
            **_word_facts(inputs, dict(zip(items, summaries, strict=True)), recorded),
            **({"classes": classes} if classes else {}),
            **({"own_metrics": list(self.settings.metrics)} if self.settings.metrics else {}),
        }

    def _views(self, inputs: Inputs, recorded: Recorded, shared: Output) -> dict[str, Output]:
        """Make a whole audit of each view: plain attention, and the others that were asked for."""
        summarizer, analysis, views = inputs.summarizer, self.analysis, {}
        asked = asked_for(analysis.show, inputs.records)
        for view, heads in head_tables(summarizer, recorded, analysis, list(self.settings.metrics)).items():
            scores = recorded.scores[view]
            tables = {"heads": heads, "scores": scores} | shared.tables
            if "ranking" in tables:
                tables["ranking"] = with_specialisation(tables["ranking"], heads)
            views[view] = Output(tables, shared.facts | {"view": view})
            viewer = viewer_data(summarizer, recorded, heads, view, asked)
            if analysis.use_weighted and view != NORM:
                viewer = with_use(viewer, recorded.attended(USE))
            views[view].files = {
                "viewer.json": partial(write_json, value=viewer),
                "rows.npz": partial(_write_rows, recorded.rows[view]),
            }
        return views


def _usual_columns(analysis: Analysis) -> list[str]:
    """List the columns of an audit's scores and heads, from the tables of a model that has no heads."""
    layouts = {"": Layout.untagged(np.ones(1))}
    scores = ScoreTable([], layouts, 0).frame()
    return [*scores, *head_table(scores, list(layouts.values()), analysis)]


def _write_rows(rows: Mapping[str, np.ndarray], file: Path) -> None:
    np.savez_compressed(file, allow_pickle=False, **rows)


def _word_facts(inputs: Inputs, summaries: Mapping[str, Text], recorded: Recorded) -> dict[str, Any]:
    """Give the tags' shares of the articles and of the summaries, and counts of what was cut or is empty."""
    drawn = [summaries[name] for name in sorted(summaries, key=digest)[:TAGGED_SUMMARIES]]
    summary_tags = inputs.taggers.tag(drawn, "summaries") if inputs.taggers else []
    return {
        "article_shares": word_shares(recorded.layouts.values()),
        "summary_shares": word_shares(Layout.of(tags.pos, tags.ner) for tags in summary_tags),
        "counts": {
            "summary_words_past_model_limit": sum(map(len, summaries.values())) - recorded.summary_words,
            "empty_summaries": sum(not text for text in summaries.values()),
            "articles_without_entities": sum(set(tags.ner) == {"O"} for tags in inputs.tags) if inputs.tags else None,
        },
    }


def _rouge(records: Sequence[Record], summaries: Sequence[str], given: bool) -> Rouge:
    """Given summaries that are the references have no ROUGE, which would be 100."""
    references = [record.references for record in records if record.summary is not None]
    if not references:
        return {"rouge": None, "lead_rouge": None}
    leads = [lead(record.article) for record in records]
    scores = score_articles(summaries, references)
    copied = given and are_references(summaries, [each[0] for each in references], scores[:, ROUGE.index("rougeL")])
    return {"rouge": None if copied else scores, "lead_rouge": score_articles(leads, references)}


def _articles_table(items: Items, units: Mapping[str, int], rouge: Rouge) -> pd.DataFrame:
    rows = []
    for index, (name, item) in enumerate(items.items()):
        places = {own: np.flatnonzero(mask).tolist() for own, mask in item.marks.items()}
        row = {
            "id": name,
            "unit": units[name],
            "text": item.text.text,
            "offsets": item.text.offsets,
            "pos": item.tags and item.tags.pos,
            "ner": item.tags and item.tags.ner,
            **({"classes": places} if places else {}),
            "summary": item.summary,
            "reference": item.record.summary,
        }
        for key, scores in rouge.items():
            row[key] = None if scores is None else dict(zip(ROUGE, scores[index].round(4).tolist(), strict=True))
        rows.append(row)
    return pd.DataFrame(rows, dtype=object)


JOB = AuditJob
