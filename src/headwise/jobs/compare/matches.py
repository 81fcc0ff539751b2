"""Match the heads of every two seeds, and of the first runs of every two configurations."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from headwise.files import digest
from headwise.heads.head import Kind
from headwise.jobs.compare.entries import ComparedAudit, by_configuration, shared_ids
from headwise.jobs.compare.matching import head_distances, match_heads
from headwise.statistics.over_articles import corrected
from headwise.text.sentences import lead

MIN_ARTICLES = 4


def match_tables(entries: Sequence[ComparedAudit], resamples: int) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """`matching` and `matches`, and notes on what could not be matched."""
    old = [entry.name for entry in entries if not (entry.audit.folder / "rows.npz").is_file()]
    groups = by_configuration([entry for entry in entries if entry.name not in old]).values()
    pairs = [
        *(pair for group in groups for pair in combinations(group, 2)),
        *combinations([group[0] for group in groups], 2),
    ]
    summaries, matches, unmatched = [], [], []
    for first, second in pairs:
        names = {"first": first.name, "second": second.name}
        for kind, other in _common_kinds(first, second):
            distances = list(_distances(kind, first, second, first.audit.rows, second.audit.rows))
            if len(distances) < MIN_ARTICLES:
                unmatched.append(f"{first.name} with {second.name} ({kind.name})")
                continue
            ours, theirs = _live_heads(first, kind), _live_heads(second, other)
            if ours.empty or theirs.empty:
                continue
            found = match_heads(np.stack(distances)[:, ours.index][:, :, theirs.index], resamples)
            facts = {"same_configuration": first.configuration == second.configuration, "kind": kind.name}
            summaries.append(names | facts | {"pairs": len(found.first)} | found.summary)
            ours, theirs = ours.iloc[found.first], theirs.iloc[found.second]
            matched = {f"matched_{name}": theirs[name].to_numpy() for name in ("layer", "head", "role")}
            matches.append(
                pd.DataFrame(
                    names | ours.to_dict("list") | matched | {"distance": found.distance, "chance": found.chance}
                )
            )
    notes = [f"Heads are not matched for {', '.join(old)}, which kept no attention rows. Audit again."] * bool(old)
    if unmatched:
        notes.append(
            f"Heads are not matched where two audits kept rows of fewer than {MIN_ARTICLES} common articles under the "
            f"same forced summary: {'; '.join(unmatched)}."
        )
    if not summaries:
        return {}, notes
    matching = pd.DataFrame(summaries)
    return {"matching": matching.assign(q=corrected(matching["p"].to_numpy())), "matches": pd.concat(matches)}, notes


def _common_kinds(first: ComparedAudit, second: ComparedAudit) -> list[tuple[Kind, Kind]]:
    theirs = {kind["name"]: Kind(**kind) for kind in second.audit.run["kinds"]}
    return [(Kind(**kind), theirs[kind["name"]]) for kind in first.audit.run["kinds"] if kind["name"] in theirs]


def _live_heads(entry: ComparedAudit, kind: Kind) -> pd.DataFrame:
    """Indexed by their place within the kind."""
    heads = entry.audit.live_heads.loc[lambda table: table["kind"] == kind.name, ["kind", "layer", "head", "role"]]
    return heads.set_axis(heads["layer"] * kind.heads + heads["head"])


def _distances(
    kind: Kind, first: ComparedAudit, second: ComparedAudit, *kept: dict[str, np.ndarray]
) -> Iterator[np.ndarray]:
    for name in sorted(shared_ids([first, second]), key=digest):
        articles = [entry.articles[name] for entry in (first, second)]
        keys = [f"{article['row']}.{kind.name}" for article in articles]
        if any(f"{key}.words" not in rows for key, rows in zip(keys, kept, strict=True)):
            continue
        forced = {each["reference"] if isinstance(each["reference"], str) else lead(each["text"]) for each in articles}
        words = [rows[f"{key}.words"] for key, rows in zip(keys, kept, strict=True)]
        common, *places = np.intersect1d(words[0], words[1], return_indices=True)
        if len(common) and (len(forced) == 1 or "summary" not in (kind.queries, kind.keys)):
            yield head_distances(
                *(rows[f"{key}.weights"][:, at] for key, rows, at in zip(keys, kept, places, strict=True))
            )
