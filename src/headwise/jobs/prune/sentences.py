"""What a pruning costs, and what it does and does not save."""

from collections.abc import Iterator

from headwise.jobs.ablate.sentences import loss_notes
from headwise.jobs.intervene.folder import InterventionResults
from headwise.jobs.prune.tables import last_points
from headwise.report.formatting import percent, signed, with_interval


def headline(found: InterventionResults) -> str:
    return " ".join([*_effects(found), *loss_notes(found.run), _saving(found)])


def _effects(found: InterventionResults) -> Iterator[str]:
    (own, random), choosing = last_points(found), len(found.run["pruning"]["choosing_ids"])
    heads = sum(kind["layers"] * kind["heads"] for kind in found.run["kinds"])
    yield (
        f"Removed {own['heads_removed']} of {heads} heads ({percent(own['share_removed'])}), chosen on {choosing} of "
        f"the articles and tested on the other {own['articles']}."
    )
    for name, label, unit, digits in (("nll", "The loss per token", "nats", 3), ("rouge1", "ROUGE-1", "points", 1)):
        if name in own:
            changes = sorted(row[f"delta_{name}"] for row in random)
            span = " to ".join(dict.fromkeys(signed(change, digits) for change in (changes[0], changes[-1])))
            fewer = f", on {own['decoded_articles']} of them" * (
                name != "nll" and own["decoded_articles"] < own["articles"]
            )
            yield (
                f"{label} moves from {own[name] - own[f'delta_{name}']:.{digits}f} by "
                f"{with_interval(own, f'delta_{name}', digits)} {unit}{fewer}. As many random heads moved it "
                f"by {span} ({len(random)} {'try' if len(random) == 1 else 'tries'})."
            )
    if "rouge1" not in own:
        yield "ROUGE was not measured, and the loss alone does not show that the summaries are as good."
    elif own["delta_nll"] < 0:
        yield "A lower loss does not mean better summaries: go by ROUGE, and read some."


def _saving(found: InterventionResults) -> str:
    weights, total = found.run["pruning"]["zeroed_weights"], found.run["model"]["parameters"]
    return (
        f"model/ has the checkpoint with those heads' output weights set to 0, {percent(weights / total)} of "
        "all weights. It shows what the model does without them. It is no smaller and no faster: the heads are still "
        "stored and computed."
    )
