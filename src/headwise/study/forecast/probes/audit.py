"""Audit a few articles under their references, which leaves a folder for the later probes."""

from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from statistics import fmean
from typing import Any

from headwise.corpus.splits import load_records, split_facts
from headwise.jobs.audit.examples import ALWAYS_SHOWN, MOST_SHOWN
from headwise.jobs.audit.run import AuditSettings, run_audit
from headwise.jobs.audit.viewer import CHARACTERS
from headwise.jobs.compare.matches import MIN_ARTICLES
from headwise.metrics.rouge import score_articles
from headwise.study.forecast.cost import Cost, Estimate, cost_of, now, peak_memory, size_of
from headwise.study.forecast.probes.loaded import Loaded
from headwise.study.forecast.rehearsal import Rehearsal
from headwise.tagging.classes.definitions import load_classes
from headwise.tagging.tagset import OUTSIDE, POS_TAGS, Tags
from headwise.text.sentences import lead
from headwise.text.words import split_words

SECONDS, MOST_ARTICLES = 2, 24
BYTES_PER_SCORE_ROW = 1500  # of memory, for a head on an article


@dataclass(frozen=True)
class AuditCosts:
    folder: Path
    articles: int
    shown: int  # in its viewer
    views: int
    imports: Cost  # that the audit needs, and the interventions do not
    scoring: Cost  # of one article
    rouge: Cost  # of one summary
    writing: Cost  # of the folder and its report


def rehearse_audit(rehearsal: Rehearsal, model: Loaded) -> AuditCosts:
    started = now()
    from headwise.study.validation import check_scores

    imports, study, analysis = now() - started, rehearsal.study, rehearsal.study.params.analysis
    out = study.audit_folder(rehearsal.run_name) if "audit" in rehearsal.scripts else rehearsal.file("audit")
    count = min(rehearsal.run.articles, model.forced_pass.fitting(SECONDS, MIN_ARTICLES, MOST_ARTICLES))
    records = load_records(study.splits, "test", count)  # the first, as in every audit that it is compared with
    references = [record.summary or "" for record in records]
    model.taggers.tag(list(map(split_words, references)), "summaries")
    leads = [lead(record.article) for record in records]
    score_articles(leads[:1], references[:1])
    rouge = cost_of(score_articles, leads, references) / len(records)
    scored: list[Cost] = []

    def check(*arguments: Any) -> None:
        scored.append(now())
        check_scores(*arguments)

    started = now()
    audit = run_audit(
        model.summarizer,
        records,
        model.taggers,
        out,
        AuditSettings(
            max_words=study.params.corpus.max_words, analysis=analysis, classes=load_classes(study.params.classes)
        ),
        check=check,
        corpus=split_facts(study.splits, "test"),
        tags=[_any_tags(len(record.text(study.params.corpus.max_words))) for record in records],
        summaries=references,
    )
    words = {record.id: len(text) for record, text in zip(model.records, model.texts, strict=True)}
    scoring = (scored[0] - started) * (fmean(words.values()) / sum(words[record.id] for record in records))
    writing = now() - scored[0]
    return AuditCosts(out, len(records), len(audit.viewer["articles"]), len(scored), imports, scoring, rouge, writing)


def audit_estimate(rehearsal: Rehearsal, model: Loaded, costs: AuditCosts, imports: Cost) -> Estimate:
    analysis, articles = rehearsal.study.params.analysis, min(rehearsal.run.articles, rehearsal.articles("test"))
    matched = min(articles, analysis.match_articles)
    has_roles = costs.shown > ALWAYS_SHOWN or articles >= analysis.min_articles
    fitting = CHARACTERS * costs.shown // size_of(costs.folder / "viewer.json") + 1
    shown = max(costs.shown, min(articles, fitting, MOST_SHOWN if has_roles else ALWAYS_SHOWN))
    parts = {
        "start-up": imports + costs.imports + model.loading + model.loading_taggers,
        f"summarizing {articles:,} articles": model.searches.of(articles, analysis.batch_size),
        "scoring heads": costs.scoring * articles,
        "tagging the summaries, and ROUGE": (model.tagging + costs.rouge * 2) * articles,
        "the report": costs.writing + model.forced_pass * matched + costs.scoring * (shown - costs.shown) * costs.views,
    }
    growth = {
        "scores.parquet": articles / costs.articles,
        "articles.jsonl": articles / costs.articles,
        "rows.npz": matched / max(1, min(costs.articles, analysis.match_articles)),
        "viewer.json": shown / costs.shown,
    }
    heads = len(model.summarizer.heads()) * costs.views
    tokens = fmean(map(len, model.texts))
    return Estimate(
        parts,
        memory=peak_memory() + BYTES_PER_SCORE_ROW * heads * articles,
        disk=_grown(costs.folder, growth),
        temporary=2 * heads * tokens * articles,  # each head's weight on each token, in half precision
        notes=list(model.notes),
    )


def _any_tags(words: int) -> Tags:
    """Scoring takes as long under any tags, and real ones would take longer to make than the audit."""
    return Tags(list(islice(cycle(POS_TAGS), words)), list(islice(cycle(["PER", *[OUTSIDE] * 9]), words)))


def _grown(audit: Path, growth: dict[str, float]) -> float:
    """The report holds the viewer's articles a second time."""
    added = ((file, file.stat().st_size * (times - 1)) for name, times in growth.items() for file in audit.rglob(name))
    return size_of(audit) + sum(size * (2 if file.name == "viewer.json" else 1) for file, size in added)
