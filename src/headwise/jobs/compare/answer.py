"""A comparison at a glance, in at most five sentences."""

import math
from collections.abc import Iterator, Sequence

from headwise.jobs.compare.figures import metric_label
from headwise.jobs.compare.folder import Comparison
from headwise.jobs.compare.sentences import about_most_seeds, roles_of_any_kind
from headwise.metrics.role_names import role_name
from headwise.report.formatting import counted, listed, signed
from headwise.results.result_folder import Row

MOST_SENTENCES, NAMED, PAIRS_TOLD = 5, 4, 3


def answer(found: Comparison) -> list[str]:
    """The differences between configurations come last, since a terminal shows those best."""
    roles: dict[str, list[Row]] = {name: [] for name in found.run["runs"].values()}
    for row in roles_of_any_kind(found):
        roles[row["configuration"]].append(row)
    seeds = {name: rows for name, rows in roles.items() if rows and rows[0]["seeds"] > 1}
    if len(roles) == 1:
        ((name, rows),) = roles.items()
        return [*_in_seeds(name, rows), *about_most_seeds(found, rows), *_matched(found)][:MOST_SENTENCES]
    between = list(_between(found, list(roles)))
    within = [next(_in_seeds(name, rows)) for name, rows in seeds.items()]
    return [*[_in_configurations(roles), *within][: MOST_SENTENCES - len(between)], *between]


def _names(rows: Sequence[Row]) -> str:
    return listed((role_name(row["role"]) for row in rows), NAMED)


def _in_seeds(name: str, rows: Sequence[Row]) -> Iterator[str]:
    if not rows:
        yield f"No head of the model “{name}” is shown to have a role."
    elif (seeds := rows[0]["seeds"]) == 1:
        yield f"There is one model, so there are no seeds to compare; its roles are {_names(rows)}."
    else:
        shared = [row for row in rows if row["seeds_with_role"] == seeds]
        every = f"{'both' if seeds == 2 else f'all {seeds}'} seeds of {name}"
        yield f"Roles that {every} have: {_names(shared)}." if shared else f"No role is in {every}."
        if some := [
            f"{role_name(row['role'])} in {counted(row['seeds_with_role'], 'seed')}"
            for row in rows
            if row not in shared
        ]:
            yield f"Roles that only some have: {listed(some, NAMED)}."


def _in_configurations(roles: dict[str, list[Row]]) -> str:
    held = [{row["role"] for row in rows} for rows in roles.values()]
    shared = [row for row in next(iter(roles.values())) if all(row["role"] in each for each in held)]
    every = f"both {listed(roles)}" if len(roles) == 2 else f"all {len(roles)} configurations"
    return f"Roles that were found in {every}: {_names(shared)}." if shared else f"No role was found in {every}."


def _matched(found: Comparison) -> Iterator[str]:
    rate = found.run["settings"]["false_discovery_rate"]
    tested = [row for row in found.table("matching") * found.calibrated if not math.isnan(row["q"])]
    if not tested:
        return
    closer = {
        kind: [row["q"] <= rate for row in tested if row["kind"] == kind]
        for kind in dict.fromkeys(row["kind"] for row in tested)
    }
    kinds = [
        f"{kind} heads" + f" ({sum(pairs)} of {len(pairs)} pairs of seeds)" * (len(pairs) > 1)
        for kind, pairs in closer.items()
        if any(pairs)
    ]
    if kinds:
        yield f"A head attends more like its match in another seed than chance explains, for {listed(kinds)}."
    else:
        yield "Heads of different seeds are not shown to be more alike than chance explains."


def _between(found: Comparison, names: Sequence[str]) -> Iterator[str]:
    rate, rows = found.run["settings"]["false_discovery_rate"], found.table("differences") * found.calibrated
    pairs: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        pairs.setdefault((row["first"], row["second"]), []).append(row)
    if len(pairs) > PAIRS_TOLD:
        differing = [{row["metric"][:5] == "rouge" for row in each if row["q"] <= rate} for each in pairs.values()]
        in_rouge, in_heads = (sum(kind in each for each in differing) for kind in (True, False))
        yield (
            f"Of the {counted(len(pairs), 'pair')} of configurations, {in_rouge} are shown to differ in ROUGE, and "
            f"{in_heads} in the scores of their best heads."
        )
        return
    for (first, second), each in pairs.items():
        shown = [row for row in each if row["q"] <= rate]
        if any(row["metric"] == "rouge1" for row in shown):
            shown = [row for row in shown if row["metric"] == "rouge1" or not row["metric"].startswith("rouge")]
        if shown:
            yield f"Against {second}, {first} is {listed(map(_difference, shown), NAMED)}."
        elif each[0]["seeded"] and all(math.isnan(row["q"]) for row in each):
            yield f"Whether {first} and {second} differ cannot be told from one seed."
        else:
            yield f"No difference between {first} and {second} is shown in any of the {len(each)} scores compared."


def _difference(row: Row) -> str:
    size = signed(row["difference"], 1 if row["metric"].startswith("rouge") else 2)
    return f"{'higher' if row['difference'] > 0 else 'lower'} in {metric_label(row['metric'])} ({size})"
