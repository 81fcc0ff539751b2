"""Run the interventions that a plan asks for, and write their folder."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from headwise.config import Decoding, Intervention
from headwise.corpus.records import Record
from headwise.errors import HeadwiseError
from headwise.files import digest, write_json
from headwise.heads.head import Head
from headwise.jobs.ablate.run import ablate
from headwise.jobs.attack.run import Group, attack
from headwise.jobs.audit.folder import Audit
from headwise.jobs.importance.run import importance
from headwise.jobs.intervene.choice import entity_class, is_cross, roles_by_head, strongest
from headwise.jobs.intervene.folder import Intervened
from headwise.jobs.intervene.page import intervention_metrics, write_intervention_report
from headwise.jobs.intervene.trial import Outcome, Trial
from headwise.jobs.sharing import ProcessGroup, SharedWork
from headwise.jobs.steer.run import Steering, steer
from headwise.models.summarizer import Summarizer
from headwise.results.staging import claimed, staged_folder
from headwise.results.versions import versions
from headwise.tables import write_csv
from headwise.tagging.taggers import Taggers
from headwise.tagging.tagset import Tags
from headwise.text.words import list_words


@dataclass(frozen=True, kw_only=True)
class InterventionPlan:
    ablate_all: bool = False  # the loss without each head
    ablate: Sequence[Head] = ()  # the summaries without these
    ablate_roles: bool = False  # the loss without each role's heads, which `ablate_all` includes
    decoded_articles: int | None = None  # for those summaries, for steering and for importance
    attack: Sequence[Group] = ()
    attack_articles: int | None = None
    steer: Sequence[Steering] = ()
    importance: bool = False

    @classmethod
    def following(cls, audit: Audit, summarizer: Summarizer, settings: Intervention) -> "InterventionPlan":
        """All four, on the heads that the settings name, or else on the audit's strongest specialised heads."""
        named = list(dict.fromkeys(map(Head.parse, settings.chosen)))
        summarizer.check_heads(named)
        heads = named or strongest(audit.live_heads, summarizer.kinds, settings.heads)
        roles = roles_by_head(audit.live_heads)
        kinds = {kind.name: kind for kind in summarizer.kinds}
        steerings = []
        for head in (head for head in heads if kinds[head.kind].keys == "article"):
            own = entity_class(roles.get(head, ()))
            to = settings.steer_to if own != settings.steer_to else "LOC" if own == "PER" else "PER"
            steerings.append(Steering(head, to, own))
        return cls(
            ablate_all=bool(kinds) and settings.ablate == "all",
            ablate_roles=settings.ablate == "roles",
            ablate=heads,
            decoded_articles=settings.decoded_articles,
            attack=[(head,) for head in heads if is_cross(kinds[head.kind]) and settings.attack_articles],
            attack_articles=settings.attack_articles,
            steer=steerings,
            importance=settings.importance and any(map(is_cross, kinds.values())),
        )

    def check(self, summarizer: Summarizer) -> None:
        attacked, steered = [head for group in self.attack for head in group], [each.head for each in self.steer]
        summarizer.check_heads([*self.ablate, *attacked, *steered])
        kinds = {kind.name: kind for kind in summarizer.kinds}
        if wrong := [head for head in attacked if not is_cross(kinds[head.kind])]:
            raise HeadwiseError(f"{wrong[0]} cannot be attacked: only cross-attention has a row per decoding step.")
        if wrong := [head for head in steered if kinds[head.kind].keys != "article"]:
            raise HeadwiseError(f"{wrong[0]} cannot be steered: it does not attend to the article, which has the tags.")
        if (self.ablate_all and not kinds) or (self.importance and not any(map(is_cross, kinds.values()))):
            raise HeadwiseError(f"{summarizer.name} has no heads to do that with.")


@dataclass(frozen=True, kw_only=True)
class Conditions:
    max_words: int = 400
    decoding: Decoding = field(default_factory=Decoding)
    settings: Intervention = field(default_factory=Intervention)
    audit: Audit | None = None  # that gives the heads their roles, from other articles
    taggers: Taggers | None = None  # for steering
    tags: Sequence[Tags] | None = None


