"""Whether the model relies on each head, in plain sentences."""

import math
from collections.abc import Iterator, Sequence

from headwise.jobs.ablate.tables import modes_of
from headwise.jobs.ablate.verdict import reliance
from headwise.jobs.intervene.folder import InterventionResults
from headwise.jobs.intervene.standing import MIN_ARTICLES, NO, UNDECIDED, YES, standing
from headwise.report.formatting import listed, signed, with_interval
from headwise.results.result_folder import Row
from headwise.statistics.effects import ALPHA, ENOUGH_FOR_RARE

_CLAIMS = {
    (YES, YES): "The model relies on it, and on where it attends.",
    (YES, NO): "The model relies on its output, but does not need its learned attention.",
    (YES, UNDECIDED): "The model relies on it. Whether it matters where it attends cannot be told.",
    (NO, NO): "The model does not rely on it alone.",
    (NO, UNDECIDED): "The model does not rely on its output alone.",
    (UNDECIDED, NO): "The model does not need its learned attention. Whether it needs its output cannot be told.",
    (UNDECIDED, UNDECIDED): "Whether the model relies on it cannot be told from these articles.",
}
_MATTERS = {
    YES: "That matters.",
    NO: "That is under the least rise that counts.",
    UNDECIDED: "Whether that matters cannot be told.",
}
_WHEN = {"uniform": "when it is uniform", "mean": "when it gives its mean output"}
MOST_ARTICLES = 10_000
WITHOUT_AUDIT = 5  # heads that are described when none is chosen or known to be specialised
NAMED = 3


def verdicts(found: InterventionResults) -> list[Row]:
    """Of the named roles and sets, and then of the specialised, chosen and needed heads, most needed first."""
    heads = sorted(found.table("verdicts"), key=reliance, reverse=True)
    chosen = {*found.run.get("chosen", ()), *(example["head"] for example in found.examples.get("ablation", ()))}
    named = [row for row in heads if row["role"] or row["name"] in chosen] or heads[:WITHOUT_AUDIT]
    judged = [row for row in heads if row["relies"] == YES or any(row is each for each in named)]
    roles = [_role(found, row) for row in found.table("ablation_roles") if found.run.get("named_roles")]
    return [*roles, *map(_set, found.table("ablation_sets"))] + [
        {**{key: row[key] for key in ("name", "role", "relies")}, "claim": _claim(row), "evidence": [_loss(found, row)]}
        for row in judged
    ]


def rounded_up(articles: float) -> str:
    """A number of articles that a verdict would take, which is only a rough one."""
    if articles > MOST_ARTICLES:
        return f"more than {MOST_ARTICLES:,}"
    step = 10 ** max(1, len(str(int(articles))) - 2)
    return f"about {math.ceil(articles / step) * step:,}"


def _claim(row: Row) -> str:
    if row["pruned"]:
        return "It is pruned."
    claim, needed = _CLAIMS[row["relies"], row["relies_on_attention"]], row.get("articles_needed", math.nan)
    return claim if math.isnan(needed) else f"{claim} It would take {rounded_up(needed)} articles."


def _together(row: Row) -> str:
    heads = "its one head" if row["heads"] == 1 else f"its {row['heads']} heads"
    how = {"zero": f"Without {heads}", "uniform": f"With {heads} uniform", "mean": f"With {heads} at the mean output"}
    return f"{how[row['mode']]}, the loss per token moves by {with_interval(row, 'delta_nll', 3)} nats."


def _set(row: Row) -> Row:
    claim = f"{_together(row)} {_MATTERS[row['matters']]}"
    return {"name": row["set"], "role": "", "relies": row["matters"], "claim": claim, "evidence": []}


def _role(found: InterventionResults, row: Row) -> Row:
    count, asked = row["random_sets"], found.run["settings"]["interventions"]["controls"]
    held = standing(row | {"controls": count}, len(found.tables["ablation_roles"]), asked, "random sets")
    average, least, most = (signed(row[f"random_{key}"], 3) for key in ("delta_nll", "min", "max"))
    drawn = f"Random sets of as many heads of the same {row['alike']}s move it by {average}, from {least} to {most}."
    return {
        "name": row["role"],
        "role": "",
        "relies": row["stands_out"],
        "claim": f"{_together(row)} {held}",
        "evidence": [drawn] if count else [],
    }


def headline(found: InterventionResults) -> str:
    return " ".join([*_counts(found), *loss_notes(found.run)])


def answer(found: InterventionResults) -> list[str]:
    return list(_counts(found))


def needs(found: InterventionResults) -> list[Row]:
    return [row | {"reliance": reliance(row)} for row in found.table("verdicts")]


