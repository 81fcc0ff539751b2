"""The audit: summarize, record attention, score every head, and write the folder."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from headwise.config import Analysis, Decoding, Intervention
from headwise.config.interventions import Mode
from headwise.console import say
from headwise.corpus.records import Record
from headwise.files import digest, write_json, write_json_lines
from headwise.heads.head import Head
from headwise.jobs.audit.caveats import cut_notes
from headwise.jobs.audit.folder import AUDIT_FORMAT, AUDITS, Audit
from headwise.jobs.audit.page import write_audit_report
from headwise.jobs.audit.recording import PLAIN, AuditedArticle, Recorded, record_repeats, record_rows, record_scores
from headwise.jobs.audit.viewer import asked_for, viewer_data
from headwise.jobs.intervene.context import InterventionContext
from headwise.jobs.intervene.job import JobOutput
from headwise.jobs.rank.intervention import MODES, RankJob
from headwise.jobs.rank.ranking import with_specialisation
from headwise.jobs.sharing import ProcessGroup, SharedWork
from headwise.jobs.summarize.run import search_all
from headwise.metrics.class_scores import check_class_names
from headwise.metrics.head_table import head_table, word_shares
from headwise.metrics.layout import Layout
from headwise.metrics.rouge import ROUGE, score_articles, summarize_scores
from headwise.models.summarizer import Summarizer
from headwise.models.summary import Summary
from headwise.results.staging import claimed, staged_folder
from headwise.results.versions import versions
from headwise.tables import write_csv
from headwise.tagging.classes.definitions import WordClass
from headwise.tagging.classes.marking import Marks, mark_articles, summary_share
from headwise.tagging.taggers import Taggers
from headwise.tagging.tagset import Tags
from headwise.text.copies import units_of
from headwise.text.sentences import lead
from headwise.text.words import Text, list_words, split_words

# Given the scores, the articles' ids and the model's heads, raises if the scores are not sound.
Check = Callable[[pd.DataFrame, Sequence[str], Sequence[Head]], None]


@dataclass(frozen=True, kw_only=True)
class AuditSettings:
    max_words: int = 400
    decoding: Decoding = field(default_factory=Decoding)
    analysis: Analysis = field(default_factory=Analysis)
    rank: RankJob | None = None
    classes: Sequence[WordClass] = ()
    rank_modes: Sequence[Mode] = MODES
    show: Sequence[str | int] = ()  # ids of articles that the viewer holds beside those that the roles call for

    def __post_init__(self) -> None:
        check_class_names(each.name for each in self.classes)


def run_audit(
    summarizer: Summarizer,
    records: Sequence[Record],
    taggers: Taggers | None,
    out: Path,
    settings: AuditSettings,
    *,
    check: Check,
    corpus: Mapping[str, Any],
    tags: Sequence[Tags] | None = None,
    summaries: Sequence[str] | None = None,
) -> Audit:
    """`tags` cover each article's first `max_words` words. With `summaries`, nothing is decoded.
    Without `taggers` there are no tag metrics.

    A stopped audit resumes. Under torchrun the processes share the articles, and the first writes the folder.
    """
    with claimed(out, AUDITS):
        return _audit(summarizer, records, taggers, out, settings, check, corpus, tags, summaries)


def _audit(
    summarizer: Summarizer,
    records: Sequence[Record],
    taggers: Taggers | None,
    out: Path,
    settings: AuditSettings,
    check: Check,
    corpus: Mapping[str, Any],
    tags: Sequence[Tags] | None,
    summaries: Sequence[str] | None,
) -> Audit:
    analysis, team = settings.analysis, ProcessGroup(summarizer)
    decoding = summarizer.decoding_settings(settings.decoding) if summaries is None else None
    asked = asked_for(settings.show, records)
    cut = [record.text(settings.max_words) for record in records]
    texts = [summarizer.readable(text) for text in cut]
    for given in summaries or ():
        summarizer.readable_summary(given)
    if settings.rank:
        settings.rank.check(summarizer)
        for reference in filter(None, (record.summary for record in records)):
            summarizer.readable_summary(reference)
    cuts = _cuts(records, cut, texts)
    marked = mark_articles(settings.classes, records, texts)
    for note in [*cut_notes(cuts, settings.max_words), *marked.notes] if team.rank == 0 else ():
        say(note)
    if taggers and tags is None:
        taggers.tag(cut[team.rank :: team.size] if team.size > 1 else [])  # the cache passes them on to the others
        team.wait()
        tags = taggers.tag(cut)
    labels: Sequence[Tags | None] = tags if taggers and tags else [None] * len(cut)
    stated = {"max_words": settings.max_words, "decoding": decoding, "analysis": analysis.model_dump()}
    inputs = [
        digest(record.id, text.text, text.query, text.columns, found and (found.pos, found.ner))
        for record, text, found in zip(records, texts, labels, strict=True)
    ]
    inputs += [digest(list(_places(marks).items())) for marks in marked.marks if marks]
    ranking = settings.rank and [asdict(settings.rank), settings.rank_modes, [record.summary for record in records]]
    work = SharedWork(out, team, summarizer, [stated, inputs, summaries and list(summaries), ranking])
    started, resumed = time.process_time(), any(work.folder.iterdir())
    if summaries is None:
        written = search_all(summarizer, texts, settings.decoding, analysis.batch_size, work)
    else:
        written = list(map(Summary.of, summaries))
    summaries = [summary.text for summary in written]
    timed = decoding is not None and not resumed and team.size == 1
    speed = round(len(records) / (time.process_time() - started), 2) if timed else None
    items = {
        record.id: AuditedArticle(record, text, found and found.first(len(text)), summary.text, summary, marks)
        for record, text, found, summary, marks in zip(records, texts, labels, written, marked.marks, strict=True)
    }
    layouts = {name: _layout(item, summarizer.pieces_per_word(item.text)) for name, item in items.items()}
    units = dict(zip(items, units_of([text.text for text in texts]).tolist(), strict=True))
    recorded = record_scores(summarizer, items, layouts, analysis, work, units)
    ranked = JobOutput()
    if settings.rank:
        modes, own = Intervention(modes=list(settings.rank_modes)), dict(enumerate(written))
        context = InterventionContext(summarizer, records, texts, settings.decoding, modes, {}, work, _summaries=own)
        ranked = settings.rank.run(context)
    if team.rank == 0:
        for scores in recorded.scores.values():
            check(scores, list(items), summarizer.heads())
        rouge = _rouge(records, summaries)
        run = {
            "format": AUDIT_FORMAT,
            "model": {"name": summarizer.name, **summarizer.facts},
            "kinds": [asdict(kind) for kind in summarizer.kinds],
            "pruned_heads": [str(head) for head in summarizer.heads() if head in summarizer.pruned],
            "corpus": dict(corpus),
            "articles": len(items),
            "units": len(set(units.values())),
            "taggers": taggers and taggers.describe(),
            "settings": stated,
            **{
                key: None if got is None else summarize_scores(got, analysis.resamples, list(units.values()))
                for key, got in rouge.items()
            },
            **_texts_facts(items, cuts, layouts, taggers, recorded.summary_words),
            **({"classes": _class_facts(settings.classes, marked.facts, summaries)} if settings.classes else {}),
            "versions": versions(),
        }
        with staged_folder(out, AUDITS) as folder:
            _write(folder, summarizer, items, layouts, units, recorded, run, rouge, analysis, ranked, asked)
            write_json(folder / "speed.json", {"summaries_per_cpu_second": speed})
    work.finish()
    return Audit(out, recorded.scores[PLAIN])


def _layout(item: AuditedArticle, pieces: np.ndarray) -> Layout:
    tagged = Layout.of(item.tags.pos, item.tags.ner, pieces) if item.tags else Layout.untagged(pieces)
    return replace(tagged, marks=item.marks)


def _places(marks: Marks) -> dict[str, list[int]]:
    return {name: np.flatnonzero(mask).tolist() for name, mask in marks.items()}


def _class_facts(
    classes: Sequence[WordClass], facts: Mapping[str, Mapping[str, Any]], summaries: Sequence[str]
) -> dict[str, dict[str, Any]]:
    written = list(map(split_words, summaries))
    return {each.name: {"summary_share": summary_share(each, written), **facts[each.name]} for each in classes}


def _texts_facts(
    items: Mapping[str, AuditedArticle],
    cuts: Mapping[str, int],
    layouts: Mapping[str, Layout],
    taggers: Taggers | None,
    words_read: int,
) -> dict[str, Any]:
    """The tags' shares of the articles and the summaries, and counts of what was cut or is empty."""
    summaries = [split_words(item.summary) for item in items.values()]
    summary_tags = taggers.tag(summaries, "summaries") if taggers else []
    return {
        "article_shares": word_shares(layouts.values()),
        "summary_shares": word_shares(Layout.of(tags.pos, tags.ner) for tags in summary_tags),
        "counts": {
            **cuts,
            "summary_words_past_model_limit": sum(map(len, summaries)) - words_read,
            "empty_summaries": sum(not text for text in summaries),
            "articles_without_entities": sum(set(item.tags.ner) == {"O"} for item in items.values() if item.tags),
        },
    }


