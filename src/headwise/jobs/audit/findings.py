"""An audit in plain sentences, made from its tables."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from headwise.heads.head import Head
from headwise.jobs.audit import head_sentences as describe
from headwise.jobs.audit.caveats import caveats as caveats
from headwise.jobs.audit.class_findings import ClassShortfalls, describe_holder, untestable
from headwise.jobs.audit.coverage import coverage_claim, model_tenths
from headwise.jobs.audit.folder import Audit
from headwise.jobs.audit.headline import measured_roles
from headwise.jobs.audit.shortfalls import Shortfalls
from headwise.metrics.role_names import role_name, role_names, token_name
from headwise.metrics.roles import (
    CLASS,
    FAMILIES,
    ON_REPEATS,
    class_named,
    class_role,
    class_view,
    families_of,
    family_of,
    fewest_tested,
    reads_article,
    tag_view,
)

Row = dict[str, Any]
DESCRIBED, TOKENS_NAMED = 3, 4
# What is claimed of one head, and of several.
_CLAIMS = {
    "positional": ("is positional", "are positional"),
    "copying": ("copies from the article", "copy from the article"),
    "previous": ("is a previous-token head", "are previous-token heads"),
    "duplicate": ("is a duplicate-token head", "are duplicate-token heads"),
    "induction": ("is an induction head", "are induction heads"),
    "piece": ("favours one token", "favour one token each"),
    "pos": ("favours parts of speech beyond chance", "favour parts of speech beyond chance"),
    "entity": ("favours named entities beyond chance", "favour named entities beyond chance"),
    "sink": (
        "is a sink, which mostly attends to no word of the article or the summary",
        "are sinks, which mostly attend to no word of the article or the summary",
    ),
}


def head_rows(audit: Audit) -> list[Row]:
    rows, pruned = audit.heads.to_dict("records"), audit.run.get("pruned_heads", ())
    names = (str(Head(row["kind"], row["layer"], row["head"])) for row in rows)
    return [{**row, "name": name, "pruned": name in pruned} for row, name in zip(rows, names, strict=True)]


def findings(audit: Audit) -> list[dict[str, Any]]:
    """Each finding has a `claim`, `details` on its strongest heads, and the names of the `others`."""
    if not (heads := head_rows(audit)):
        return [_plain("This model has no attention, so it has no heads to audit.")]
    found = [*_class_findings(audit, heads), *_role_findings(audit, heads)]
    if (tenths := model_tenths(audit)) is not None and (sentence := coverage_claim(tenths)):
        found.append(_plain(sentence))
    if any(head["pruned"] for head in heads) or audit.trained_with("architecture").get("pruning"):
        found.append(_survivors(heads))
    return found


def strength(role: str, head: Row) -> float:
    """What ranks the heads that have a role."""
    if (name := class_named(role)) is not None:
        return float(class_view(name, head)[f"{CLASS}_excess"])
    if (family := family_of(role)) not in FAMILIES:
        return 0
    return float((tag_view(head) if family in ("pos", "entity") else head).get(FAMILIES[family].strength, 0))


def describers(audit: Audit) -> dict[str, Callable[[Row], str]]:
    """What is said of a head that has a role: by its family, or for a user's class by the role."""
    run = audit.run
    joins = {
        kind["name"]: "self" if kind["queries"] == kind["keys"] else "cross" if kind["queries"] == "summary" else "co"
        for kind in run["kinds"]
    }

    def with_tags(sentence: Callable[..., str]) -> Callable[[Row], str]:
        return lambda head: sentence(head, run["summary_shares"] if joins[head["kind"]] == "cross" else {})

    def of_class(name: str, facts: Row) -> Callable[[Row], str]:
        written = {kind["name"]: facts.get("summary_share") for kind in run["kinds"] if kind["queries"] == "summary"}
        return partial(describe_holder, name, audit.analysis, written)

    return {
        "positional": lambda head: describe.position(head, joins[head["kind"]]),
        "copying": describe.copying,
        **{role: partial(describe.on_repeats, role) for role in ON_REPEATS},
        "piece": describe.piece,
        "pos": with_tags(describe.part_of_speech),
        "entity": with_tags(describe.entities),
        "sink": describe.sink,
        **{class_role(name): of_class(name, facts) for name, facts in audit.classes.items()},
    }


