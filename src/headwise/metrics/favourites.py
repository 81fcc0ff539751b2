"""Finds the tokens and words that each head attends to most, and scores its tags again without its favoured tokens.

A head on full stops is no punctuation head, and one on T5's lone `▁`, which begins `a`, is no determiner head.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from headwise.config import Analysis
from headwise.metrics.class_scores import STRETCHED, class_column, class_scores, with_one_null
from headwise.metrics.families.positions import tenths
from headwise.metrics.families.tags import CLASS_COLUMNS, normalised, tag_scores
from headwise.metrics.layout import Layout
from headwise.metrics.roles import escaped
from headwise.statistics.null import moved_onto_partners
from headwise.statistics.over_articles import mean, ratio
from headwise.tagging.tagset import POS_TAGS

TOP_WORDS, CANDIDATES = 5, 12
TAKEN_OUT = 0.05  # A token with less of the attention than this cannot make a tag role.
_NO_PIECES = 1e-3
OWN_TOKEN = 0.5  # A token is a class's own if this share of its occurrences lie in the class.


@dataclass(frozen=True)
class AttendedTokens:
    """Holds an article's tokens, and each head's overall attention on them. A token has a link to each of its words."""

    words: Sequence[str]
    tokens: Sequence[str]
    word: Int[np.ndarray, " link"]
    pieces: Float[np.ndarray, " link"]  # This is the link's share of its token.
    mass: Float[np.ndarray, "head link"]  # A row sums to 1, or to 0 for a head that gives the article nothing.
    value_sizes: Float[np.ndarray, "head link"] | None = None  # A row has any scale, and is 0 if they are unknown.
    uncopied: Float[np.ndarray, "head link"] | None = (
        None  # This share of `mass` comes from rows that write other words.
    )


Articles = Iterable[tuple[str, AttendedTokens]]  # Each comes with its id.


class _Links(NamedTuple):
    token: Int[np.ndarray, " link"]  # This is the token's number in the corpus.
    word: Int[np.ndarray, " link"]
    pieces: Float[np.ndarray, " link"]


@dataclass(frozen=True)
class ClassRest:
    """Holds a user's class's scores without the favoured tokens that are not its own, for the heads that have any.

    A class may be a few words, so its own tokens stay in: without them a head on negations would have nothing left.
    """

    taken_out: np.ndarray  # These are each head's tokens, spelled as in heads.csv.
    share: Float[np.ndarray, "article head"]
    null: Float[np.ndarray, "article head"]
    mass: Float[np.ndarray, "article head"]  # This much of the attention is left.


@dataclass(frozen=True)
class Favourites:
    columns: Mapping[str, np.ndarray]  # These go into heads.csv.
    share: Float[np.ndarray, "article head"]  # This is the attention on each head's top token.
    null: Float[np.ndarray, "article head"]  # Position alone would give a favourite token this share.
    taken_out: Int[np.ndarray, " chosen"]  # These heads' tags were scored again without some tokens.
    # These are the new scores, the `mass` left, and `words_` shares.
    rest: Mapping[str, Float[np.ndarray, "article chosen"]]
    tenths: Mapping[str, Float[np.ndarray, "article chosen"]]  # Each tenth has this much of their remaining attention.
    classes: Mapping[str, ClassRest]
    # These are the tag scores of heads that may be copying, without the words being written and the tokens taken out.
    uncopied: Mapping[str, Float[np.ndarray, "article head"]]


@dataclass
class _Totals:
    """Sums values by name, over texts that each have a few of the names."""

    columns: int
    numbers: dict[str, int] = field(default_factory=dict)
    _sums: np.ndarray | None = None

    def add(self, names: Sequence[str], values: Float[np.ndarray, "name column"]) -> Int[np.ndarray, " name"]:
        rows = np.array([self.numbers.setdefault(name, len(self.numbers)) for name in names], np.int32)
        if self._sums is None or len(self._sums) < len(self.numbers):
            held = np.zeros((0, self.columns), np.float32) if self._sums is None else self._sums
            self._sums = np.pad(held, ((0, len(self.numbers) + 1), (0, 0)))
        distinct, place = np.unique(rows, return_inverse=True)
        self._sums[distinct] += _summing(place, len(distinct)) @ values
        return rows

    @property
    def sums(self) -> Float[np.ndarray, "name column"]:
        return np.zeros((0, self.columns)) if self._sums is None else self._sums[: len(self.numbers)]


class _Remainder(NamedTuple):
    """Holds an article and its partners with some tokens taken out of every text, and the attention that is left."""

    by_word: Float[np.ndarray, "head word"]  # This has all the article's words, and sums to less than 1.
    kept: Bool[np.ndarray, " word"]  # These words have another token.
    layout: Layout
    partners: list[Layout]

    def tag_scores(self) -> dict[str, np.ndarray]:
        if not len(self.layout):
            return {}
        shares = zip(CLASS_COLUMNS, self.layout.classes().mean(0), strict=True)
        scores = tag_scores(normalised(self.by_word[:, self.kept]), self.layout, self.partners)
        return scores | {f"words_{name}": share for name, share in shares} | {"mass": self.by_word.sum(1)}

    def class_scores(self) -> dict[str, np.ndarray]:
        if not len(self.layout):
            return {}
        scores = class_scores(normalised(self.by_word[:, self.kept]), replace(self.layout, tagged=False), self.partners)
        return scores | {f"{class_column(name)}_mass": self.by_word.sum(1) for name in self.layout.marks}


class _Vocabulary:
    """Holds the corpus's tokens, numbered as they first occur, with each head's attention on them and their places."""

    def __init__(self, articles: Articles, layouts: Mapping[str, Layout], units: Mapping[str, int], heads: int) -> None:
        self.layouts, self.classes = layouts, next((list(layout.marks) for layout in layouts.values()), [])
        self.words, self.links = _Totals(heads), dict[str, _Links]()
        tokens, tags, marked = _Totals(heads + 1), _Totals(len(POS_TAGS)), _Totals(len(self.classes) + 1)
        copies = Counter(units.values())
        for name, attended in articles:
            with_text = np.vstack([attended.mass, normalised(attended.pieces.astype(float))]).T / copies[units[name]]
            numbers = tokens.add(attended.tokens, with_text)
            self.links[name] = _Links(numbers, attended.word.astype(np.int32), attended.pieces)
            tags.add(attended.tokens, np.eye(len(POS_TAGS))[layouts[name].pos[attended.word]])
            inside = np.column_stack([*layouts[name].marks.values(), np.ones(len(layouts[name]))])
            marked.add(attended.tokens, inside[attended.word] * attended.pieces[:, None])
            self.words.add([attended.words[word].lower() for word in attended.word], with_text[:, :-1])
        shares = normalised(tokens.sums.T)
        self.shares, self.in_text = shares[:-1], shares[-1]  # These are by head and token, and by token.
        self.spelling, self.usual_tag = np.array(list(tokens.numbers), object), tags.sums.argmax(1)
        self.is_own = dict(zip(self.classes, OWN_TOKEN * marked.sums[:, -1] <= marked.sums[:, :-1].T, strict=True))
        self.count = lru_cache(maxsize=4096)(self._count)

    def _count(self, name: str, token: int) -> Float[np.ndarray, " word"]:
        """Count the token in each word of an article."""
        links = self.links[name]
        return np.bincount(links.word, links.pieces * (links.token == token), len(self.layouts[name]))

    def by_word(self, name: str, mass: Float[np.ndarray, "head link"]) -> Float[np.ndarray, "head word"]:
        return (_summing(self.links[name].word, len(self.layouts[name])) @ mass.T).T

    def without(
        self, tokens: Sequence[int], names: Sequence[str], mass: np.ndarray, classes: Sequence[str] = ()
    ) -> _Remainder:
        """`mass` is the attention on the first of the articles `names`. The others are its partners."""
        counts = (
            sum((self.count(name, token) for token in tokens), np.zeros(len(self.layouts[name]))) for name in names
        )
        (own, kept), *others = (
            _reduced(self.layouts[name], taken, classes) for name, taken in zip(names, counts, strict=True)
        )
        by_word = self.by_word(names[0], mass * ~np.isin(self.links[names[0]].token, tokens))
        return _Remainder(by_word, kept, own, [layout for layout, _ in others if len(layout)])


def find_favourites(
    read: Callable[[], Articles],
    layouts: Mapping[str, Layout],
    partners: Mapping[str, Sequence[str]],
    units: Mapping[str, int],
    heads: int,
    settings: Analysis,
    copy_scores: Float[np.ndarray, " head"] | None = None,
) -> Favourites:
    """Find each head's favourite tokens. `read` gives every article and is called twice, so none stays in memory."""
    vocabulary = _Vocabulary(read(), layouts, units, heads)
    shares, in_text, spelling = np.nan_to_num(vocabulary.shares), vocabulary.in_text, vocabulary.spelling
    top, has_any = shares.argmax(1), ~np.isnan(vocabulary.shares[:, 0])
    taken = [_taken_out(share, in_text, vocabulary.usual_tag, settings) for share in shares]
    chosen = np.flatnonzero(list(map(len, taken)))
    # This groups the places in `chosen` by their top token and the tokens to take out.
    groups: dict[tuple[int, ...], list[int]] = {}
    for place, head in enumerate(chosen):
        groups.setdefault((top[head], *sorted(taken[head])), []).append(place)
    foreign = {
        name: [[token for token in tokens if not is_own[token]] for tokens in taken]
        for name, is_own in vocabulary.is_own.items()
    }
    class_groups, copying = _class_groups(foreign), defaultdict[tuple[int, ...], list[int]](list)
    # The margin allows for the copies of an article, which a role counts once.
    for copier in () if copy_scores is None else np.flatnonzero(copy_scores >= settings.copy_score / 2).tolist():
        copying[tuple(sorted(taken[copier]))].append(copier)

    rows = {name: row for row, name in enumerate(layouts)}
    observed, null, on_first, sized = np.full((4, len(rows), heads), np.nan, np.float32)
    rest, left, of_classes, uncopied = (_missing(len(rows), n) for n in (len(chosen), len(chosen), heads, heads))
    for name, attended in read():
        mass, row, texts = normalised(attended.mass.astype(float)), rows[name], (name, *partners[name])
        is_top = vocabulary.links[name].token == top[:, None]
        observed[row] = (mass * is_top).sum(1)
        on_first[row] = (mass * (is_top & (is_top.cumsum(1) == 1))).sum(1)
        if attended.value_sizes is not None:
            sized[row] = ratio((mass * is_top * attended.value_sizes).sum(1), _median(attended.value_sizes, ~is_top))
        for left_out, members in copying.items() if layouts[name].tagged and attended.uncopied is not None else ():
            remainder = vocabulary.without(left_out, texts, (mass * attended.uncopied)[members])
            for column, values in remainder.tag_scores().items():
                uncopied[column][row, members] = values
        for (top_token, *tokens), places in groups.items():
            group = chosen[places]
            if len(large := group[shares[group, top_token] >= settings.piece_share]):
                others = [(layouts[partner], vocabulary.count(partner, top_token)) for partner in partners[name]]
                null[row, large] = _share_by_position(vocabulary.by_word(name, mass[large]), layouts[name], others)
            remainder = vocabulary.without(tokens, texts, mass[group])
            for column, values in tenths(remainder.by_word, layouts[name], ()).items():
                left[column][row, places] = values
            for column, values in remainder.tag_scores().items() if layouts[name].tagged else ():
                rest[column][row, places] = values
        for foreign_tokens, classes, members in class_groups:
            remainder = vocabulary.without(foreign_tokens, texts, mass[members], classes)
            for column, values in remainder.class_scores().items():
                of_classes[column][row, members] = values
    columns = {
        "top_piece": np.where(has_any, spelling[top], np.array(None)),
        "top_piece_text_share": np.where(has_any, in_text[top], np.nan),
        "top_piece_first_share": ratio(mean(on_first), mean(observed)),
        "top_piece_value_ratio": ratio(mean(sized), mean(np.where(np.isnan(sized), np.nan, observed))),
        "taken_out": _spelled(taken, spelling),
    }
    rests = {name: _class_rest(name, of_classes, _spelled(tokens, spelling)) for name, tokens in foreign.items()}
    columns |= _top_words(vocabulary.words)
    return Favourites(columns, observed, null, chosen, dict(rest), dict(left), rests, dict(uncopied))