def _write(
    root: Path,
    summarizer: Summarizer,
    items: Mapping[str, AuditedArticle],
    layouts: Mapping[str, Layout],
    units: Mapping[str, int],
    recorded: Recorded,
    run: Mapping[str, Any],
    rouge: Mapping[str, np.ndarray | None],
    analysis: Analysis,
    ranked: JobOutput,
    asked: Sequence[str],
) -> None:
    """The norm-weighted view is a whole audit of its own, in a subfolder. It comes first: the other's page cites it."""
    rows, repeats = record_rows(summarizer, items, analysis, recorded.rows), record_repeats(summarizer)
    for view, scores in reversed(recorded.scores.items()):
        folder = root if view == PLAIN else root / view
        folder.mkdir(exist_ok=True)
        heads = head_table(
            scores,
            list(layouts.values()),
            analysis,
            summarizer.copy_head,
            units=list(units.values()),
            repeats=repeats,
            favourites=recorded.favourites.get(view),
        )
        heads = heads.assign(pruned=[head in summarizer.pruned for head in summarizer.heads()])
        write_json(folder / "run.json", {**run, **ranked.facts, "view": view})
        for name, table in ranked.tables.items():
            write_csv(with_specialisation(table, heads) if name == "ranking" else table, folder / f"{name}.csv")
        write_json_lines(folder / "articles.jsonl", _article_rows(items, units, rouge))
        write_json(folder / "viewer.json", viewer_data(summarizer, items, scores, heads, view, asked))
        scores.to_parquet(folder / "scores.parquet", index=False, row_group_size=20_000, write_page_checksum=True)
        write_csv(heads, folder / "heads.csv")
        write_csv(recorded.positions, folder / "positions.csv")
        np.savez_compressed(folder / "rows.npz", allow_pickle=False, **rows[view])
        write_audit_report(Audit(folder, scores))


