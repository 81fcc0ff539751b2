"""Count the passes and searches of each intervention, and time one of each kind.

One article would take minutes to go through them all, so the interventions themselves are not run.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import torch

from headwise.config import Intervention
from headwise.heads.head import Head, Kind
from headwise.jobs.ablate.ablation import of_copy_head
from headwise.jobs.ablate.intervention import AblateJob
from headwise.jobs.ablate.named_sets import named_sets
from headwise.jobs.ablate.references import FORMATS, SAMPLE
from headwise.jobs.attack.adversary import Adversary
from headwise.jobs.attack.intervention import AttackJob
from headwise.jobs.audit.folder import Audit
from headwise.jobs.importance.intervention import ImportanceJob
from headwise.jobs.importance.measures import gradient_times_input
from headwise.jobs.intervene.choice import Roles, is_cross, roles_by_head, strongest
from headwise.jobs.intervene.job import intervention_jobs
from headwise.jobs.steer.intervention import SteerJob
from headwise.models.reuse import ForcedPass
from headwise.study.forecast.cost import Cost, Estimate, peak_memory, steady_cost, timed, total
from headwise.study.forecast.probes.loaded import Loaded
from headwise.study.forecast.rehearsal import Rehearsal

SET_SHARE = 0.5  # of a whole pass: a set of heads starts at its earliest layer
CROSS_SHARE, ROLES = 0.75, 4  # what an audit is taken to find: the chosen heads' share that is cross-attention
RETRIED_SHARE = 1 / 3  # of the retries that an attack is allowed
BYTES, BYTES_PER_ROW = 1_500_000, 100  # of the page with its figures, and of a head's ablation on an article


@dataclass(frozen=True)
class _Stage:
    model: Loaded
    settings: Intervention
    articles: int
    roles: int  # how many there are

    def first(self, count: int | None) -> int:
        return min(self.articles, self.articles if count is None else count)


def intervention_estimate(rehearsal: Rehearsal, model: Loaded, imports: Cost) -> Estimate:
    params, summarizer = rehearsal.study.params, model.summarizer
    settings = params.interventions.of(rehearsal.run.model)
    articles = min(settings.articles, params.corpus.validation_articles, rehearsal.articles("validation"))
    audit = Audit(rehearsal.study.audit_folder(rehearsal.audited)) if rehearsal.audited else None
    heads, roles = _heads(model, settings, audit)
    stage = _Stage(model, settings, articles, len({role for held in roles.values() for role in held}))
    jobs = list(filter(None, (job.planned(heads, roles, summarizer, settings) for job in intervention_jobs())))
    estimate = Estimate({"start-up": imports + model.loading}, notes=list(model.notes))
    for job in jobs:
        if job.NAME in _COSTS:
            estimate.parts |= _COSTS[job.NAME](stage, job)
        else:
            estimate.bound = "at least"
            estimate.notes.append(f"Its job `{job.NAME}` is not forecast.")
    if any(job.NEEDS_TAGS for job in jobs):
        estimate.parts["start-up"] += model.loading_taggers
    if heads and not (audit or settings.chosen):
        estimate.notes.append(
            f"The audit has yet to choose the heads. This assumes {len(heads)} with a role, most of them in "
            "cross-attention. With fewer, the stage is quicker."
        )
    estimate.memory = peak_memory()
    estimate.disk = BYTES + BYTES_PER_ROW * articles * len(summarizer.heads()) * len(settings.modes)
    return estimate


def _heads(model: Loaded, settings: Intervention, audit: Audit | None) -> tuple[list[Head], Roles]:
    """The chosen heads and all roles: the audit's, or else likely ones."""
    kinds, named = model.summarizer.kinds, list(dict.fromkeys(map(Head.parse, settings.chosen)))
    model.summarizer.check_heads(named)
    if audit:
        return named or strongest(audit.live_heads, kinds, settings.heads), roles_by_head(audit.live_heads)
    copy_head = model.summarizer.copy_head
    cross = [head for kind in kinds if is_cross(kind) for head in _spread(kind) if head != copy_head]
    others = [head for kind in kinds if not is_cross(kind) for head in _spread(kind)]
    cross = [copy_head, *cross] if copy_head else cross
    share = round(settings.heads * CROSS_SHARE)
    likely = [*cross[:share], *others, *cross[share:]][: settings.heads]
    holders = list(dict.fromkeys([*cross[:ROLES], *others[:ROLES]]))
    roles = {head: [role] for head, role in zip(holders, cycle(map(str, range(ROLES))), strict=False)}
    return named or likely, roles