def loss_notes(facts: Row) -> Iterator[str]:
    """What the loss is of, where that is not simply the references."""
    if facts["loss_of"] != "references":
        yield "There are no references, and nearly any change raises the loss of a model's own summaries."
    if changed := facts.get("reformatted_references"):
        yield _reformatting(changed)


def _reformatting(facts: Row) -> str:
    return (
        f"For the loss, the references were put in the format that the model expects: {facts['format']}. "
        f"A reference costs it {facts['loss']:.0f} nats that way, and "
        f"{facts['loss_as_given']:.0f} as given. --reference-format given leaves them as they are."
    )


def _counts(found: InterventionResults) -> Iterator[str]:
    """First of all the heads, so that no head's verdict below seems to gainsay the count of those with a role."""
    if not (heads := needs(found)):
        return
    if found.units < MIN_ARTICLES:
        articles = f"{found.units} {'different ' * (found.units < found.run['articles'])}article"
        yield f"With {articles}{'s' * (found.units != 1)}, fewer than {MIN_ARTICLES}, no head is given a verdict."
        return
    no, unknown = (any(row["relies"] == answer for row in heads) for answer in (NO, UNDECIDED))
    every_head = len(heads) == sum(kind["layers"] * kind["heads"] for kind in found.run["kinds"])
    among = f"all {len(heads)} heads" if every_head else f"the {len(heads)} heads that were ablated"
    if len(heads) > 1:
        yield from tallies(heads, among)
    if no:
        yield f"An effect in fewer than {1 - ALPHA ** (1 / found.units):.1%} of articles may have gone unseen."
    elif unknown and found.units < ENOUGH_FOR_RARE:
        yield f"To say that it does not rely on a head takes at least {ENOUGH_FOR_RARE} articles."


def tallies(heads: Sequence[Row], among: str) -> Iterator[str]:
    """The verdicts on these heads, on those of them that have a role, and which ones the model needs."""

    def tally(some: Sequence[Row]) -> str:
        yes, no, unknown = ([row["relies"] for row in some].count(answer) for answer in (YES, NO, UNDECIDED))
        return (
            (f"relies on {yes}" if yes or not unknown else "is not shown to rely on any")
            + f" and does not rely on {no}" * bool(no)
            + f"; for {unknown} it cannot be told" * bool(unknown)
        )

    yield f"Of {among}, the model {tally(heads)}."
    if specialised := [row for row in heads if row["role"]]:
        yield f"Of the {len(specialised)} with a role, it {tally(specialised)}."
    needed = sorted((row for row in heads if row["relies"] == YES), key=lambda row: -row["reliance"])
    if needed:
        rises = listed(f"{row['name']} ({signed(row['reliance'], 2)})" for row in needed[:NAMED])
        yield f"Of those it relies on, the loss per token rises most on ablating {rises}."
    if specialised and (plain := [row["name"] for row in needed if not row["role"]]):
        yield f"It needs {listed(plain, NAMED)}, though {'that head has' if len(plain) == 1 else 'they have'} no role."


def _when(found: InterventionResults, row: Row, mode: str) -> str:
    copies = row["name"] == found.run["copy_head"]
    return _WHEN.get(mode, "without its context vector (copying intact)" if copies else "without it")


def _loss(found: InterventionResults, row: Row) -> str:
    modes = modes_of(found)
    moves = [
        f"by {with_interval(row, f'delta_nll_{mode}', 3)}{' nats' * (mode == modes[0])} {_when(found, row, mode)}"
        for mode in modes
    ]
    lowers = " So an edit lowers it." * any(row[f"delta_nll_{mode}_high"] < 0 for mode in modes)
    return f"The loss per token moves {', and '.join(moves)}.{lowers}"


def evidence(found: InterventionResults) -> Iterator[tuple[str, str]]:
    decoded = [row for row in found.table("ablation") if not math.isnan(row.get("changed", math.nan))]
    for row in decoded:
        rouge = f", and ROUGE-1 moves by {with_interval(row, 'delta_rouge1', 1)}" if "delta_rouge1" in row else ""
        how = _when(found, row, row["mode"]).capitalize()
        yield row["name"], f"{how}, {row['changed']:.0%} of {row['decoded_articles']:.0f} summaries change{rouge}."
    if paths := [row for row in found.table("ablation_copy") if row["mode"] == "uniform"]:
        both = " and by ".join(f"{with_interval(row, 'delta_nll', 3)} in its {row['path']} alone" for row in paths)
        yield paths[0]["name"], f"It is the copy head: uniform attention moves the loss by {both}."
