"""Puts the differences between configurations into words."""

import math
from collections.abc import Mapping, Sequence
from operator import itemgetter

from headwise.jobs.compare.report_figures import metric_label
from headwise.report.formatting import listed
from headwise.results.findings import Estimate, Finding
from headwise.results.result_folder import Row
from headwise.statistics.across_seeds import ALPHA, MOST_SEEDS

ENOUGH_SEEDS = 5
MOST_NAMED, MOST_PAIRS = 4, 3  # These limit the names in a sentence, and the pairs that get a sentence each.
MINOR = ("rouge2", "rougeL", "rougeLsum")  # These scores are shown only where they differ.
_LARGE = ("rouge", "summary_words")  # These scores are no shares, and need fewer digits.
PAIR = itemgetter("first", "second")


def called(configuration: str) -> str:
    """Put a name such as `a and 1 more` in quotes, so that it is not read as part of the sentence."""
    return f"“{configuration}”" if " " in configuration else configuration


def _difference(row: Row) -> Estimate:
    style = "+.2f" if row["metric"].startswith(_LARGE) else "+.3f"
    return Estimate(row["difference"], row["runs_low"], row["runs_high"], style)


def difference_claims(pairs: Mapping[tuple[str, str], Sequence[Row]]) -> list[str]:
    """Give a sentence for each pair of configurations, or one for all if there are many."""
    if len(pairs) > MOST_PAIRS:
        if all(row["seeded"] and math.isnan(row["q"]) for rows in pairs.values() for row in rows):
            return ["Whether the configurations differ cannot be told from one seed."]
        differing = [{row["metric"].startswith("rouge") for row in rows if row["shown"]} for rows in pairs.values()]
        in_rouge, in_heads = (sum(is_rouge in each for each in differing) for is_rouge in (True, False))
        return [
            f"Of the {len(pairs)} pairs of configurations, {in_rouge} are shown to differ in ROUGE, and "
            f"{in_heads} in other scores."
        ]
    claims = []
    for names, rows in pairs.items():
        first, second = map(called, names)
        found = sorted((row for row in rows if row["shown"]), key=lambda row: not _most_seeds_differ(row))
        of_seeds = bool(found) and _most_seeds_differ(found[0])
        shown = {row["metric"]: row["difference"] for row in found if _most_seeds_differ(row) == of_seeds}
        sides = [
            f"{'higher' if size > 0 else 'lower'} in {metric_label(metric)} "
            f"({Estimate(size, style='+.1f' if metric.startswith(_LARGE) else '+.2f')})"
            for metric, size in shown.items()
            if not (metric in MINOR and "rouge1" in shown)
        ]
        if sides:
            claim = f"Against {second}, {'a typical run of ' * of_seeds}{first} is {listed(sides, MOST_NAMED)}"
            if of_seeds:
                claim += ". The means over all seeds may still be equal, since so few can miss a rare failure"
            claims.append(f"{claim}{', in these seeds alone' * bool(rows[0]['seeded'] and not of_seeds)}.")
        elif rows[0]["seeded"] and all(math.isnan(row["q"]) for row in rows):
            claims.append(f"Whether {first} and {second} differ cannot be told from one seed.")
        else:
            claims.append(f"No difference between {first} and {second} is shown in any of {len(rows)} scores compared.")
    return claims


def _most_seeds_differ(row: Row) -> bool:
    """A few seeds say nothing of the mean over all, but their order can say where a typical one lies."""
    return bool(row["shown"] and row.get("p_of_seeds", math.nan) <= ALPHA)


def difference_table(rows: Sequence[Row], differ_in: str) -> Finding:
    first, second = map(called, PAIR(rows[0]))
    claim = f"The scores of {first} less those of {second}, with 95% intervals for these very runs."
    claim += f" {differ_in}" * bool(differ_in)
    if not rows[0]["seeded"] and "of one model" not in differ_in:
        claim += " Each is one checkpoint, so this says nothing of how they were trained."
    table = [
        {"Score": metric_label(row["metric"]), "Difference": _difference(row), "q": Estimate(row["q"], style=".3f")}
        | {"Do they differ?": _verdict(row)}
        for row in rows
        if row["shown"] or row["metric"] not in MINOR
    ]
    return Finding(claim, table=table)


def _verdict(row: Row) -> str:
    """Say whether two configurations differ in a score, or else what it would take to show a gap of that size."""
    if row["shown"]:
        return "yes" + (", in a typical seed" if _most_seeds_differ(row) else ", in these seeds alone") * bool(
            row["seeded"]
        )
    if math.isnan(row["runs_low"]):
        return "cannot tell from one article"
    if not (row["runs_low"] or row["runs_high"]):
        return "these runs are equal on every article"
    if math.isnan(row["q"]):
        return f"cannot tell from one seed: train about {ENOUGH_SEEDS}"
    if not math.isnan(seeds := row["seeds_needed"]):
        needed = f"about {seeds:.0f} seeds" + (" of each" if row["seeded"] == 2 else "")
    elif (articles := row["articles_needed"]) > 100_000:
        needed = "over 100,000 articles"
    elif not math.isnan(articles):
        needed = f"{'at least' if row['seeded'] else 'about'} {float(f'{articles:.2g}'):,.0f} articles"
    elif row["seeded"] and row["difference"]:
        needed = f"over {MOST_SEEDS} seeds, or more articles"
    else:
        return "cannot tell"
    return f"cannot tell: a gap of this size takes {needed}"
