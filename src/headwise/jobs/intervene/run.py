"""Run the interventions that a plan asks for, and write their folder."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from headwise.config import Decoding, Intervention
from headwise.console import say
from headwise.corpus.records import Record
from headwise.errors import HeadwiseError
from headwise.files import digest, write_json
from headwise.heads.head import Head
from headwise.jobs.audit.folder import Audit
from headwise.jobs.intervene.choice import roles_by_head, strongest
from headwise.jobs.intervene.context import InterventionContext
from headwise.jobs.intervene.folder import InterventionResults
from headwise.jobs.intervene.job import InterventionJob, JobOutput, intervention_jobs
from headwise.jobs.intervene.page import copies_note, intervention_metrics, write_intervention_report
from headwise.jobs.sharing import ProcessGroup, SharedWork
from headwise.models.summarizer import Summarizer
from headwise.released import former_names
from headwise.results.staging import claimed
from headwise.results.versions import versions
from headwise.tagging.taggers import Taggers
from headwise.tagging.tagset import Tags
from headwise.text.words import list_words

__getattr__ = former_names(__name__)


@dataclass(frozen=True)
class InterventionPlan:
    jobs: Sequence[InterventionJob] = ()

    @staticmethod
    def following(audit: Audit, summarizer: Summarizer, settings: Intervention) -> "InterventionPlan":
        """Every job, on the heads that the settings name, or else on the audit's strongest specialised heads."""
        named = list(dict.fromkeys(map(Head.parse, settings.chosen)))
        summarizer.check_heads(named)
        heads = named or strongest(audit.live_heads, summarizer.kinds, settings.heads)
        roles = roles_by_head(audit.live_heads)
        planned = (job.planned(heads, roles, summarizer, settings) for job in intervention_jobs())
        return InterventionPlan([job for job in planned if job])

    def check(self, summarizer: Summarizer) -> None:
        if len({job.NAME for job in self.jobs}) < len(self.jobs):
            raise HeadwiseError("A plan may hold each job once, since a second would replace the first one's tables.")
        for job in self.jobs:
            job.check(summarizer)


@dataclass(frozen=True, kw_only=True)
class InterventionOptions:
    max_words: int = 400
    decoding: Decoding = field(default_factory=Decoding)
    settings: Intervention = field(default_factory=Intervention)
    audit: Audit | None = None  # that gives the heads their roles, from other articles
    taggers: Taggers | None = None  # for the jobs that need tags
    tags: Sequence[Tags] | None = None


def run_interventions(
    summarizer: Summarizer,
    records: Sequence[Record],
    plan: InterventionPlan,
    out: Path,
    conditions: InterventionOptions,
    corpus: Mapping[str, Any],
) -> InterventionResults:
    """A stopped run resumes, as an audit does."""
    with claimed(out, InterventionResults.WHAT, inputs=[conditions.audit and conditions.audit.folder]):
        return _intervene(summarizer, records, plan, out, conditions, corpus)


def _intervene(
    summarizer: Summarizer,
    records: Sequence[Record],
    plan: InterventionPlan,
    out: Path,
    conditions: InterventionOptions,
    corpus: Mapping[str, Any],
) -> InterventionResults:
    plan.check(summarizer)
    if any(job.READS_REFERENCES for job in plan.jobs):
        for reference in filter(None, (record.summary for record in records)):
            summarizer.readable_summary(reference)
    team, audit = ProcessGroup(summarizer), conditions.audit
    taggers = conditions.taggers if any(job.NEEDS_TAGS for job in plan.jobs) else None
    cut = [record.text(conditions.max_words) for record in records]
    texts = [summarizer.readable(text) for text in cut]
    tags = conditions.tags or (taggers.tag(cut) if taggers else [])
    roles = roles_by_head(audit.live_heads) if audit else {}
    stated = {
        "max_words": conditions.max_words,
        "decoding": summarizer.decoding_settings(conditions.decoding),
        "interventions": conditions.settings.model_dump(),
    }
    jobs = [(job.NAME, asdict(job)) for job in plan.jobs]
    inputs = [stated, jobs, list(roles.items()), [digest(each.as_row()) for each in records]]
    work = SharedWork(out, team, summarizer, [inputs, [digest(each.pos, each.ner) for each in tags]])
    context = InterventionContext(
        summarizer, records, texts, conditions.decoding, conditions.settings, roles, work, audit, taggers, tags
    )
    if context.unit_count < len(records):
        say(copies_note(len(records), context.unit_count))
    outputs = {job.NAME: job.run(context) for job in plan.jobs}
    run = {
        "model": {"name": summarizer.name, **summarizer.facts},
        "kinds": [asdict(kind) for kind in summarizer.kinds],
        "copy_head": summarizer.copy_head and str(summarizer.copy_head),
        "corpus": dict(corpus),
        "articles": len(records),
        "units": context.unit_count,
        "articles_cut": sum(
            len(text) < len(list_words(each.article)) for each, text in zip(records, texts, strict=True)
        ),
        "loss_of": "own summaries" if records[0].summary is None else "references",
        "audit_articles": audit and audit.run["articles"],
        "taggers": taggers.describe() if taggers else None,
        "settings": stated,
        **{key: fact for output in outputs.values() for key, fact in output.facts.items()},
    }
    if team.rank == 0:
        _write(out, run, outputs, audit)
    work.finish()
    return InterventionResults(out)


def write_nothing(out: Path, model: str) -> None:
    """The folder of a model whose budget is no articles."""
    _write(out, {"model": {"name": model}, "articles": 0}, {})


def _write(out: Path, run: Mapping[str, Any], outputs: Mapping[str, JobOutput], audit: Audit | None = None) -> None:
    tables = {name: table for output in outputs.values() for name, table in output.tables.items()}
    examples = {key: shown for output in outputs.values() for key, shown in output.examples.items()}
    with InterventionResults.writing(out, run, tables, versions()) as folder:
        write_json(folder / "examples.json", examples)
        for name, output in outputs.items():
            if output.arrays:
                np.savez_compressed(folder / f"{name}.npz", allow_pickle=False, **output.arrays)
            if output.write:
                output.write(folder)
        write_json(folder / "metrics.json", intervention_metrics(InterventionResults(folder)))
        write_intervention_report(InterventionResults(folder), audit)
