"""The tokens and words that each head attends to most, and its tag metrics without the tokens that it favours.

A head on full stops is no punctuation head, and one on T5's lone `▁`, which begins `a`, is no determiner head.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, reduce
from operator import add

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from headwise.config import Analysis
from headwise.metrics.class_scores import STRETCHED, class_column, class_scores, with_one_null
from headwise.metrics.families.tags import CLASS_COLUMNS, normalised, tag_scores
from headwise.metrics.families.tenths import tenths
from headwise.metrics.layout import Layout
from headwise.metrics.roles import escaped
from headwise.statistics.null import moved_onto_partners
from headwise.statistics.over_articles import mean, ratio
from headwise.tagging.tagset import POS_TAGS

TOP_WORDS, CANDIDATES = 5, 12
TAKEN_OUT = 0.05  # a token with less of the attention cannot make a tag role
_NO_PIECES = 1e-3
OWN_TOKEN = 0.5  # a token is a class's own if this share of its occurrences lie in the class


@dataclass(frozen=True)
class AttendedTokens:
    """An article's tokens, and each head's overall attention on them. A token that spans words has a link to each."""

    words: Sequence[str]
    tokens: Sequence[str]
    word: Int[np.ndarray, " link"]
    pieces: Float[np.ndarray, " link"]  # how much of a token the link is
    mass: Float[np.ndarray, "head link"]  # a row sums to 1, or to 0 for a head that gives the article nothing


@dataclass(frozen=True)
class ClassRest:
    """A user's class, scored without the favoured tokens that are not its own. Missing for a head that has none.

    A class may be a few words, so its own tokens stay in: without them a head on negations would have nothing left.
    """

    taken_out: np.ndarray  # for each head, as in heads.csv
    share: Float[np.ndarray, "article head"]
    null: Float[np.ndarray, "article head"]
    mass: Float[np.ndarray, "article head"]  # that is left


@dataclass(frozen=True)
class Favourites:
    columns: Mapping[str, np.ndarray]  # of heads.csv
    share: Float[np.ndarray, "article head"]  # of each head's top token
    null: Float[np.ndarray, "article head"]  # what position alone would give it, if it is a favourite
    taken_out: Int[np.ndarray, " chosen"]  # the heads whose tags were scored again without some tokens
    rest: Mapping[str, Float[np.ndarray, "article chosen"]]  # those scores, the `mass` left, and `words_` shares
    tenths: Mapping[str, Float[np.ndarray, "article chosen"]]  # the share of their attention that is left in each
    classes: Mapping[str, ClassRest] = field(default_factory=dict)


@dataclass
class _Totals:
    """Sums by name, over texts that each have a few of the names."""

    columns: int
    numbers: dict[str, int] = field(default_factory=dict)
    _sums: np.ndarray | None = None

    def add(self, names: Sequence[str], values: Float[np.ndarray, "name column"]) -> Int[np.ndarray, " name"]:
        found = np.array([self.numbers.setdefault(name, len(self.numbers)) for name in names], np.int32)
        if self._sums is None or len(self._sums) < len(self.numbers):
            held = np.zeros((0, self.columns), np.float32) if self._sums is None else self._sums
            self._sums = np.pad(held, ((0, len(self.numbers) + 1), (0, 0)))
        distinct, place = np.unique(found, return_inverse=True)
        self._sums[distinct] += _summing(place, len(distinct)) @ values
        return found

    @property
    def sums(self) -> Float[np.ndarray, "name column"]:
        return np.zeros((0, self.columns)) if self._sums is None else self._sums[: len(self.numbers)]


def find_favourites(
    read: Callable[[], Iterable[tuple[str, AttendedTokens]]],
    layouts: Mapping[str, Layout],
    partners: Mapping[str, Sequence[str]],
    units: Mapping[str, int],
    heads: int,
    settings: Analysis,
) -> Favourites:
    """`read` is called twice, and gives every article each time, so that their attention need not be in memory."""
    tokens, tags, words = _Totals(heads + 1), _Totals(len(POS_TAGS)), _Totals(heads)
    links, copies = {}, Counter(units.values())
    classes = next((list(layout.marks) for layout in layouts.values()), [])
    marked = _Totals(len(classes) + 1)
    for name, found in read():
        with_text = np.vstack([found.mass, normalised(found.pieces.astype(float))]).T / copies[units[name]]
        links[name] = tokens.add(found.tokens, with_text), found.word.astype(np.int32), found.pieces
        tags.add(found.tokens, np.eye(len(POS_TAGS))[layouts[name].pos[found.word]])
        inside = np.column_stack([*layouts[name].marks.values(), np.ones(len(layouts[name]))])
        marked.add(found.tokens, inside[found.word] * found.pieces[:, None])
        spelled = [word.lower() for word in found.words]
        words.add([spelled[word] for word in found.word], with_text[:, :-1])
    shares, spelling, usual_tag = normalised(tokens.sums.T), np.array(list(tokens.numbers), object), tags.sums.argmax(1)
    top, in_text, has_any = np.nan_to_num(shares[:-1]).argmax(1), shares[-1], ~np.isnan(shares[:-1, 0])
    taken = [_taken_out(share, in_text, usual_tag, settings) for share in np.nan_to_num(shares[:-1])]
    chosen = np.flatnonzero(list(map(len, taken)))
    groups: dict[tuple[int, ...], list[int]] = {}  # places in `chosen`, by the top token and those to take out
    for place, head in enumerate(chosen):
        groups.setdefault((top[head], *sorted(taken[head])), []).append(place)
    is_own = marked.sums[:, :-1] >= OWN_TOKEN * marked.sums[:, -1:]
    foreign = {
        name: [[token for token in each if not is_own[token, number]] for each in taken]
        for number, name in enumerate(classes)
    }
    class_groups = _class_groups(foreign)

    @lru_cache(maxsize=4096)
    def count(name: str, token: int) -> Float[np.ndarray, " word"]:
        numbers, word, pieces = links[name]
        return np.bincount(word, pieces * (numbers == token), len(layouts[name]))

    rows = {name: row for row, name in enumerate(layouts)}
    observed, null, on_first = np.full((3, len(rows), heads), np.nan, np.float32)
    rest: dict[str, np.ndarray] = defaultdict(lambda: np.full((len(rows), len(chosen)), np.nan, np.float32))
    left: dict[str, np.ndarray] = defaultdict(lambda: np.full((len(rows), len(chosen)), np.nan, np.float32))
    of_classes: dict[str, np.ndarray] = defaultdict(lambda: np.full((len(rows), heads), np.nan, np.float32))
    for name, found in read():
        mass, row, texts = normalised(found.mass.astype(float)), rows[name], (name, *partners[name])
        is_top = links[name][0] == top[:, None]
        observed[row] = (mass * is_top).sum(1)
        on_first[row] = (mass * (is_top & (is_top.cumsum(1) == 1))).sum(1)
        into_words = _summing(found.word, len(layouts[name]))
        for (first, *out), places in groups.items():
            group = chosen[places]
            if len(large := group[shares[group, first] >= settings.piece_share]):
                others = [(layouts[each], count(each, first)) for each in partners[name]]
                null[row, large] = _share_by_position((into_words @ mass[large].T).T, layouts[name], others)
            remaining = (into_words @ (mass[group] * ~np.isin(links[name][0], out)).T).T
            for column, values in tenths(remaining, layouts[name], ()).items():
                left[column][row, places] = values
            counted = [(layouts[each], reduce(add, (count(each, token) for token in out))) for each in texts]
            for column, values in _without(remaining, *counted[0], counted[1:]).items():
                rest[column][row, places] = values
        for tokens_out, names, members in class_groups:
            remaining = (into_words @ (mass[members] * ~np.isin(links[name][0], tokens_out)).T).T
            counted = [(layouts[each], reduce(add, (count(each, token) for token in tokens_out))) for each in texts]
            for column, values in _classes_without(remaining, names, *counted[0], counted[1:]).items():
                of_classes[column][row, members] = values
    columns = {
        "top_piece": np.where(has_any, spelling[top], np.array(None)),
        "top_piece_text_share": np.where(has_any, in_text[top], np.nan),
        "top_piece_first_share": ratio(mean(on_first), mean(observed)),
        "taken_out": _spelled(taken, spelling),
    }
    rests = {name: _class_rest(name, of_classes, _spelled(foreign[name], spelling)) for name in classes}
    return Favourites(columns | _top_words(words), observed, null, chosen, dict(rest), dict(left), rests)


def _spelled(taken: Sequence[list[int]], spelling: np.ndarray) -> np.ndarray:
    return np.array([" ".join(map(escaped, spelling[each])) or None for each in taken], object)


def _class_groups(foreign: Mapping[str, Sequence[list[int]]]) -> list[tuple[tuple[int, ...], list[str], list[int]]]:
    """Tokens to take out, with the classes and the heads that are scored without just those."""
    heads: dict[tuple[tuple[int, ...], str], list[int]] = defaultdict(list)
    for name, taken in foreign.items():
        for head in (head for head, tokens in enumerate(taken) if tokens):
            heads[tuple(sorted(taken[head])), name].append(head)
    names: dict[tuple[tuple[int, ...], tuple[int, ...]], list[str]] = defaultdict(list)
    for (tokens, name), members in heads.items():
        names[tokens, tuple(members)].append(name)
    return [(tokens, classes, list(members)) for (tokens, members), classes in names.items()]


def _class_rest(name: str, scores: Mapping[str, np.ndarray], taken_out: np.ndarray) -> ClassRest:
    column = class_column(name)
    found = with_one_null({column + end: scores[column + end] for end in ("", "_null", STRETCHED)}, [name])
    return ClassRest(taken_out, found[column], found[f"{column}_null"], scores[f"{column}_mass"])


def _taken_out(share: np.ndarray, in_text: np.ndarray, usual_tag: np.ndarray, settings: Analysis) -> list[int]:
    """The tokens that draw far more of a head's attention than their share, each judged without those before it.

    A second one of a tag must stand out as far from the rest of that tag, so a head on a whole tag keeps its role.
    """
    taken: list[int] = []
    least = min(TAKEN_OUT, settings.piece_share)
    for token in np.argsort(-share, kind="stable")[:CANDIDATES].tolist():
        own, expected = (ratio(each[token], 1 - each[taken].sum()) for each in (share, in_text))
        if not (own >= least and own >= settings.piece_ratio * expected):
            continue
        mates = usual_tag == usual_tag[token]
        first_of_tag, mates[[*taken, token]] = not mates[taken].any(), False
        leads = share[token] * in_text[mates].sum() > settings.piece_ratio * in_text[token] * share[mates].sum()
        if first_of_tag or leads:
            taken.append(token)
    return taken


def _summing(groups: Int[np.ndarray, " item"], count: int) -> sparse.csr_array:
    """The [group, item] matrix that sums items into their groups."""
    return sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))), shape=(count, len(groups)))


def _share_by_position(
    mass: Float[np.ndarray, "head word"], layout: Layout, partners: Sequence[tuple[Layout, np.ndarray]]
) -> Float[np.ndarray, " head"]:
    """The token's share when the attention is moved onto each partner, which has so many of it in each word."""
    if not partners:
        return np.full(len(mass), np.nan)
    pieces = np.stack([np.resize(partner.pieces, len(layout)) for partner, _ in partners])
    own = np.nan_to_num(ratio(np.stack([np.resize(counts, len(layout)) for _, counts in partners]), pieces))
    moved = moved_onto_partners(mass, layout.pieces, pieces, np.stack([own, np.ones_like(own)], -1))
    return mean(ratio(moved[..., 0], moved[..., 1]))


