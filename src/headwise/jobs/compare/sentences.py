"""What a comparison says of each configuration's seeds, and of every two configurations."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

from scipy import stats

from headwise.jobs.compare.entries import ENOUGH_SEEDS
from headwise.jobs.compare.figures import metric_label
from headwise.jobs.compare.folder import Comparison
from headwise.jobs.compare.matching import MIN_HEADS
from headwise.metrics.role_names import role_name
from headwise.report.formatting import counted, listed, signed
from headwise.results.result_folder import Row
from headwise.statistics.across_seeds import ALPHA, MOST_SEEDS

MOST_ARTICLES = 100_000
UNSPOKEN = ("rouge2", "rougeL", "rougeLsum")  # unless they differ


def roles_of_any_kind(found: Comparison) -> list[Row]:
    rows = (row for row in found.table("roles") if row["kind"] == "any")
    return sorted(rows, key=lambda row: -row["seeds_with_role"])


def comparison_findings(found: Comparison) -> dict[str, list[str]]:
    """Sentences, by configuration."""
    return {
        name: [*_roles(found, name), *_matching(found, name, name)]
        for name in dict.fromkeys(found.run["runs"].values())
    }


def between_findings(found: Comparison) -> dict[str, list[str]]:
    """Sentences, by pair of configurations."""
    rate, rows = found.run["settings"]["false_discovery_rate"], found.table("differences") * found.calibrated
    names = list(dict.fromkeys(found.run["runs"].values()))
    findings = {
        f"{first} against {second}": [
            *_differences([row for row in rows if (row["first"], row["second"]) == (first, second)], rate),
            *_matching(found, first, second),
        ]
        for place, first in enumerate(names)
        for second in names[place + 1 :]
    }
    return {name: sentences for name, sentences in findings.items() if sentences}


def _roles(found: Comparison, name: str) -> Iterator[str]:
    rows = [row for row in roles_of_any_kind(found) if row["configuration"] == name]
    if not rows:
        yield "No head was given a role. Each audit's report says what it could test."
    elif rows[0]["seeds"] == 1:
        rows.sort(key=lambda row: -int(row["heads_per_seed"]))
        counts = (f"{role_name(row['role'])}, {counted(int(row['heads_per_seed']), 'head')}" for row in rows)
        yield f"Its roles: {'; '.join(counts)}."
    else:
        runs = [
            run for run, own in found.run["runs"].items() if own == name and run not in found.run.get("repeats", ())
        ]
        yield from (_in_seeds(row, runs) for row in rows)
        yield from about_most_seeds(found, rows)


def _in_seeds(row: Row, runs: Sequence[str]) -> str:
    held = [(int(count), run) for count, run in zip(row["heads_per_seed"].split(), runs, strict=True) if int(count)]
    where = ", ".join(
        f"{count if place else counted(count, 'head')} in {run}" for place, (count, run) in enumerate(held)
    )
    name = role_name(row["role"])
    return f"{name[0].upper()}{name[1:]}, in {row['seeds_with_role']} of {row['seeds']} seeds: {where}."


def about_most_seeds(found: Comparison, rows: Sequence[Row]) -> Iterator[str]:
    """`rows` are one configuration's roles."""
    if not rows:
        return
    if 1 < rows[0]["seeds"] < (fewest := math.ceil(math.log(_level(rows), 0.5))):
        yield f"Cannot tell whether most seeds would have any of these roles: that takes {fewest} or more."
    elif rows[0]["seeds"] > 1 and found.calibrated:
        most = listed(map(role_name, in_most_seeds(rows)))
        yield f"Most seeds would have these roles: {most}." if most else "No role is shown to arise in most seeds."


def in_most_seeds(roles: Sequence[Row]) -> list[str]:
    chances = (stats.binom.sf(row["seeds_with_role"] - 1, row["seeds"], 0.5) for row in roles)
    return [row["role"] for row, p in zip(roles, chances, strict=True) if p <= _level(roles)]


def _level(roles: Sequence[Row]) -> float:
    """Of each role's one-sided test, so that the sentence holds for all of them together."""
    return ALPHA / max(2, len(roles))


