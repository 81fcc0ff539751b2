"""Whether the model relies on each head, in plain sentences with the evidence."""

import math
from collections.abc import Iterator
from typing import Any

from headwise.jobs.ablate.verdict import MIN_ARTICLES, NO, UNDECIDED, YES
from headwise.jobs.intervene.folder import Intervened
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


def signed(value: float, digits: int) -> str:
    return "–" if math.isnan(value) else f"{value + 0.0:+.{digits}f}".replace("-", "−")


def with_interval(row: Row, name: str, digits: int) -> str:
    value, low, high = (signed(row[name + end], digits) for end in ("", "_low", "_high"))
    return value if low == "–" else f"{value} ({low} to {high})"


def reliance(row: Row) -> float:
    return float(max(row["delta_nll_zero"], row["delta_nll_uniform"]))


def verdicts(found: Intervened) -> list[dict[str, Any]]:
    """The specialised and the chosen heads, most relied on first: `name`, `role`, `relies`, `claim` and `evidence`."""
    evidence: dict[str, list[str]] = {}
    for name, sentence in _evidence(found):
        evidence.setdefault(name, []).append(sentence)
    heads = sorted(found.table("verdicts"), key=reliance, reverse=True)
    chosen = {example["head"] for example in found.examples.get("ablation", ())}
    judged = [row for row in heads if row["role"] or row["name"] in chosen] or heads[:WITHOUT_AUDIT]
    told = [
        {
            **{key: row[key] for key in ("name", "role", "relies")},
            "claim": "It is pruned." if row["pruned"] else _CLAIMS[row["relies"], row["relies_on_attention"]],
            "evidence": [_loss(found, row), *evidence.pop(row["name"], ())],
        }
        for row in judged
    ]
    others = [] if heads else evidence.items()  # of a command that ablates nothing
    return told + [{"name": name, "role": "", "relies": None, "claim": "", "evidence": said} for name, said in others]


def headline(found: Intervened) -> str:
    heads = found.table("verdicts")
    if not found.run["articles"]:
        return "No interventions were run: their budget is 0 articles."
    if not heads:
        none = (
            "No head has a role, and none was named."
            if found.run["kinds"]
            else "This model has no heads to intervene on."
        )
        return "" if found.tables else none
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


def _without(found: Intervened, row: Row) -> str:
    return "without its context vector (copying intact)" if row["name"] == found.run["copy_head"] else "without it"


def _loss(found: Intervened, row: Row) -> str:
    zero, uniform = (with_interval(row, f"delta_nll_{mode}", 3) for mode in ("zero", "uniform"))
    lowers = " So an edit lowers it." * (min(row["delta_nll_zero_high"], row["delta_nll_uniform_high"]) < 0)
    return (
        f"The loss per token moves by {zero} nats {_without(found, row)}, and by {uniform} when it is uniform.{lowers}"
    )


def _evidence(found: Intervened) -> Iterator[tuple[str, str]]:
    decoded = [row for row in found.table("ablation") if not math.isnan(row.get("changed", math.nan))]
    for row in decoded:
        rouge = f", and ROUGE-1 moves by {with_interval(row, 'delta_rouge1', 1)}" if "delta_rouge1" in row else ""
        how = _without(found, row).capitalize() if row["mode"] == "zero" else "When it is uniform"
        yield row["name"], f"{how}, {row['changed']:.0%} of {row['decoded_articles']:.0f} summaries change{rouge}."
    if paths := [row for row in found.table("ablation_copy") if row["mode"] == "uniform"]:
        both = " and by ".join(f"{with_interval(row, 'delta_nll', 3)} in its {row['path']} alone" for row in paths)
        yield paths[0]["name"], f"It is the copy head: uniform attention moves the loss by {both}."
    for row in found.main_attacks():
        yield row["name"], _attack(row)
    for row in found.table("steering_effects"):
        yield row["name"], _steering(row)
    for row in found.table("importance"):
        yield row["name"], f"Its rank correlation with gradient × input is {with_interval(row, 'tau_gradient', 2)}."


def _attack(row: Row) -> str:
    others = [name for name in row["group"].split() if name != row["name"]]
    attacked = f"Attacked within ε = {row['epsilon']:g}" + (f" together with {', '.join(others)}" if others else "")
    if not row["same_summary"]:
        return f"{attacked}, none of {row['articles']} summaries survives the search, at {row['jsd']:.2f} of 0.69 nats."
    return (
        f"{attacked}, {row['same_summary']} of {row['articles']} summaries survive the search, "
        f"with its attention {row['jsd_unchanged']:.2f} of at most 0.69 nats away."
    )


def _steering(row: Row) -> str:
    if not row["articles"]:
        return f"It could not be steered: no article has a word of the class {row['to']}."
    count, swaps = (
        f", which is {with_interval(row, f'{measure}_difference', 2)} more than control heads give"
        for measure in ("delta_to", "swaps")
    )
    count, swaps = (count, swaps) if row["controls"] else ("", ". There is no control head")
    return (
        f"Steered onto {row['to']} in {row['articles']} articles, it moves a summary's count of {row['to']} by "
        f"{signed(row['delta_to'], 2)}{count}. {row['from'] or 'Another entity'} turns into {row['to']} "
        f"{row['swaps']:.2f} times a summary{swaps}."
    )
