"""An audit at a glance: its answer in a few sentences, its roles, and the map of its heads."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from headwise.jobs.audit.findings import head_rows, strength
from headwise.jobs.audit.folder import Audit
from headwise.jobs.audit.headline import tested_classes, untested_roles
from headwise.jobs.intervene.standing import MIN_ARTICLES, NO, UNDECIDED, YES
from headwise.jobs.rank.ranking import Ranking
from headwise.metrics.families.offsets import NEIGHBOR
from headwise.metrics.role_names import role_name, role_names
from headwise.metrics.roles import class_role
from headwise.report.formatting import counted, listed, percent
from headwise.report.model_map import ModelMap, colour_of, role_order
from headwise.results.result_folder import Row

MOST_SENTENCES, NAMED = 5, 3


def ranking_of(audit: Audit) -> Ranking | None:
    return None if audit.ranking is None else Ranking(audit.ranking, audit.run["ranking"])


def model_map(audit: Audit, needs: Mapping[str, Row]) -> ModelMap:
    return ModelMap(audit.run["kinds"], {head["name"]: head["role"] for head in _live(audit)}, needs)


def roles_held(audit: Audit) -> list[Row]:
    """Every role that occurs, with its `heads`, the strongest first."""
    holders = defaultdict(list)
    for head in _live(audit):
        for role in head["role"].split():
            holders[role].append(head)
    return [
        {"role": role, "colour": colour_of(role), "heads": sorted(heads, key=lambda head: -strength(role, head))}
        for role, heads in sorted(holders.items(), key=lambda pair: (role_order(pair[0]), -len(pair[1]), pair[0]))
    ]


def answer(audit: Audit) -> list[str]:
    if not audit.run["kinds"]:
        return ["This model has no attention, so it has no heads to audit."]
    held = {row["role"]: row["heads"] for row in roles_held(audit)}
    first = [_count(audit), *_classes(audit, held), *_commonest(held), *_untested(audit)]
    last = list(_reliance(audit))
    room = max(0, MOST_SENTENCES - len(first) - len(last))
    return [*first, *list(_examples(held))[:room], *last[: MOST_SENTENCES - len(first)]]


def _live(audit: Audit) -> list[Row]:
    return [head for head in head_rows(audit) if not head["pruned"]]


def _count(audit: Audit) -> str:
    roles = [head["role"] for head in _live(audit)]
    sinks, pruned = roles.count("sink"), len(audit.heads) - len(roles)
    holders = len(roles) - roles.count("") - sinks
    among = f"Of the model's {counted(len(roles), 'head')}" + f" that are not pruned ({pruned:,} are)" * bool(pruned)
    have = "none is shown to have" if not holders else "1 has" if holders == 1 else f"{holders:,} have"
    rest = f", and {sinks:,} {'is a sink that attends' if sinks == 1 else 'are sinks that attend'} to hardly any word"
    return f"{among}, {have} a role (a steady habit of attention){rest * bool(sinks)}."


def _classes(audit: Audit, held: Mapping[str, Sequence[Row]]) -> Iterator[str]:
    def said(name: str) -> str:
        if heads := held.get(class_role(name)):
            return f"“{name}” is favoured by {counted(len(heads), 'head')} (strongest: {heads[0]['name']})"
        return (
            f"no head is shown to favour “{name}”" if name in tested_classes(audit) else f"“{name}” could not be tested"
        )

    if names := sorted(audit.classes, key=lambda name: class_role(name) not in held):
        yield f"Of your classes of words, {listed(map(said, names), NAMED)}{' are below' * (len(names) > NAMED + 1)}."


def _commonest(held: Mapping[str, Sequence[Row]]) -> Iterator[str]:
    roles = sorted((role for role in held if role != "sink"), key=lambda role: -len(held[role]))
    if named := [f"{role_name(role)}, in {counted(len(held[role]), 'head')}" for role in roles[:NAMED]]:
        opening = "The one role is" if len(roles) == 1 else f"The {'commonest ' * (len(roles) > NAMED)}roles are"
        yield f"{opening} {'; '.join(named[:-1])}{'; and ' * (len(named) > 1)}{named[-1]}."


def _untested(audit: Audit) -> Iterator[str]:
    """A role that was not looked for must not pass for one that is absent."""
    untested, needed = untested_roles(audit), audit.analysis.min_articles
    if "copying" in untested or (audit.run["taggers"] and "pos" in untested):
        what = "Copying, favourite tokens, parts" if "copying" in untested else "Parts"
        yield f"{what} of speech and names could not be tested on so few articles: audit at least {needed}."
    elif not audit.run["taggers"]:
        yield "Parts of speech and names were not looked for, since no tagger was used."


def _examples(held: Mapping[str, Sequence[Row]]) -> Iterator[str]:
    if head := next(iter(held.get("copying", ())), None):
        yield (
            f"When the model writes a token that is in the article, its strongest copying head, {head['name']}, "
            f"looks at that token {percent(head['copy_score'])} of the time, against "
            f"{percent(head['copy_score_null'])} by chance."
        )
    elif head := next(iter(held.get("positional", ())), None):
        yield (
            f"The strongest positional head, {head['name']}, looks at a neighbour for "
            f"{percent(head[NEIGHBOR.name])} of words."
        )


def _reliance(audit: Audit) -> Iterator[str]:
    if (ranking := ranking_of(audit)) is None:
        yield "A role does not show that the model needs a head. To test that, audit with --rank."
        return
    if ranking.table["exact_articles"].max() < MIN_ARTICLES:
        yield f"Which heads the model needs is only estimated: a verdict takes ablations on {MIN_ARTICLES} articles."
        return
    needed, spared, unknown = (ranking.with_verdict(each) for each in (YES, NO, UNDECIDED))
    rest = [f"{len(spared):,} can each be removed alone"] * bool(spared)
    rest += [f"{len(unknown):,} {'is' if len(unknown) == 1 else 'are'} undecided"] * bool(unknown)
    relies = f"Ablation shows that the model relies on {counted(len(needed), 'head')}"
    if not needed:
        relies = "So far, no head is shown to be needed"
    yield f"{relies}{'; ' * bool(rest)}{', and '.join(rest)}."
    if needed:
        roles = {head["name"]: head["role"] for head in head_rows(audit)}
        top, without = needed[0], sum(not roles[head["name"]] for head in needed)
        which = f"{top['name']} ({role_names(roles[top['name']]) or 'no role'})"
        rise = f"the loss rises by {top['reliance']:.2f} nats per token"
        lacking = f"; {without:,} of the {len(needed):,} {'has' if without == 1 else 'have'} no role"
        most = "Without the most needed one," if len(needed) > 1 else "Without that head,"
        yield f"{most} {which}, {rise}{lacking * bool(without and len(needed) > 1)}."
