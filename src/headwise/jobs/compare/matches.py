"""Match the heads of every two seeds, and of the first runs of every two configurations."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from headwise.files import digest
from headwise.heads.head import Kind
from headwise.jobs.compare.entries import ComparedAudit, by_configuration, shared_ids
from headwise.jobs.compare.matching import head_distances, match_heads
from headwise.jobs.compare.numbering import head_changes, numbered_alike
from headwise.jobs.compare.scrambling import scrambled
from headwise.statistics.over_articles import corrected
from headwise.text.sentences import lead

MIN_ARTICLES = 4


class _MatchedKind(NamedTuple):
    summary: dict[str, Any]
    matches: pd.DataFrame
    namesakes: pd.DataFrame | None  # each head's distance to the head of its number, if the models have one shape


def match_tables(entries: Sequence[ComparedAudit], resamples: int) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """`matching`, `matches` and perhaps `head_changes`, and notes on what could not be matched."""
    old = [entry.name for entry in entries if not (entry.audit.folder / "rows.npz").is_file()]
    groups = by_configuration([entry for entry in entries if entry.name not in old]).values()
    pairs = [
        *(pair for group in groups for pair in combinations(group, 2)),
        *combinations([group[0] for group in groups], 2),
    ]
    summaries, matches, changes, unmatched, unlike = [], [], [], [], []
    for first, second in pairs:
        names, kinds = {"first": first.name, "second": second.name}, []
        unlike += [f"{first.name} with {second.name}"] * (not _common_kinds(first, second))
        for kind, other in _common_kinds(first, second):
            distances = list(_distances(kind, first, second))
            if len(distances) < MIN_ARTICLES:
                unmatched.append(f"{first.name} with {second.name} ({kind.name})")
            elif len(ours := _live_heads(first, kind)) and len(theirs := _live_heads(second, other)):
                kinds.append(_match_kind(np.stack(distances, 1), ours, theirs, kind == other, resamples))
        namesakes = [each.namesakes for each in kinds if each.namesakes is not None]
        alike = bool(namesakes) and numbered_alike(pd.concat(namesakes))
        facts = {"same_configuration": first.configuration == second.configuration}
        summaries += [names | facts | each.summary | {"numbered_alike": alike} for each in kinds]
        matches += [pd.DataFrame(names | each.matches.to_dict("list")) for each in kinds]
        changes += [head_changes(first, second, pd.concat(namesakes))] if alike else []
    notes = [f"Heads are not matched for {', '.join(old)}, which kept no attention rows. Audit again."] * bool(old)
    if unmatched:
        notes.append(
            f"Heads are not matched where two audits kept rows of fewer than {MIN_ARTICLES} common articles under the "
            f"same forced summary: {'; '.join(unmatched)}."
        )
    if unlike:
        notes.append(f"Heads are not matched where two models share no kind of attention: {'; '.join(unlike)}.")
    if not summaries:
        return {}, notes
    matching = pd.DataFrame(summaries)
    tables = {"matching": matching.assign(q=corrected(matching["p"].to_numpy())), "matches": pd.concat(matches)}
    return tables | ({"head_changes": pd.concat(changes)} if changes else {}), notes


def _match_kind(
    every: np.ndarray, ours: pd.DataFrame, theirs: pd.DataFrame, same_shape: bool, resamples: int
) -> _MatchedKind:
    distances, by_chance = every[:, :, ours.index][..., theirs.index]
    found = match_heads(distances, resamples, by_chance)
    matched = {f"matched_{name}": theirs[name].to_numpy()[found.second] for name in ("layer", "head", "role")}
    matches = ours.iloc[found.first].assign(**matched, distance=found.distance, chance=found.chance)
    summary = {"kind": ours["kind"].iloc[0], "pairs": len(matches), "same_number": np.nan} | found.summary
    if not same_shape:
        return _MatchedKind(summary, matches, None)
    both, means = ours.index.intersection(theirs.index), every[0].mean(0)
    own = ours.index[found.first] == theirs.index[found.second]
    own &= found.distance < distances[1::2].mean((0, 2))[found.first] - 1e-3  # equal heads pair off in order
    namesakes = ours.loc[both].assign(
        second_role=theirs["role"], distance=means[both, both], own_match=both.isin(ours.index[found.first][own])
    )
    return _MatchedKind(summary | {"same_number": int(own.sum())}, matches, namesakes)


def _common_kinds(first: ComparedAudit, second: ComparedAudit) -> list[tuple[Kind, Kind]]:
    """A decoder-only model's heads read the article, and those of the same name in an encoder-decoder do not."""
    ours, theirs = ([Kind(**kind) for kind in entry.audit.run["kinds"]] for entry in (first, second))
    return [(a, b) for a in ours for b in theirs if (a.name, a.region) == (b.name, b.region)]


def _live_heads(entry: ComparedAudit, kind: Kind) -> pd.DataFrame:
    """Indexed by their place within the kind."""
    heads = entry.audit.live_heads.loc[lambda table: table["kind"] == kind.name, ["kind", "layer", "head", "role"]]
    return heads.set_axis(heads["layer"] * kind.heads + heads["head"])


def _distances(kind: Kind, first: ComparedAudit, second: ComparedAudit) -> Iterator[np.ndarray]:
    """For each article, less copies: the distances between every two heads, as they are and by chance."""
    kept, seen = (first.audit.rows, second.audit.rows), set()
    for name in sorted(shared_ids([first, second]), key=digest):
        articles = [entry.articles[name] for entry in (first, second)]
        keys = [f"{article['row']}.{kind.name}" for article in articles]
        if first.units[name] in seen or any(f"{key}.words" not in rows for key, rows in zip(keys, kept, strict=True)):
            continue
        forced = {each["reference"] if isinstance(each["reference"], str) else lead(each["text"]) for each in articles}
        words = [rows[f"{key}.words"] for key, rows in zip(keys, kept, strict=True)]
        common, *places = np.intersect1d(words[0], words[1], return_indices=True)
        if len(common) and (len(forced) == 1 or "summary" not in kind.region):
            seen.add(first.units[name])
            ours, theirs = (rows[f"{key}.weights"][:, at] for key, rows, at in zip(keys, kept, places, strict=True))
            by_chance = scrambled(theirs[..., : ours.shape[-1]], common if kind.queries == kind.keys else None)
            yield np.stack([head_distances(ours, theirs), head_distances(ours, by_chance)])
