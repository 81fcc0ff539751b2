"""What the intervention commands start from: a model, articles, and the audit that gives its heads their roles."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from headwise.console import say
from headwise.corpus.options import ReadOptions
from headwise.corpus.records import Record, article_digest
from headwise.corpus.selection import load_corpus
from headwise.errors import HeadwiseError
from headwise.heads.head import Head
from headwise.jobs.audit.folder import Audit
from headwise.jobs.intervene.choice import entity_class, is_cross, roles_by_head
from headwise.jobs.intervene.folder import Intervened
from headwise.jobs.intervene.run import Conditions, InterventionPlan, run_interventions
from headwise.jobs.steer.run import Steering
from headwise.jobs.steer.steering import word_class
from headwise.models.loading import load_model, read_config
from headwise.models.summarizer import Summarizer
from headwise.tagging.tagset import ENTITY_CLASSES

_TRAINING = ("seed", "data_seed", "validation_loss")


@dataclass(frozen=True)
class Request:
    summarizer: Summarizer
    records: list[Record]
    corpus: dict[str, Any]
    out: Path
    conditions: Conditions

    @classmethod
    def open(
        cls,
        model: str,
        corpus: str,
        out: Path,
        conditions: Conditions,
        *,
        split: str | None,
        limit: int | None,
        max_words: int | None,
        reading: ReadOptions | None,
    ) -> "Request":
        read_config(model)
        if audit := conditions.audit:
            audit.check_roles()
        records, facts = load_corpus(corpus, split, limit and limit + (audit.run["articles"] if audit else 0), reading)
        records = unseen(records, audit)[:limit] if audit else records
        summarizer = load_model(model)
        if audit and (doubt := _check_same_model(audit, summarizer)):
            say(doubt)
            facts = facts | {"notes": [*facts["notes"], doubt]}
        return cls(summarizer, records, facts, out, replace(conditions, max_words=max_words or summarizer.max_words))

    def run(self, plan: InterventionPlan) -> Intervened:
        return run_interventions(self.summarizer, self.records, plan, self.out, self.conditions, self.corpus)

    def following_audit(self) -> InterventionPlan:
        audit = self.conditions.audit
        return (
            InterventionPlan.following(audit, self.summarizer, self.conditions.settings)
            if audit
            else InterventionPlan()
        )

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

    def steerings(self, named: Sequence[Head], to: str | None, source: str | None) -> list[Steering]:
        planned = {each.head: each.to for each in self.following_audit().steer}
        roles = roles_by_head(self.conditions.audit.live_heads) if self.conditions.audit else {}
        steerings = []
        for head in self.heads(named, list(planned)):
            target = to or planned.get(head, self.conditions.settings.steer_to)
            own = entity_class(roles.get(head, ()))
            if source == target:
                raise HeadwiseError(f"{head} would be steered from {source} to {target}. Change --from or --to.")
            steerings.append(Steering(head, target, source or (own if own != target else None)))
        return steerings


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
    if known or audited["name"] == summarizer.name:
        return None
    return f"The roles come from an audit of {audited['name']}, and hold only if that is the same model."


def classes(to: str | None, source: str | None) -> tuple[str | None, str | None]:
    if source is not None and source.upper() not in ENTITY_CLASSES:
        raise HeadwiseError(f"--from takes an entity class: {', '.join(ENTITY_CLASSES)}. Found {source!r}.")
    return None if to is None else word_class(to), source and source.upper()


def unseen(records: Sequence[Record], audit: Audit) -> list[Record]:
    """A head chosen for what it did on some articles must be tested on others."""
    sizes = {len(offsets) for offsets in audit.articles["offsets"]} | {audit.run["settings"]["max_words"]}
    seen = set(map(article_digest, audit.articles["text"]))
    cuts = audit.run["counts"]["articles_cut_at_model_limit"]
    kept = [
        record
        for record in records
        if seen.isdisjoint(article_digest(record.text(size).text) for size in (sizes if cuts else [max(sizes)]))
    ]
    if not kept:
        raise HeadwiseError(
            f"{audit.folder} chose its heads on these very articles. Give others: --split validation, say."
        )
    if len(kept) < len(records):
        say(f"Leaving out {len(records) - len(kept)} articles, on which the audit chose its heads.")
    return kept
