"""What the intervention commands start from: a model, articles, and the audit that gives its heads their roles."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from headwise.config import Loading
from headwise.console import say
from headwise.corpus.options import ReadOptions
from headwise.corpus.records import Record, article_digest
from headwise.corpus.selection import Corpus, load_corpus
from headwise.errors import HeadwiseError
from headwise.heads.head import Head
from headwise.jobs.audit.folder import Audit
from headwise.jobs.intervene.choice import is_cross
from headwise.jobs.intervene.folder import InterventionResults
from headwise.jobs.intervene.job import InterventionJob
from headwise.jobs.intervene.run import InterventionOptions, InterventionPlan, run_interventions
from headwise.jobs.prompt_columns import for_prompt, with_columns
from headwise.models.loading import load_model, read_config, stored_loading
from headwise.models.summarizer import Summarizer
from headwise.released import with_former_methods
from headwise.text.copies import units_of

Job = TypeVar("Job", bound=InterventionJob)
_TRAINING = ("seed", "data_seed", "validation_loss")


@with_former_methods
@dataclass(frozen=True)
class InterventionInputs:
    summarizer: Summarizer
    records: list[Record]
    corpus: dict[str, Any]
    out: Path
    conditions: InterventionOptions

    @classmethod
    def open(
        cls,
        model: str | Path | Summarizer,
        corpus: Corpus,
        out: Path,
        conditions: InterventionOptions,
        *,
        split: str | None,
        limit: int | None,
        max_words: int | None,
        reading: ReadOptions | None,
        loading: Loading | None = None,
    ) -> "InterventionInputs":
        if isinstance(model, Summarizer):
            wanted = with_columns(reading, model.prompt_columns())
        else:
            read_config(model)
            wanted = for_prompt(reading, stored_loading(model, loading).prompt)
        if audit := conditions.audit:
            audit.check_roles()
        records, facts = load_corpus(corpus, split, limit and limit + (audit.run["articles"] if audit else 0), wanted)
        records = unseen(records, audit)[:limit] if audit else records
        summarizer = model if isinstance(model, Summarizer) else load_model(model, loading)
        if audit and (doubt := _check_same_model(audit, summarizer)):
            say(doubt)
            facts = facts | {"notes": [*facts["notes"], doubt]}
        return cls(summarizer, records, facts, out, replace(conditions, max_words=max_words or summarizer.max_words))

    def run(self, plan: InterventionPlan) -> InterventionResults:
        return run_interventions(self.summarizer, self.records, plan, self.out, self.conditions, self.corpus)

    def planned(self, job: type[Job]) -> Job | None:
        """What a study would do after this audit, if there is an audit."""
        if not (audit := self.conditions.audit):
            return None
        plan = InterventionPlan.following(audit, self.summarizer, self.conditions.settings)
        return next((each for each in plan.jobs if isinstance(each, job)), None)

    def heads(self, named: Sequence[Head], from_audit: Sequence[Head]) -> list[Head]:
        """Those named, or else the audit's strongest, or else the first head of the last cross-attention layer."""
        if heads := list(dict.fromkeys(named or from_audit)):
            return heads
        if self.conditions.audit:
            raise HeadwiseError(
                f"{self.conditions.audit.folder} has no specialised head that fits. Name one with --head."
            )
        if (kind := next(filter(is_cross, self.summarizer.kinds), None)) is None:
            raise HeadwiseError(f"{self.summarizer.name} has no cross-attention.")
        say(f"Taking {(head := Head(kind.name, kind.layers - 1, 0))}. Choose with --head, or by role with --audit.")
        return [head]


def _check_same_model(audit: Audit, summarizer: Summarizer) -> str | None:
    """Roles hold for one set of weights. Refuse what is surely another model, and name what may be."""
    audited, facts = audit.run["model"], summarizer.facts
    if audit.run["kinds"] != [asdict(kind) for kind in summarizer.kinds]:
        raise HeadwiseError(f"{audit.folder} is an audit of {audited['name']}, which has other heads.")
    ours, theirs = (
        {"revision": each.get("revision"), **{key: each.get("training", {}).get(key) for key in _TRAINING}}
        for each in (facts, audited)
    )
    known = [key for key in ours if None not in (ours[key], theirs[key])]
    if other := [key for key in known if ours[key] != theirs[key]]:
        raise HeadwiseError(f"{audit.folder} is an audit of {audited['name']}, a model with another {other[0]}.")
    if audited.get("prompt", facts.get("prompt")) != facts.get("prompt"):
        return (
            f"The roles come from an audit with another prompt, {audited['prompt']!r}, and may not hold for this one."
        )
    if known or audited["name"] == summarizer.name:
        return None
    return f"The roles come from an audit of {audited['name']}, and hold only if that is the same model."


def unseen(records: Sequence[Record], audit: Audit) -> list[Record]:
    """A head chosen for what it did on some articles must be tested on others, and a near-copy of one is no other."""
    audited, sizes = audit.articles["text"].tolist(), {len(offsets) for offsets in audit.articles["offsets"]}
    if not audit.run["counts"]["articles_cut_at_model_limit"]:
        sizes = {audit.run["settings"]["max_words"]}
    units = units_of([*audited, *(record.text(max(sizes)).text for record in records)])
    seen, seen_units = set(map(article_digest, audited)), set(units[: len(audited)])
    kept = [
        record
        for record, unit in zip(records, units[len(audited) :], strict=True)
        if unit not in seen_units and seen.isdisjoint(article_digest(record.text(size).text) for size in sizes)
    ]
    if not kept:
        raise HeadwiseError(
            f"{audit.folder} chose its heads on these very articles. Give others: --split validation, say."
        )
    if len(kept) < len(records):
        say(f"Leaving out {len(records) - len(kept)} articles: the audit chose its heads on them, or on near-copies.")
    return kept
