"""What a timeline shows, in plain words."""

from collections.abc import Iterable, Iterator, Sequence

import pandas as pd

from headwise.jobs.audit.caveats import cut_notes
from headwise.jobs.timeline.folder import Timeline
from headwise.jobs.timeline.onsets import with_inherited
from headwise.metrics.roles import FAMILIES
from headwise.report.formatting import with_interval
from headwise.results.result_folder import Row

MOVED_HEADS, NAMED_HEADS = 10, 3
_ROLE_NAMES = {
    "pos": "part-of-speech",
    "entity": "named-entity",
    "piece": "favourite-token",
    "previous": "previous-token",
    "duplicate": "duplicate-token",
}
_FORCED = {"references": "the references", "given": "the given summaries", "own": "the last checkpoint's own summaries"}


def role_name(family: str) -> str:
    return _ROLE_NAMES.get(family, family)


def _onsets(found: Timeline, roles: pd.DataFrame) -> pd.DataFrame:
    return with_inherited(roles, {name: run["steps"][0] for name, run in found.run["runs"].items()})


def first_holders(found: Timeline, run: str) -> dict[str, Row]:
    """By role, the head that took it up for good the earliest. Of several, the one that ends strongest."""
    lasting, heads = _onsets(found, found.of(run, "roles")).dropna(subset="from_step"), found.of(run)
    last = heads[heads["step"] == heads["step"].max()].set_index("name")
    rows = [
        row | {"strength": last.at[row["name"], FAMILIES[row["family"]].strength]} for row in lasting.to_dict("records")
    ]
    holders: dict[str, Row] = {}
    for row in sorted(rows, key=lambda row: (row["from_step"], -row["strength"])):
        holders.setdefault(row["family"], row)
    return holders


def when(holder: Row) -> str:
    if pd.isna(holder["after_step"]):
        return f"already at step {holder['from_step']:,.0f}"
    return f"between steps {holder['after_step']:,.0f} and {holder['from_step']:,.0f}"


def seen_roles(found: Timeline) -> list[str]:
    """Those that some head ever holds. Those that arise come first, in their order."""
    roles = _onsets(found, found.tables["roles"])
    onsets = roles.groupby(["family", "run"])["from_step"].min().groupby("family").mean()
    from_start = onsets == min(run["steps"][0] for run in found.run["runs"].values())
    return sorted(onsets.index, key=lambda family: (pd.isna(onsets[family]), from_start[family], onsets[family]))


def findings(found: Timeline) -> list[str]:
    roles = list(_roles(found)) or ["No head has a role at any checkpoint."]
    return [*roles, *_order(found), *_movement(found), _loss(found), *_reliance(found)]


def _roles(found: Timeline) -> Iterator[str]:
    holders = {run: first_holders(found, run) for run in found.runs}
    for family in seen_roles(found):
        counts = {run: found.of(run, "steps")[f"{family}_heads"].tolist() for run in found.runs}
        stories: dict[str, list[str]] = {}
        for run, own in holders.items():
            story, head = _story(own.get(family), counts[run])
            stories.setdefault(story, []).append(f"in {run}{head}" if len(holders) > 1 else head.strip())
        told = [f"{story} {_listed(runs)}".strip() for story, runs in stories.items()]
        if len(holders) > 1 and len(stories) == 1 and "between" not in (story := next(iter(stories))):
            told = [f"{story} in every seed"]
        first, last = (_per_seed(str(each[end]) for each in counts.values()) for end in (0, -1))
        counted = f"Heads with it: {first} at the start, {last} at the end."
        yield f"The {role_name(family)} role {'. It '.join(told)}. {counted}"


def _story(holder: Row | None, counts: Sequence[int]) -> tuple[str, str]:
    """What becomes of a role in one run, and the head to name."""
    if holder is None:
        return "does not last" if any(counts) else "never appears", ""
    if pd.isna(holder["after_step"]):
        return f"is there at step {holder['from_step']:,.0f} and at the end", ""
    return f"appears for good {when(holder)}", f" ({holder['name']})"


def _order(found: Timeline) -> Iterator[str]:
    if len(found.runs) == 1:
        return
    if (order := found.run["order"]) is None:
        yield "There is no order to compare: that takes two roles that arise in training and last in every seed."
        return
    seeds, level = len(order["seeds"]), found.run["settings"]["analysis"]["false_discovery_rate"]
    pairs = found.tables["order"]
    agreed = [
        f"{role_name(first)} before {_listed(map(role_name, rows['second']))}"
        for first, rows in pairs[pairs["before"] == seeds].groupby("first", sort=False)
    ]
    seen = f"All {seeds} seeds have {'; '.join(agreed)}." if agreed else "No role comes before another in every seed."
    figures = f"Kendall's W {order['w']:.2f}, p = {order['p']:.2g}"
    if order["p"] <= level:
        yield f"{seen} The seeds agree on the order more than shuffled orders would ({figures})."
    elif order["smallest_p"] > level:
        yield (
            f"{seen} Whether the seeds agree on the order cannot be told: with so few seeds, roles and checkpoints, "
            f"even full agreement would give p = {order['smallest_p']:.2g}."
        )
    else:
        yield f"{seen} Shuffled orders could well agree as much as the seeds do ({figures})."


