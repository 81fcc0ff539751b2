"""One model's share of the timeline: an audit without summarizing, and some ablations, for each kept checkpoint."""

from headwise.jobs.timeline.reliance import MODE, SCREENED
from headwise.study.forecast.cost import Cost, Estimate, cost_of
from headwise.study.forecast.probes.audit import AuditCosts
from headwise.study.forecast.probes.loaded import Loaded
from headwise.study.forecast.rehearsal import Rehearsal
from headwise.study.models import study_model

BYTES, BYTES_PER_ROW = 1_000_000, 1500  # of the page with its figures, and of a head at a step


def timeline_estimate(rehearsal: Rehearsal, model: Loaded, audit: AuditCosts, imports: Cost) -> Estimate:
    params, name, heads = rehearsal.study.params, rehearsal.run.model, model.summarizer.heads()
    settings, budget, seeds = params.models[name], params.timeline, len(params.seeds)
    articles = min(budget.articles, params.corpus.test_articles, rehearsal.articles("test"))
    kept = len(settings.training.kept_steps) * seeds
    different = kept - (seeds - 1 if settings.checkpoint else 0)  # fine-tuned seeds share their step 0
    loading = cost_of(study_model, rehearsal.study.run(rehearsal.trained or rehearsal.run_name))
    parts = {
        "start-up": imports + model.loading,
        f"loading {kept:,} checkpoints of {name}": loading * (kept + seeds),
        f"scoring the heads of {name}": (audit.scoring + model.forced_pass) * articles * different,
        f"the report of {name}": audit.writing,
    }
    if budget.exact_articles and heads:
        costs, followed = model.ablations, min(len(heads), budget.exact_heads)
        spread = [heads[number * len(heads) // followed] for number in range(followed)]
        each = (costs.intact + costs.of_each(spread, [MODE])) * min(budget.exact_articles, articles)
        screening = (costs.intact + costs.of_each(heads, [MODE])) * SCREENED * (followed < len(heads))
        parts[f"ablating heads of {name}"] = each * kept + screening * seeds
    return Estimate(parts, disk=BYTES + BYTES_PER_ROW * kept * len(heads))
