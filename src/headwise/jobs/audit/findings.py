"""An audit in plain sentences, made from its tables."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from headwise.heads.head import Head
from headwise.jobs.audit.caveats import caveats as caveats
from headwise.jobs.audit.coverage import coverage_claim, model_tenths
from headwise.jobs.audit.folder import Audit
from headwise.metrics.families.offsets import NEIGHBOR, OFFSETS
from headwise.metrics.roles import FAMILIES, ON_REPEATS, families_of
from headwise.report.formatting import percent

Row = dict[str, Any]
DESCRIBED = 3
# What is claimed of one head, and of several.
_POSITIONAL = ("is positional", "are positional")
_POS = ("favours a part of speech beyond chance", "favour a part of speech beyond chance")
_ENTITY = ("favours named entities beyond chance", "favour named entities beyond chance")
_SINK = ("is a sink, which mostly attends to no word", "are sinks, which mostly attend to no word")
_COPYING = ("copies: it looks at the token being written", "copy: they look at the token being written")
_REPEATS = {
    "previous": ("a previous-token head", "previous-token heads", "the token before"),
    "duplicate": ("a duplicate-token head", "duplicate-token heads", "the token's first occurrence"),
    "induction": ("an induction head", "induction heads", "the token that followed its first occurrence"),
}
_PLACES = {
    "self": {-1: "the previous word", 1: "the next word"},
    "cross": {-1: "the word just written", 0: "the word being written", 1: "the word to be written next"},
    "co": {-1: "a word like the one before its own", 0: "a word like its own", 1: "a word like the one after its own"},
}


def head_rows(audit: Audit) -> list[Row]:
    rows, pruned = audit.heads.to_dict("records"), audit.run.get("pruned_heads", ())
    names = (str(Head(row["kind"], row["layer"], row["head"])) for row in rows)
    return [{**row, "name": name, "pruned": name in pruned} for row, name in zip(rows, names, strict=True)]


def findings(audit: Audit) -> list[dict[str, Any]]:
    """Each finding has a `claim`, `details` on its strongest heads, and the names of the `others`."""
    run, heads = audit.run, head_rows(audit)
    settings = run["settings"]["analysis"]
    if not heads:
        return [{"claim": "This model has no attention, so it has no heads to audit.", "details": [], "others": []}]
    joins = {
        kind["name"]: "self" if kind["queries"] == kind["keys"] else "cross" if kind["queries"] == "summary" else "co"
        for kind in run["kinds"]
    }

    def written(head: Row, column: str) -> str:
        """A head that only follows the word being written inherits the summary's tags."""
        share = run["summary_shares"][column]
        inherits = joins[head["kind"]] == "cross" and share is not None
        return f" and {share:.0%} of the summaries' words" if inherits else ""

    def finding(role: str, claim: tuple[str, str], describe: Callable[[Row], str]) -> dict[str, Any]:
        holders = sorted(
            (head for head in heads if role in families_of(head["role"])),
            key=lambda head: (head["pruned"], -head[FAMILIES[role].strength]),
        )
        counts = [
            f"{count} of {kind['layers'] * kind['heads']} {kind['name']}"
            for kind in run["kinds"]
            if (count := sum(head["kind"] == kind["name"] for head in holders))
        ]
        who = f"{', '.join(counts[:-1])}{' and ' * (len(counts) > 1)}{counts[-1]} heads" if holders else "No heads"
        return {
            "claim": f"{who} {claim[len(holders) != 1]}.",
            "details": [(head["name"], _marks(head) + describe(head)) for head in holders[:DESCRIBED]],
            "others": [head["name"] for head in holders[DESCRIBED:]],
        }

    found = [finding("positional", _POSITIONAL, lambda head: _position(head, joins[head["kind"]]))]
    if "copy_score" in audit.heads and audit.heads["copy_score"].notna().any():
        found.append(finding("copying", _COPYING, _copying))
    for role in ON_REPEATS:
        if audit.heads.reindex(columns=[f"{role}_score"]).notna().any(axis=None):
            one, several, target = _REPEATS[role]
            found.append(finding(role, (f"is {one}", f"are {several}"), partial(_on_repeats, role, target)))
    if not run["taggers"]:
        pass
    elif run["articles"] < settings["min_articles"]:
        claim = (
            f"No head is given a part-of-speech or entity role: with {run['articles']} articles, "
            f"fewer than {settings['min_articles']}, chance cannot be ruled out."
        )
        found.append({"claim": claim, "details": [], "others": []})
    else:
        found.append(finding("pos", _POS, lambda head: _part_of_speech(head, written)))
        found.append(finding("entity", _ENTITY, lambda head: _entities(head, written)))
        scored = [head for head in heads if head["nep_excess"] > 0 and head["role"] != "sink"]
        if scored and not found[-1]["details"]:
            nearest = max(scored, key=lambda head: head["nep_excess"])
            found[-1]["details"] = [(nearest["name"], f"comes nearest, but {_shortfall(nearest, settings)}.")]
    if any(head["role"] == "sink" for head in heads):
        found.append(finding("sink", _SINK, _sink))
    if (tenths := model_tenths(audit)) is not None and (sentence := coverage_claim(tenths)):
        found.append({"claim": sentence, "details": [], "others": []})
    if any(head["pruned"] for head in heads) or audit.trained_with("architecture").get("pruning"):
        found.append(_survivors(heads))
    return found