def moved_heads(found: Timeline) -> pd.DataFrame | None:
    """Each head's last distance, a column a run, furthest first. Only seeds with one base have the same heads."""
    bases = {run["base"] for run in found.run["runs"].values()}
    if len(found.runs) > 1 and (len(bases) > 1 or None in bases):
        return None
    ends = {run: found.of(run).drop_duplicates("name", keep="last").set_index("name") for run in found.runs}
    distances = pd.DataFrame({run: heads["distance"] for run, heads in ends.items()}).dropna()
    return distances.loc[distances.mean(axis=1).sort_values(ascending=False).index] if len(distances) else None


def origin(found: Timeline) -> str:
    """What distances are measured from."""
    starts = {(run["steps"][0], run["fine_tuned"]) for run in found.run["runs"].values()}
    if len(starts) > 1:
        return "the first checkpoint"
    return "the base model" if starts == {(0, True)} else f"step {starts.pop()[0]:,}"


def _movement(found: Timeline) -> Iterator[str]:
    if (distances := moved_heads(found)) is None:
        return
    means = distances.mean(axis=1)
    named = _listed(f"{name} ({value:.2f})" for name, value in means.head(NAMED_HEADS).items())
    text = f"Attention moved furthest from {origin(found)} in {named}. The median head moved {means.median():.2f}"
    text += ", where 0 is unchanged and 0.83 has nothing in common."
    if len(found.runs) > 1 and len(means) > MOVED_HEADS:
        shared = set.intersection(*(set(distances[run].nlargest(MOVED_HEADS).index) for run in distances))
        text += f" Of each seed's {MOVED_HEADS} furthest heads, all seeds share {len(shared)}."
    yield text


def _loss(found: Timeline) -> str:
    first, last = (
        _per_seed(f"{found.of(run, 'steps')['loss'].iloc[end]:.2f}" for run in found.runs) for end in (0, -1)
    )
    return f"The loss of {_FORCED[found.run['summaries']]}, in nats per token: {first} at the start, {last} at the end."


def _reliance(found: Timeline) -> Iterator[str]:
    for run in found.runs:
        heads = found.of(run).dropna(subset="delta_nll")
        if len(heads):
            last = heads[heads["step"] == heads["step"].max()]
            top = last.loc[last["delta_nll"].idxmax()].to_dict()
            first = heads[heads["name"] == top["name"]].iloc[0].to_dict()
            yield (
                f"{f'In {run}, of' if len(found.runs) > 1 else 'Of'} {len(last)} heads ablated on "
                f"{top['exact_articles']} articles, {top['name']} raises the loss most at the end: by "
                f"{with_interval(top, 'delta_nll', 2)}, against {with_interval(first, 'delta_nll', 2)} at step "
                f"{first['step']:,}."
            )


def caveats(found: Timeline) -> list[str]:
    run, settings = found.run, found.run["settings"]
    needed, taggers = settings["analysis"]["min_articles"], run["taggers"]
    forced, models = _FORCED[run["summaries"]], [each["model"] for each in run["runs"].values()]
    trainings = [model.get("training", {}).get("settings", {}).get("training", {}) for model in models]
    warmup = max(each.get("copy_warmup", {}).get("steps", 0) for each in trainings)
    tuned = all(each["fine_tuned"] for each in run["runs"].values())
    notes = (
        (run["corpus"].get("generated"), "The articles are generated text. These figures say nothing about real news."),
        (
            True,
            f"Every checkpoint read the same {run['articles']:,} articles, and was made to write {forced}.",
        ),
        (run["units"] < run["articles"], f"Only {run['units']:,} of the articles differ. Copies count as one."),
        (
            True,
            "A role is a threshold on a metric, so a head near it can gain or lose the role by a small change.",
        ),
        (
            tuned and len(models) > 1,
            "The seeds start from one model. Their agreement says nothing of another pretraining.",
        ),
        (warmup, f"Training began with {warmup:,} steps of copy warm-up, which shapes the heads under study."),
        (
            any(each.get("supervision") for each in trainings),
            "Training drew some heads toward a target: their role was taught.",
        ),
        (taggers, taggers and f"Parts of speech: {taggers['pos']}. Entities: {taggers['ner']}."),
        (not taggers, "Without taggers, part-of-speech and entity roles were not looked for."),
        (
            taggers and run["units"] < needed,
            f"Part-of-speech and entity roles take {needed} articles, and were not looked for.",
        ),
    )
    stated = [
        *run["notes"],
        *run["corpus"].get("notes", []),
        *(note for each in models for note in each.get("notes", [])),
    ]
    return [
        *(note for applies, note in notes if applies),
        *dict.fromkeys(stated),
        *cut_notes(run["counts"], settings["max_words"]),
    ]


def _per_seed(values: Iterable[str]) -> str:
    """One figure, if all seeds have it."""
    return _listed(each if len(set(each := list(values))) > 1 else each[:1])


def _listed(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last
