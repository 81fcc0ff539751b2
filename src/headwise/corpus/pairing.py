"""Which summary goes with which reference or article: by a key that both have, or else by order."""

from collections.abc import Sequence
from itertools import product

from headwise.console import say
from headwise.corpus.options import NONE
from headwise.corpus.summary_files import ARTICLE, SummaryFile
from headwise.errors import HeadwiseError
from headwise.text.words import unicode_tokens

_CHECKED_ROWS = 2000


def pair(ours: SummaryFile, theirs: SummaryFile, whole: bool = True, limited: bool = False) -> list[int]:
    """For each of their rows, the index of ours. The terminal is told how they were found.

    Unless `whole`, ours may have ids to spare. If `limited`, theirs are the first of more, and ours may go on.
    """
    by_order = NONE in (ours.given_id, theirs.given_id)
    if not by_order and (keys := _shared_keys(ours, theirs, whole)):
        shown = " and ".join(dict.fromkeys(key if key == ARTICLE else repr(key) for key in keys))
        say(f"Rows are paired by {shown}.")
        found = _indices(ours.keys[keys[0]], theirs.keys[keys[1]])
        counted = [_counts_rows(side.keys[key]) for side, key in zip((ours, theirs), keys, strict=True)]
        if (keys[0] != keys[1] or any(counted)) and (doubt := _doubt(ours, theirs, found)):
            if not (all(counted) or ours.given_id or theirs.given_id):
                raise HeadwiseError(f"Paired by {shown}, {doubt} Name the ids with {ours.option}-id-column, or `none`.")
            say(f"Warning: {doubt}")
        return found
    settle = f"name the ids with {ours.option}-id-column, or pair by order with {ours.option}-id-column none"
    ids = [_id_of(side) for side in (ours, theirs)]
    if not by_order and ids[0] and ids[1] and (ids[0] == ids[1] or ours.given_id or theirs.given_id):
        _refuse_ids(ours, ids[0], theirs, ids[1], settle)
    if len(ours.texts) < len(theirs.texts) or (len(ours.texts) > len(theirs.texts) and not limited):
        count = len(theirs.texts)
        wanted = f"and {theirs.name} has {count}" if whole else f"where {count} are needed, and no ids to match"
        raise HeadwiseError(f"{ours.name} has {len(ours.texts)} summaries {wanted}.")
    if not by_order:
        _check_order(ours, theirs, ids, settle)
    unused = [f"{key!r} of {side.name}" for side, key in zip((ours, theirs), ids, strict=True) if key and not by_order]
    say("Rows are paired by order" + (f", since nothing matches {' or '.join(unused)}." if unused else "."))
    return list(range(len(theirs.texts)))


def _id_of(side: SummaryFile) -> str | None:
    return side.given_id or next((key for key in ("id", *side.keys) if key in side.keys and key != ARTICLE), None)


def _counts_rows(values: Sequence[str]) -> bool:
    """Whether these are only the rows' numbers, from 0 or from 1."""
    return any(list(values) == [str(n) for n in range(first, first + len(values))] for first in (0, 1))


def _indices(ours: Sequence[str], theirs: Sequence[str]) -> list[int]:
    index = {name: row for row, name in enumerate(ours)}
    return [index[name] for name in theirs]


def matching_keys(ours: SummaryFile, theirs: SummaryFile, whole: bool) -> list[tuple[str, str]]:
    """The pairs of a key of ours and a key of theirs by which all their rows find a partner, the best first."""
    if whole and len(ours.texts) != len(theirs.texts):
        return []
    pairs = product(*([side.given_id] if side.given_id else side.keys for side in (ours, theirs)))
    found = [(mine, other) for mine, other in pairs if set(theirs.keys[other]) <= set(ours.keys[mine])]
    if not (ours.given_id or theirs.given_id):  # a file's own count of its rows is not the other's id
        counters = [
            {key for key in ("idx", "index") if _counts_rows(side.keys.get(key, ["none"]))} for side in (ours, theirs)
        ]
        found = [keys for keys in found if keys[0] == keys[1] or not (keys[0] in counters[0] or keys[1] in counters[1])]
    return sorted(found, key=lambda keys: (keys != ("id", "id"), keys[0] != keys[1], ARTICLE in keys))