def _spread(kind: Kind) -> list[Head]:
    """Its heads, so that the first few lie in early and in late layers."""
    layers = sorted(range(kind.layers), key=lambda layer: min(layer, kind.layers - 1 - layer))
    return [Head(kind.name, layer, head) for head in range(kind.heads) for layer in layers]


def _ablation(stage: _Stage, job: AblateJob) -> dict[str, Cost]:
    model, settings, summarizer = stage.model, stage.settings, stage.model.summarizer
    costs = model.ablations
    each = costs.intact * (1 + ("mean" in settings.modes))
    each += costs.of_each(summarizer.heads() if job.every_head else job.heads, settings.modes)
    drawn = stage.roles * (1 + settings.controls) * len(settings.modes) * (job.every_head or job.roles)
    each += costs.alone * (drawn + len(named_sets(summarizer, settings))) * SET_SHARE
    formats = min(stage.articles, SAMPLE) * (1 + len(FORMATS)) * (settings.reference_format == "model")
    parts = {f"ablating on {stage.articles:,} articles": each * stage.articles + model.forced_pass * formats}
    if settings.decode and job.heads:
        copying = (
            of_copy_head(summarizer.copy_head) if summarizer.copy_head in job.heads and summarizer.copy_head else []
        )
        searches = 1 + len(job.heads) * len(settings.modes) + len(copying)
        decoded = model.searches.of(stage.first(job.decoded_articles), settings.batch_size)
        parts["summarizing under ablations"] = decoded * searches
    return parts


def _attack(stage: _Stage, job: AttackJob) -> dict[str, Cost]:
    model, settings = stage.model, stage.settings
    forced, intact = timed(ForcedPass, model.summarizer, model.texts[:1], model.references[:1])
    by_layer = {group[0].layer: group for group in job.groups}
    iterations = [_iteration(forced, by_layer[layer]) for layer in (min(by_layer), max(by_layer))]
    attacks, retries = len({settings.epsilon, *settings.curve}), settings.retries * RETRIED_SHARE
    # A retry takes a third of the iterations, each with a pass for a rival. Three baselines are searched too.
    rounds, searches = settings.iterations * (attacks + retries * 2 / 3), attacks + 3 + 2 * retries
    each = total(iterations) / 2 * (rounds + searches) + model.searches.alone * searches
    articles = stage.first(job.articles)
    examples = model.forced_pass * 2 * len(job.groups)
    return {"attacking": (each * len(job.groups) + intact + model.searches.alone) * articles + examples}


def _iteration(forced: ForcedPass, group: Sequence[Head]) -> Cost:
    """A pass under the adversary's attention, and the gradient by that attention alone."""
    adversary = Adversary(forced, group, 1, 0)

    def iterate() -> None:
        attention = {head: rows.clone().requires_grad_() for head, rows in adversary.learned.items()}
        loss = adversary.change(attention).sum() - adversary.divergence(attention).sum()
        torch.autograd.grad(loss, list(attention.values()))

    return steady_cost(iterate)


def _steering(stage: _Stage, job: SteerJob) -> dict[str, Cost]:
    """Heads of one kind that are steered onto one class share their controls."""
    controls = len({(each.head.kind, each.to) for each in job.steerings}) * stage.settings.controls
    searches = (1 + len(job.steerings) + controls) * stage.first(job.articles)
    return {"steering": stage.model.searches.alone * searches + stage.model.tagging * (searches / 2)}


def _importance(stage: _Stage, job: ImportanceJob) -> dict[str, Cost]:
    model, settings, articles = stage.model, stage.settings, stage.first(job.articles)
    text = model.texts[0]
    each = model.forced_pass + steady_cost(gradient_times_input, model.summarizer, text, model.references[0])
    left_out = min(articles, settings.leave_one_out_articles) * (1 + min(len(text), settings.leave_one_out_words))
    return {"importance": each * articles + model.forced_pass * left_out}


_COSTS: dict[str, Callable[[_Stage, Any], dict[str, Cost]]] = {
    AblateJob.NAME: _ablation,
    AttackJob.NAME: _attack,
    SteerJob.NAME: _steering,
    ImportanceJob.NAME: _importance,
}