def _without(
    mass: Float[np.ndarray, "head word"],
    layout: Layout,
    counts: Float[np.ndarray, " word"],
    partners: Sequence[tuple[Layout, np.ndarray]],
) -> dict[str, np.ndarray]:
    """The tag scores with some tokens taken out of every text."""
    own, kept = _reduced(layout, counts)
    if not layout.tagged or not len(own):
        return {}
    others = [text for text, _ in (_reduced(*partner) for partner in partners) if len(text)]
    shares = {f"words_{name}": share for name, share in zip(CLASS_COLUMNS, own.classes().mean(0), strict=True)}
    return tag_scores(normalised(mass[:, kept]), own, others) | shares | {"mass": mass.sum(1)}


def _classes_without(
    mass: Float[np.ndarray, "head word"],
    names: Sequence[str],
    layout: Layout,
    counts: Float[np.ndarray, " word"],
    partners: Sequence[tuple[Layout, np.ndarray]],
) -> dict[str, np.ndarray]:
    """As `_without`, for these classes of the user's."""
    own, kept = _reduced(layout, counts, names)
    if not len(own):
        return {}
    others = [text for text, _ in (_reduced(*partner, names) for partner in partners) if len(text)]
    left = {f"{class_column(name)}_mass": mass.sum(1) for name in names}
    return class_scores(normalised(mass[:, kept]), replace(own, tagged=False), others) | left


def _reduced(text: Layout, taken: np.ndarray, classes: Sequence[str] = ()) -> tuple[Layout, np.ndarray]:
    """A word that has no other piece is gone."""
    kept = (taken == 0) | (text.pieces - taken > _NO_PIECES)
    marks = {name: text.marks[name][kept] for name in classes}
    return Layout(text.pos[kept], text.ner[kept], (text.pieces - taken)[kept], marks=marks), kept


def _top_words(totals: _Totals) -> dict[str, np.ndarray]:
    """Each head's words and their shares, separated by spaces, which no word holds."""
    spelling, words, shares = list(totals.numbers), [], []
    for column in np.nan_to_num(normalised(totals.sums.T)):
        best = [number for number in np.argsort(-column, kind="stable")[:TOP_WORDS] if column[number] > 0]
        words.append(" ".join(spelling[number] for number in best) or None)
        shares.append(" ".join(f"{column[number]:.3f}" for number in best) or None)
    return {"top_words": np.array(words, object), "top_word_shares": np.array(shares, object)}