def _shared_keys(ours: SummaryFile, theirs: SummaryFile, whole: bool) -> tuple[str, str] | None:
    """Rows' numbers match any order, so they give way to other keys. Keys of the same name must agree."""
    matching = matching_keys(ours, theirs, whole)
    telling = [
        keys for keys in matching if not (_counts_rows(ours.keys[keys[0]]) and _counts_rows(theirs.keys[keys[1]]))
    ]
    telling = [keys for keys in telling if keys[0] == keys[1]] or telling
    for keys in telling[1:]:
        if len({tuple(_indices(ours.keys[mine], theirs.keys[other])) for mine, other in (telling[0], keys)}) > 1:
            raise HeadwiseError(
                f"{ours.name} pairs with {theirs.name} in one way by {telling[0][0]!r} and in another by {keys[0]!r}. "
                f"Choose with {ours.option}-id-column."
            )
    return next(iter(telling or matching), None)


def _refuse_ids(ours: SummaryFile, mine: str, theirs: SummaryFile, other: str, settle: str) -> None:
    for lacking, has, wanted in ((ours, mine, theirs.keys[other]), (theirs, other, ours.keys[mine])):
        known = set(lacking.keys[has])
        if missing := [name for name in wanted if name not in known]:
            raise HeadwiseError(
                f"{lacking.name} has no summary for {len(missing)} of the ids, such as {missing[0]!r:.100}. "
                f"Add them, {settle}."
            )


def _check_order(ours: SummaryFile, theirs: SummaryFile, ids: Sequence[str | None], settle: str) -> None:
    """Ids that only one side has suggest that order means nothing, so then the texts must not contradict it."""
    in_order = list(range(len(theirs.texts)))
    for side, key in zip((ours, theirs), ids, strict=True):
        values = side.keys[key] if key else []
        shuffled = not _counts_rows(values) and _counts_rows(sorted(values, key=lambda value: (len(value), value)))
        if shuffled and not _confirm_their_order(*_texts(ours, theirs, in_order)):
            raise HeadwiseError(
                f"{side.name} numbers its rows in {key!r}, out of order, and the other side has no such ids. "
                f"Sort it, give both the same ids, {settle}."
            )
    if doubt := _doubt(ours, theirs, in_order):
        if any(ids):
            raise HeadwiseError(f"{doubt} Give both the same ids, {settle}.")
        say(f"Warning: {doubt}")


def _texts(ours: SummaryFile, theirs: SummaryFile, rows: Sequence[int]) -> tuple[list[str], list[str]]:
    mine = [" ".join(map(str, ours.texts[row])) for row in rows[:_CHECKED_ROWS]]
    return mine, [" ".join(texts) for texts in theirs.texts[:_CHECKED_ROWS]]


def _doubt(ours: SummaryFile, theirs: SummaryFile, rows: Sequence[int]) -> str | None:
    if not (astray := rows_astray(*_texts(ours, theirs, rows))):
        return None
    row, other = astray[0]
    return (
        f"{ours.name} and {theirs.name} seem to be in different orders: {len(astray)} summaries are much more like "
        f"another row than their own, as row {rows[row] + 1} is like row {other + 1}."
    )


def _confirm_their_order(ours: Sequence[str], theirs: Sequence[str]) -> bool:
    matches = _best_matches(ours, theirs)
    return 2 * sum(row == other for row, other, _ in matches) > len(ours) and not any(far for *_, far in matches)


def rows_astray(ours: Sequence[str], theirs: Sequence[str]) -> list[tuple[int, int]]:
    """Rows that are much more like another row than their own. None, if so few may be chance."""
    matches = _best_matches(ours, theirs)
    astray = [(row, other) for row, other, far_better in matches if far_better]
    return astray if len(astray) >= max(2, 0.1 * len(matches)) else []


def _best_matches(ours: Sequence[str], theirs: Sequence[str]) -> list[tuple[int, int, bool]]:
    """Rows that are each other's best match by tf-idf, and whether that match is far better than their own rows'."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    if len(ours) < 2 or not any(map(unicode_tokens, ours)):
        return []
    vectors = TfidfVectorizer(analyzer=unicode_tokens, sublinear_tf=True).fit_transform([*ours, *theirs])
    alike = (vectors[: len(ours)] @ vectors[len(ours) :].T).toarray()
    own, best_of_theirs = alike.diagonal(), alike.argmax(0)
    mutual = [(row, int(other)) for row, other in enumerate(alike.argmax(1)) if best_of_theirs[other] == row]
    return [(row, other, alike[row, other] > max(0.1, 2 * own[row], 2 * own[other])) for row, other in mutual]