def _role_findings(audit: Audit, heads: Sequence[Row]) -> Iterator[Row]:
    run, settings, measured = audit.run, audit.analysis, measured_roles(audit)
    held = {family for head in heads for family in families_of(head["role"])}
    finding = partial(_holders, run["kinds"], heads, describers(audit))
    articles = run.get("units", run["articles"])
    on = f"{articles}{' different' * (articles < run['articles'])} article{'s' * (articles != 1)}"

    def tested(family: str) -> Row:
        defined = {kind["name"] for kind in run["kinds"] if _can_hold(kind, family)}
        short = Shortfalls(family, [head for head in heads if head["kind"] in defined], settings)
        found = finding(family)
        claim = found["claim"] if family in held else short.without_holders()
        return found | {
            "claim": " ".join([claim, *short.sentences(family in held)]),
            "details": found["details"] or short.nearest(),
        }

    found = finding("positional")
    if "positional" not in held and (readers := sum(reads_article(head, settings) for head in heads)) < len(heads):
        words = "the article's words" if all(kind["keys"] == "article" for kind in run["kinds"]) else "words"
        found["claim"] = f"Of the {readers} heads that attend to {words} enough, none is positional there."
    yield found
    if "copying" in measured and articles < fewest_tested(settings):
        yield _plain(f"Copying and favourite tokens could not be tested on {on}: that takes {fewest_tested(settings)}.")
    elif "copying" in measured:
        yield tested("copying")
    yield from (finding(role) for role in ON_REPEATS if role in measured)
    if "piece" in held and "piece" in measured:
        found = finding("piece")
        yield found | {"claim": f"{found['claim'].removesuffix('.')}: {_tokens(heads)}."}
    if run["taggers"] and articles < settings.min_articles:
        yield _plain(
            f"No head is given a part-of-speech or entity role: with {on}, "
            f"fewer than {settings.min_articles}, they could not be tested."
        )
    elif run["taggers"]:
        yield tested("pos")
        named = run["articles"] - run["counts"].get("articles_without_entities", 0)
        if named < fewest_tested(settings) and "entity" not in held:
            where = f"in only {named} of the articles" if named else "in no article"
            yield _plain(f"No head could be tested for named entities: the tagger found one {where}.")
        else:
            yield tested("entity")
    if "sink" in held:
        yield finding("sink")


def _class_findings(audit: Audit, heads: Sequence[Row]) -> Iterator[Row]:
    """These come first, since they answer the user's own questions."""
    run, settings, classes = audit.run, audit.analysis, audit.run.get("classes", {})
    reading = {kind["name"] for kind in run["kinds"] if _can_hold(kind, CLASS)}
    for name, facts in classes.items():
        holders = [head for head in heads if class_role(name) in head["role"].split()]
        if not holders and (why := untestable(name, facts, run["units"], settings)):
            yield _plain(why)
            continue
        holders.sort(key=lambda head: (head["pruned"], -strength(class_role(name), head)))
        claims = f"favours the class “{name}” beyond chance", f"favour the class “{name}” beyond chance"
        found = _finding(run["kinds"], holders, claims, describers(audit)[class_role(name)])
        short = ClassShortfalls(name, [head for head in heads if head["kind"] in reading], settings, len(classes))
        claim = found["claim"] if holders else short.without_holders()
        yield found | {
            "claim": " ".join([claim, *short.sentences(bool(holders))]),
            "details": [*(found["details"] or short.nearest()), *short.lifted(), *short.in_the_rest()],
        }


def _plain(claim: str) -> Row:
    return {"claim": claim, "details": [], "others": []}


def _can_hold(kind: Row, family: str) -> bool:
    """Tags are counted on the article, and only the summary copies from it."""
    return bool(kind["keys"] == "article" and (family != "copying" or kind["queries"] == "summary"))


def _holders(kinds: Sequence[Row], heads: Sequence[Row], said: Mapping[str, Callable[[Row], str]], family: str) -> Row:
    holders = [head for head in heads if family in families_of(head["role"])]
    holders.sort(key=lambda head: (head["pruned"], -strength(family, head)))
    return _finding(kinds, holders, _CLAIMS[family], said[family])


def _finding(
    kinds: Sequence[Row], holders: Sequence[Row], claims: tuple[str, str], sentence: Callable[[Row], str]
) -> Row:
    """`holders` come strongest first, and `claims` are of one head and of several."""
    counts = [
        f"{count} of {kind['layers'] * kind['heads']} {kind['name']}"
        for kind in kinds
        if (count := sum(head["kind"] == kind["name"] for head in holders))
    ]
    who = f"{', '.join(counts[:-1])}{' and ' * (len(counts) > 1)}{counts[-1]} heads" if holders else "No heads"
    return {
        "claim": f"{who} {claims[len(holders) != 1]}.",
        "details": [(head["name"], describe.marks(head) + sentence(head)) for head in holders[:DESCRIBED]],
        "others": [head["name"] for head in holders[DESCRIBED:]],
    }


def _tokens(heads: Sequence[Row]) -> str:
    counts = Counter(head["top_piece"] for head in heads if "piece" in families_of(head["role"]))
    named = [
        token_name(token) + f" ({count})" * (counts.total() > 1) for token, count in counts.most_common(TOKENS_NAMED)
    ]
    return ", ".join(named) + f" and {len(counts) - TOKENS_NAMED} more" * (len(counts) > TOKENS_NAMED)


def _survivors(heads: list[Row]) -> dict[str, Any]:
    """A closed head still attends, but adds nothing. A role survives if an open head holds it."""
    kept = [head for head in heads if not head["pruned"]]
    held, surviving = (Counter(role for head in some for role in head["role"].split()) for some in (heads, kept))
    counts = ", ".join(f"{role_name(role)} ({count} of {held[role]})" for role, count in surviving.most_common())
    lost = ", ".join(map(role_name, sorted(held.keys() - surviving.keys())))
    claim = f"Pruning closed {len(heads) - len(kept)} of {len(heads)} heads. Roles that survive: {counts or 'none'}."
    holders = [head for head in kept if head["role"]]
    return {
        "claim": claim + f" Held by pruned heads only: {lost}." * bool(lost),
        "details": [
            (head["name"], f"{describe.marks(head)}survives as {role_names(head['role'])}.")
            for head in holders[:DESCRIBED]
        ],
        "others": [head["name"] for head in holders[DESCRIBED:]],
    }