def _median(values: Float[np.ndarray, "head link"], among: Bool[np.ndarray, "head link"]) -> Float[np.ndarray, " head"]:
    """Give the median of each row's chosen values. NumPy's `nanmedian` takes many times as long."""
    ordered, rows, counts = np.sort(np.where(among, values, np.nan)), np.arange(len(values)), among.sum(1)
    return (ordered[rows, (counts - 1) // 2] + ordered[rows, counts // 2]) / 2


def _missing(articles: int, heads: int) -> dict[str, np.ndarray]:
    """Make a table whose columns appear, as missing values, when they are first used."""
    return defaultdict(lambda: np.full((articles, heads), np.nan, np.float32))


def _spelled(taken: Sequence[list[int]], spelling: np.ndarray) -> np.ndarray:
    return np.array([" ".join(map(escaped, spelling[each])) or None for each in taken], object)


def _class_groups(foreign: Mapping[str, Sequence[list[int]]]) -> list[tuple[tuple[int, ...], list[str], list[int]]]:
    """List each set of tokens to take out, with the classes and the heads that are scored without just those."""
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
    merged = with_one_null({column + end: scores[column + end] for end in ("", "_null", STRETCHED)}, [column])
    return ClassRest(taken_out, merged[column], merged[f"{column}_null"], scores[f"{column}_mass"])


def _taken_out(share: np.ndarray, in_text: np.ndarray, usual_tag: np.ndarray, settings: Analysis) -> list[int]:
    """List the tokens that draw far more of a head's attention than their share, each judged without those before it.

    A second token of a tag must stand out as far from the rest of that tag, so a head on a whole tag keeps its role.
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
    """Return the [group, item] matrix that sums items into their groups."""
    return sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))), shape=(count, len(groups)))


def _share_by_position(
    mass: Float[np.ndarray, "head word"], layout: Layout, partners: Sequence[tuple[Layout, np.ndarray]]
) -> Float[np.ndarray, " head"]:
    """Return a token's share when the attention is moved onto each partner. A partner comes with its counts by word."""
    if not partners:
        return np.full(len(mass), np.nan)
    pieces = np.stack([np.resize(partner.pieces, len(layout)) for partner, _ in partners])
    own = np.nan_to_num(ratio(np.stack([np.resize(counts, len(layout)) for _, counts in partners]), pieces))
    moved = moved_onto_partners(mass, layout.pieces, pieces, np.stack([own, np.ones_like(own)], -1))
    return mean(ratio(moved[..., 0], moved[..., 1]))


def _reduced(text: Layout, taken: np.ndarray, classes: Sequence[str]) -> tuple[Layout, np.ndarray]:
    """Take tokens out of a layout, and tell which words are kept. A word without any other token is dropped."""
    kept = (taken == 0) | (text.pieces - taken > _NO_PIECES)
    marks = {name: text.marks[name][kept] for name in classes}
    return Layout(text.pos[kept], text.ner[kept], (text.pieces - taken)[kept], marks=marks), kept


def _top_words(totals: _Totals) -> dict[str, np.ndarray]:
    """Spell each head's top words and their shares, separated by spaces, which no word holds."""
    spelling, words, shares = list(totals.numbers), [], []
    for column in np.nan_to_num(normalised(totals.sums.T)):
        best = [number for number in np.argsort(-column, kind="stable")[:TOP_WORDS] if column[number] > 0]
        words.append(" ".join(spelling[number] for number in best) or None)
        shares.append(" ".join(f"{column[number]:.6f}" for number in best) or None)
    return {"top_words": np.array(words, object), "top_word_shares": np.array(shares, object)}