def run_interventions(
    summarizer: Summarizer,
    records: Sequence[Record],
    plan: InterventionPlan,
    out: Path,
    conditions: Conditions,
    corpus: Mapping[str, Any],
) -> Intervened:
    """A stopped run resumes, as an audit does."""
    with claimed(out, Intervened.WHAT, inputs=[conditions.audit and conditions.audit.folder]):
        return _intervene(summarizer, records, plan, out, conditions, corpus)


def _intervene(
    summarizer: Summarizer,
    records: Sequence[Record],
    plan: InterventionPlan,
    out: Path,
    conditions: Conditions,
    corpus: Mapping[str, Any],
) -> Intervened:
    plan.check(summarizer)
    team, audit, taggers = ProcessGroup(summarizer), conditions.audit, conditions.taggers
    cut = [record.text(conditions.max_words) for record in records]
    texts = [summarizer.readable(text) for text in cut]
    tags = conditions.tags or (taggers.tag(cut) if taggers and plan.steer else [])
    roles = roles_by_head(audit.live_heads) if audit else {}
    stated = {
        "max_words": conditions.max_words,
        "decoding": summarizer.decoding_settings(conditions.decoding),
        "interventions": conditions.settings.model_dump(),
    }
    inputs = [stated, asdict(plan), list(roles.items()), [digest(each.as_row()) for each in records]]
    work = SharedWork(out, team, summarizer, [inputs, [digest(each.pos, each.ner) for each in tags]])
    trial = Trial(summarizer, records, texts, conditions.decoding, conditions.settings, roles, work)

    outcomes = []
    if plan.ablate_all or plan.ablate:
        outcomes.append(ablate(trial, plan.ablate, plan.ablate_all, plan.decoded_articles, roles=plan.ablate_roles))
    outcomes += [attack(trial.first(plan.attack_articles), plan.attack)] if plan.attack else []
    fewer = trial.first(plan.decoded_articles)
    outcomes += [steer(fewer, plan.steer, taggers, tags[: plan.decoded_articles])] if plan.steer and taggers else []
    outcomes += [importance(fewer)] if plan.importance else []
    run = {
        "model": {"name": summarizer.name, **summarizer.facts},
        "kinds": [asdict(kind) for kind in summarizer.kinds],
        "copy_head": summarizer.copy_head and str(summarizer.copy_head),
        "corpus": dict(corpus),
        "articles": len(records),
        "articles_cut": sum(
            len(text) < len(list_words(each.article)) for each, text in zip(records, texts, strict=True)
        ),
        "loss_of": "own summaries" if records[0].summary is None else "references",
        "audit_articles": audit and audit.run["articles"],
        "taggers": taggers.describe() if taggers and plan.steer else None,
        "settings": stated,
    }
    if team.rank == 0:
        _write(out, run, outcomes, audit)
    work.finish()
    return Intervened(out)


def write_nothing(out: Path, model: str) -> None:
    """The folder of a model whose budget is no articles."""
    _write(out, {"model": {"name": model}, "articles": 0}, [], None)


def _write(out: Path, run: Mapping[str, Any], outcomes: Sequence[Outcome], audit: Audit | None) -> None:
    tables = {name: table for outcome in outcomes for name, table in outcome.tables.items()}
    if audit and "verdicts" in tables:
        measures = audit.heads[["kind", "layer", "head", "pos_kl_excess", "nep_excess", "neighbor_ratio"]]
        tables["verdicts"] = tables["verdicts"].merge(measures, how="left")
    with staged_folder(out, Intervened.WHAT) as folder:
        write_json(
            folder / "run.json",
            {
                "format": Intervened.FORMAT,
                "holds": Intervened.WHAT,
                **run,
                "tables": list(tables),
                "versions": versions(),
            },
        )
        for name, table in tables.items():
            write_csv(table, folder / f"{name}.csv")
        write_json(folder / "examples.json", {key: found for each in outcomes for key, found in each.examples.items()})
        if crafted := {row: weights for outcome in outcomes for row, weights in outcome.crafted.items()}:
            np.savez_compressed(folder / "attack.npz", allow_pickle=False, **crafted)
        write_json(folder / "metrics.json", intervention_metrics(Intervened(folder)))
        write_intervention_report(Intervened(folder))