def _differences(rows: Sequence[Row], rate: float) -> Iterator[str]:
    if rows and not rows[0]["seeded"]:
        yield "Each is one checkpoint, so this compares the two models, and not the ways in which they were trained."
    for row in rows:
        name, digits = metric_label(row["metric"]), 2 if row["metric"].startswith("rouge") else 3
        size, low, high, *of_runs = (
            signed(row[key], digits) for key in ("difference", "low", "high", "runs_low", "runs_high")
        )
        if row["q"] <= rate:
            side = "higher" if row["difference"] > 0 else "lower"
            yield f"{row['first']} is {side} in {name}: {size} ({low} to {high})."
        elif row["metric"] in UNSPOKEN:
            continue
        elif math.isnan(row["runs_low"]):
            yield f"Cannot tell from one article whether they differ in {name}."
        elif not (row["runs_low"] or row["runs_high"] or row["low"] < 0):
            yield f"These runs have the same {name} on every article."
        elif math.isnan(row["q"]):
            yield (
                f"Cannot tell from one seed whether they differ in {name}. These runs are {size} apart "
                f"({' to '.join(of_runs)}), which another seed may undo. Train about {ENOUGH_SEEDS}."
            )
        else:
            many = ", once all these comparisons are allowed for" * (row["p"] <= rate)
            yield f"Cannot tell whether they differ in {name}{many}: {size} ({low} to {high}).{_would_take(row)}"


def _would_take(row: Row) -> str:
    opening = " To show a difference of that size would take"
    if not math.isnan(row["seeds_needed"]):
        return f"{opening} about {row['seeds_needed']:.0f} seeds{' of each' * (row['seeded'] == 2)}."
    if row["articles_needed"] > MOST_ARTICLES:
        return f"{opening} over {MOST_ARTICLES:,} articles."
    if not math.isnan(row["articles_needed"]):
        articles = float(f"{row['articles_needed']:.2g}")
        return f"{opening} {'at least' if row['seeded'] else 'about'} {articles:,.0f} articles."
    return f"{opening} over {MOST_SEEDS} seeds, or more articles." if row["seeded"] and row["difference"] else ""


def _matching(found: Comparison, first: str, second: str) -> Iterator[str]:
    rate, runs = found.run["settings"]["false_discovery_rate"], found.run["runs"]
    matched, changes = (
        [row for row in found.table(table) if (runs[row["first"]], runs[row["second"]]) == (first, second)]
        for table in ("matching", "head_changes")
    )
    if not found.calibrated:
        return
    yield from _numbering(matched, changes, first == second)
    for kind in dict.fromkeys(row["kind"] for row in matched):
        pairs = [row for row in matched if row["kind"] == kind]
        distance, chance = (fmean(row[key] for row in pairs) for key in ("distance", "chance"))
        tested = [row["q"] <= rate for row in pairs if not math.isnan(row["q"])]
        if not tested:
            verdict = f"cannot tell whether that is closer than chance, which takes {MIN_HEADS} heads"
        elif not any(tested):
            verdict = "not shown to be closer than chance"
        else:
            verdict = "closer than chance" + f" in {sum(tested)} of {len(tested)} pairs of seeds" * (len(pairs) > 1)
        yield (
            f"Matched {kind} heads lie {distance:.2f} apart, against {chance:.2f} from their sharpness and position "
            f"alone: {verdict}."
        )


def _numbering(matched: Sequence[Row], changes: Sequence[Row], seeds: bool) -> Iterator[str]:
    counted = [row for row in matched if not math.isnan(row["same_number"])]
    for alike in (True, False):
        if not (rows := [row for row in counted if row["numbered_alike"] == alike]):
            continue
        own, heads = (int(sum(row[key] for row in rows)) for key in ("same_number", "pairs"))
        pairs, every = ({(row["first"], row["second"]) for row in each} for each in (rows, counted))
        where = f"In {len(pairs)} of {len(every)} pairs of seeds, " * (len(every) > 1)
        count = f"{where}{own:,} of {heads:,} heads match the head of their own number"
        if not alike:
            unclear = 2 * own > heads
            yield count + (": too few heads to tell whether numbers carry over." if unclear else ": compare roles.")
            continue
        kept = sum(row["role"] == row["second_role"] for row in changes)
        moved = max(changes, key=lambda row: row["distance"])
        yield f"{count}, as after fine-tuning one checkpoint: compare them head by head."
        yield f"{kept:,} of those {len(changes):,} have the same roles, or none, in both runs. " + (
            f"{moved['name']} lies farthest from its namesake, at {moved['distance']:.2f}."
        )
        if seeds:
            yield "Roles that these seeds share may be inherited, and need not arise in a model trained from scratch."
