"""One model's share of the faithfulness checks and the explanations, timed on references."""

from statistics import fmean

from headwise.config.limits import MAX_COUNT
from headwise.corpus.splits import split_facts
from headwise.jobs.explain.effects import WordPass, writing_kinds
from headwise.jobs.faithfulness.cases import Cases
from headwise.jobs.faithfulness.run import FaithfulnessSettings, check_faithfulness
from headwise.models.summary import Summary
from headwise.study.forecast.cost import Cost, Estimate, cost_of, peak_memory, size_of, steady_cost, timed
from headwise.study.forecast.probes.loaded import Loaded
from headwise.study.forecast.rehearsal import Rehearsal

SECONDS, MOST_ARTICLES = 2, 16
CHECKED_HEADS_PER_WORD = 1.5  # an explanation checks three for each word, and words share them
EXPLANATION_BYTES, BYTES_PER_EFFECT = 200_000, 80  # of the page, and of a head's effect on a word


def checks_estimate(rehearsal: Rehearsal, model: Loaded, imports: Cost) -> Estimate:
    params, name = rehearsal.study.params, rehearsal.run.model
    runs = sum(run.model == name for run in rehearsal.study.runs)
    checked = min(params.faithfulness.articles, rehearsal.run.articles, rehearsal.articles("test"))
    explained = len(params.explain.ids) + min(params.explain.riskiest, checked)
    estimate = Estimate({"start-up": imports, f"loading {name}": model.loading * runs})
    if checked:
        cost, disk = _faithfulness(rehearsal, model, checked)
        estimate.parts[f"checking {checked:,} summaries of {name}"] = cost * runs
        estimate.disk += disk * runs
    if explained:
        cost, disk = _explanation(model)
        estimate.parts[f"explaining {explained:,} summaries of {name}"] = cost * explained * runs
        estimate.disk += disk * explained * runs
    estimate.memory = peak_memory()
    return estimate


def _faithfulness(rehearsal: Rehearsal, model: Loaded, articles: int) -> tuple[Cost, float]:
    """The check reads as much of an article as the model can, so other articles than an audit's are the usual ones."""
    words = {record.id: len(model.summarizer.most_readable(record.text(MAX_COUNT))) for record in model.records}
    usual, out = fmean(words.values()), rehearsal.file("faithfulness")
    records = sorted(model.records, key=lambda record: abs(words[record.id] - usual))
    corpus = split_facts(rehearsal.study.splits, "test")

    def check(count: int) -> tuple[Cost, int]:
        cases = Cases.of(records[:count], [Summary(record.summary or "") for record in records[:count]])
        return cost_of(check_faithfulness, model.summarizer, cases, out, FaithfulnessSettings(), corpus), size_of(out)

    count = min(len(records), model.forced_pass.fitting(SECONDS, 3, MOST_ARTICLES))
    (first, _), (one, small), (several, large) = check(1), check(1), check(count)
    further = (articles - 1) / max(1, count - 1)
    return first + (several - one) * further, small + max(0, large - small) * further


def _explanation(model: Loaded) -> tuple[Cost, float]:
    summarizer, text = model.summarizer, model.texts[0]
    run, cost = timed(WordPass, summarizer, text, model.references[0], encoder=True)
    words = len(run.summary) * model.searches.tokens / len(run.targets)
    heads = [head for head in summarizer.heads() if head.kind in writing_kinds(summarizer)]
    cost += model.forced_pass * 2  # its sources, and the article without them
    if not heads:
        return cost + steady_cost(run.embedding_gradients, 0) * words, EXPLANATION_BYTES
    cost += cost_of(run.gradients, 0, True) + steady_cost(run.gradients, 0) * words
    ends = [each for end in (heads[0], heads[-1]) for each in [head for head in heads if head[:2] == end[:2]][:2]]
    cost += steady_cost(run.ablated, ends) / len(ends) * min(len(heads), words * CHECKED_HEADS_PER_WORD)
    return cost, EXPLANATION_BYTES + BYTES_PER_EFFECT * words * len(heads)