def _marks(head: Row) -> str:
    return "(the copy head) " * head["copy_head"] + "(pruned) " * head["pruned"]


def _survivors(heads: list[Row]) -> dict[str, Any]:
    """A closed head still attends, but adds nothing. A role survives if an open head holds it."""
    kept = [head for head in heads if not head["pruned"]]
    held, surviving = (Counter(role for head in some for role in head["role"].split()) for some in (heads, kept))
    counts = ", ".join(f"{role} ({count} of {held[role]})" for role, count in surviving.most_common())
    lost = ", ".join(sorted(held.keys() - surviving.keys()))
    claim = f"Pruning closed {len(heads) - len(kept)} of {len(heads)} heads. Roles that survive: {counts or 'none'}."
    holders = [head for head in kept if head["role"]]
    return {
        "claim": claim + f" Held by pruned heads only: {lost}." * bool(lost),
        "details": [(head["name"], f"{_marks(head)}survives as {head['role']}.") for head in holders[:DESCRIBED]],
        "others": [head["name"] for head in holders[DESCRIBED:]],
    }


def _position(head: Row, join: str) -> str:
    places = _PLACES[join]
    column, offset = max(((name, d) for name, d in OFFSETS.items() if d in places), key=lambda pair: head[pair[0]])
    return (
        f"looks at a neighbour for {head[NEIGHBOR.name]:.0%} of words, most often {places[offset]} "
        f"({head[column]:.0%}), on {head['articles']:,} articles."
    )


def _excess(head: Row, metric: str) -> str:
    excess, low, high = (head[f"{metric}_excess{end}"] for end in ("", "_low", "_high"))
    return f"an excess of {excess:.2f} (95% interval {low:.2f} to {high:.2f}) on {head['articles']:,} articles"


def _part_of_speech(head: Row, written: Callable[[Row, str], str]) -> str:
    tag = head["excess_pos"]
    return (
        f"gives {tag} {head[f'pos_{tag}']:.0%} of its attention, "
        f"against {head[f'pos_{tag}_null']:.0%} by chance{written(head, f'pos_{tag}')}. "
        f"Its POS-KL is {head['pos_kl']:.2f} against {head['pos_kl_null']:.2f}: {_excess(head, 'pos_kl')}."
    )


def _entities(head: Row, written: Callable[[Row, str], str]) -> str:
    return (
        f"gives entities {head['nep']:.0%} of its attention, "
        f"against {head['nep_null']:.0%} by chance{written(head, 'nep')}, "
        f"with {head['excess_ne']} furthest above: {_excess(head, 'nep')}."
    )


def _shortfall(head: Row, settings: Row) -> str:
    share = f"its {head['nep']:.0%} on entities"
    if head["nep"] < settings["nep_ratio"] * head["nep_null"]:
        return f"{share} is under {settings['nep_ratio']:g} times the {head['nep_null']:.0%} of chance"
    if not head["nep_q"] <= settings["false_discovery_rate"]:
        return f"{share} is not significantly above the {head['nep_null']:.0%} of chance"
    return f"{share} is not significantly above the {head['nep_from_pos']:.0%} that its parts of speech predict"


def _copying(head: Row) -> str:
    return (
        f"puts its largest weight on the token being written, in the article, for {percent(head['copy_score'])} of "
        f"the tokens that occur there, against {percent(head['copy_score_null'])} by chance: "
        f"{_excess(head, 'copy_score')}."
    )


def _on_repeats(role: str, target: str, head: Row) -> str:
    return f"gives {target} {percent(head[f'{role}_score'])} of its attention, on repeated random tokens."


def _sink(head: Row) -> str:
    return f"gives {head['special_mass']:.0%} of its attention to special tokens and the prefix."
