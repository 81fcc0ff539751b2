"""A study at a glance, in at most five sentences."""

from collections.abc import Iterator, Mapping

from headwise.jobs.audit.folder import Audit
from headwise.jobs.audit.headline import untested_roles
from headwise.jobs.audit.overview import answer as audit_answer
from headwise.jobs.compare.answer import MOST_SENTENCES
from headwise.jobs.compare.answer import answer as comparison_answer
from headwise.jobs.compare.folder import Comparison
from headwise.jobs.intervene.standing import MIN_ARTICLES, NO, UNDECIDED, YES
from headwise.report.formatting import counted, listed
from headwise.results.result_folder import Row


def answer(
    audits: Mapping[str, Audit], needs: Mapping[str, Mapping[str, Row]], comparison: Comparison | None
) -> list[str]:
    """`needs` has each run's ablated heads."""
    first, last = list(_rouge(audits)), [*_untested(audits), *_reliance(needs)]
    if len(audits) == 1:
        between = audit_answer(next(iter(audits.values())))[:-1]  # the last says that reliance is not measured
    else:
        between = comparison_answer(comparison) if comparison else []
    room = MOST_SENTENCES - len(first) - len(last)
    several = comparison and len(set(comparison.run["runs"].values())) > 1  # then the differences come last
    return [*first, *(between[-room:] if several else between[:room]), *last]


def _span(values: list[float], digits: int) -> str:
    return " to ".join(dict.fromkeys(f"{value:.{digits}f}" for value in (min(values), max(values))))


def _rouge(audits: Mapping[str, Audit]) -> Iterator[str]:
    """Of the runs with most articles, since scores on different articles do not compare."""
    scored = [audit.run for audit in audits.values() if audit.run["rouge"]]
    if runs := [run for run in scored if run["articles"] == max(each["articles"] for each in scored)]:
        who = "the run scores" if len(audits) == 1 else f"{counted(len(runs), 'run')} score{'s' * (len(runs) == 1)}"
        articles = counted(
            runs[0]["articles"], "generated article" if runs[0]["corpus"].get("generated") else "article"
        )
        yield (
            f"On {articles}, {who} a ROUGE-1 of {_span([run['rouge']['rouge1'] for run in runs], 1)}, against "
            f"{runs[0]['lead_rouge']['rouge1']:.1f} for the articles' first three sentences."
        )


def _untested(audits: Mapping[str, Audit]) -> Iterator[str]:
    """One audit's own answer says this."""
    few = [name for name, audit in audits.items() if audit.run["taggers"] and "pos" in untested_roles(audit)]
    if few and len(audits) > 1:
        where = f" in {listed(few, 3)}" * (len(few) < len(audits))
        needed = audits[few[0]].analysis.min_articles
        yield f"Roles for parts of speech and names were not tested{where}: that takes {needed} test articles."


def _reliance(needs: Mapping[str, Mapping[str, Row]]) -> Iterator[str]:
    judged = [
        list(heads.values())
        for heads in needs.values()
        if any((head.get("units") or head["articles"]) >= MIN_ARTICLES for head in heads.values())
    ]
    if not judged:
        yield f"Whether the models rely on their heads cannot be told: that takes ablations on {MIN_ARTICLES} articles."
        return
    needed = [[head for head in heads if head["relies"] == YES] for heads in judged]
    who = "the run" if len(needs) == 1 else "each run" if len(judged) == len(needs) else "each run that was tested"
    total, plain = sum(map(len, needed)), sum(not head["role"] for heads in needed for head in heads)
    if not total:
        heads = [head["relies"] for each in judged for head in each]
        yield (
            f"No head is shown to be needed: of the {len(heads):,} that were ablated, {heads.count(UNDECIDED):,} are "
            f"undecided, and {heads.count(NO):,} can each be done without."
        )
        return
    yield (
        f"Ablation shows that {who} relies on {_span([len(each) for each in needed], 0)} of the "
        f"{_span([len(each) for each in judged], 0)} heads that were ablated; {plain} of those {total} "
        f"{'has' if plain == 1 else 'have'} no role."
    )
