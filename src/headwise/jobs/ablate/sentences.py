"""Whether the model relies on each head, in plain sentences."""

import math
from collections.abc import Iterator

from headwise.jobs.ablate.verdict import MIN_ARTICLES, NO, UNDECIDED, YES, reliance
from headwise.jobs.intervene.folder import InterventionResults
from headwise.report.formatting import with_interval
from headwise.results.result_folder import Row

_CLAIMS = {
    (YES, YES): "The model relies on it, and on where it attends.",
    (YES, NO): "The model relies on its output, but does not need its learned attention.",
    (YES, UNDECIDED): "The model relies on it. Whether it matters where it attends cannot be told.",
    (NO, NO): "The model does not rely on it alone.",
    (UNDECIDED, NO): "The model does not need its learned attention. Whether it needs its output cannot be told.",
    (UNDECIDED, UNDECIDED): "Whether the model relies on it cannot be told from these articles.",
}
WITHOUT_AUDIT = 5  # heads that are described when none is chosen or known to be specialised


def verdicts(found: InterventionResults) -> list[Row]:
    """Of the specialised and the chosen heads, most relied on first."""
    heads = sorted(found.table("verdicts"), key=reliance, reverse=True)
    chosen = {example["head"] for example in found.examples.get("ablation", ())}
    judged = [row for row in heads if row["role"] or row["name"] in chosen] or heads[:WITHOUT_AUDIT]
    return [
        {
            **{key: row[key] for key in ("name", "role", "relies")},
            "claim": "It is pruned." if row["pruned"] else _CLAIMS[row["relies"], row["relies_on_attention"]],
            "evidence": [_loss(found, row)],
        }
        for row in judged
    ]


def headline(found: InterventionResults) -> str:
    heads = found.table("verdicts")
    if found.run["articles"] < MIN_ARTICLES:
        return f"With {found.run['articles']} articles, fewer than {MIN_ARTICLES}, no head is given a verdict."
    specialised = [row for row in heads if row["role"]]
    yes, no, unknown = (sum(row["relies"] == answer for row in specialised or heads) for answer in (YES, NO, UNDECIDED))
    every_head = len(heads) == sum(kind["layers"] * kind["heads"] for kind in found.run["kinds"])
    among = f"{len(specialised)} specialised heads" if specialised else f"{len(heads)} ablated heads"
    among += " that were ablated" if specialised and not every_head else ""
    own = " There are no references, and nearly any change raises the loss of a model's own summaries."
    own *= found.run["loss_of"] != "references"
    return f"Of {among}, the model relies on {yes}, does not on {no}, and {unknown} cannot be told.{own}"


def _without(found: InterventionResults, row: Row) -> str:
    return "without its context vector (copying intact)" if row["name"] == found.run["copy_head"] else "without it"


def _loss(found: InterventionResults, row: Row) -> str:
    zero, uniform = (with_interval(row, f"delta_nll_{mode}", 3) for mode in ("zero", "uniform"))
    lowers = " So an edit lowers it." * (min(row["delta_nll_zero_high"], row["delta_nll_uniform_high"]) < 0)
    return (
        f"The loss per token moves by {zero} nats {_without(found, row)}, and by {uniform} when it is uniform.{lowers}"
    )


def evidence(found: InterventionResults) -> Iterator[tuple[str, str]]:
    decoded = [row for row in found.table("ablation") if not math.isnan(row.get("changed", math.nan))]
    for row in decoded:
        rouge = f", and ROUGE-1 moves by {with_interval(row, 'delta_rouge1', 1)}" if "delta_rouge1" in row else ""
        how = _without(found, row).capitalize() if row["mode"] == "zero" else "When it is uniform"
        yield row["name"], f"{how}, {row['changed']:.0%} of {row['decoded_articles']:.0f} summaries change{rouge}."
    if paths := [row for row in found.table("ablation_copy") if row["mode"] == "uniform"]:
        both = " and by ".join(f"{with_interval(row, 'delta_nll', 3)} in its {row['path']} alone" for row in paths)
        yield paths[0]["name"], f"It is the copy head: uniform attention moves the loss by {both}."