def _rouge(records: Sequence[Record], summaries: Sequence[str]) -> dict[str, np.ndarray | None]:
    references = [record.references for record in records if record.summary is not None]
    if not references:
        return {"rouge": None, "lead_rouge": None}
    leads = [lead(record.article) for record in records]
    return {"rouge": score_articles(summaries, references), "lead_rouge": score_articles(leads, references)}


def _cuts(records: Sequence[Record], cut: Sequence[Text], read: Sequence[Text]) -> dict[str, int]:
    """What `max_words` left out, and then the model's own limit."""
    whole = [len(list_words(record.article)) for record in records]
    counts, lengths = {"articles": len(records), "words": sum(whole)}, [whole, [*map(len, cut)], [*map(len, read)]]
    for limit, lost in zip(("max_words", "model_limit"), -np.diff(lengths, axis=0), strict=True):
        counts |= {f"articles_cut_at_{limit}": int((lost > 0).sum()), f"words_past_{limit}": int(lost.sum())}
    return counts


def _article_rows(
    items: Mapping[str, AuditedArticle], units: Mapping[str, int], rouge: Mapping[str, np.ndarray | None]
) -> Iterator[dict[str, Any]]:
    for index, (name, item) in enumerate(items.items()):
        yield {
            "id": name,
            "unit": units[name],
            "text": item.text.text,
            "offsets": item.text.offsets,
            "pos": item.tags and item.tags.pos,
            "ner": item.tags and item.tags.ner,
            **({"classes": _places(item.marks)} if item.marks else {}),
            "summary": item.summary,
            "reference": item.record.summary,
            **{
                key: None if table is None else dict(zip(ROUGE, table[index].round(4).tolist(), strict=True))
                for key, table in rouge.items()
            },
        }
