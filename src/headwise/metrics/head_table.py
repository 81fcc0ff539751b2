"""The table of heads: means over articles, excess over the null, tests and roles."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float

from headwise.config import Analysis
from headwise.heads.head import Head
from headwise.metrics.class_table import class_table
from headwise.metrics.families.offsets import NEIGHBOR
from headwise.metrics.families.pieces import TOP_PIECE
from headwise.metrics.families.tags import CLASS_COLUMNS, ENTITY_COLUMNS, POS_COLUMNS, normalised
from headwise.metrics.favourites import Favourites
from headwise.metrics.layout import ENTITIES, Layout
from headwise.metrics.registry import COLUMNS, REPEAT_COLUMNS
from headwise.metrics.roles import REST, roles_of
from headwise.statistics.over_articles import (
    corrected,
    count_present,
    mean,
    mean_interval,
    p_values,
    q_values,
    ratio,
    standard_deviation,
    unit_means,
)
from headwise.statistics.standout import standout
from headwise.tagging.tagset import ENTITY_CLASSES, POS_TAGS

HEAD_KEY = ["kind", "layer", "head"]
FAVOURITE_TEXTS = ("top_piece", "taken_out", "top_words", "top_word_shares")
_FIRST = [*HEAD_KEY, "role", "copy_head", "articles", "pos_kl", "nep", "ne_kl", NEIGHBOR.name, "special_mass"]
_FAMILIES = {"pos": (POS_TAGS, POS_COLUMNS), "ne": (ENTITY_CLASSES, ENTITY_COLUMNS)}

Table = dict[str, np.ndarray]
Scores = Callable[[str], Float[np.ndarray, "row head"]]  # by name


def word_shares(layouts: Iterable[Layout]) -> dict[str, float | None]:
    """The share of words in each tag and entity class, averaged over texts: what uniform attention would score."""
    rows = np.array([layout.classes().mean(0) for layout in layouts if len(layout) and layout.tagged])
    rows = rows.reshape(-1, ENTITIES.stop)
    values = [*mean(rows), mean(rows[:, ENTITIES].sum(1))]
    names = (*CLASS_COLUMNS, "nep")
    return {name: None if np.isnan(value) else float(value) for name, value in zip(names, values, strict=True)}


def with_favourites(scores: pd.DataFrame, favourites: Favourites | None) -> pd.DataFrame:
    """A ScoreTable's frame, with the share of each head's top token in each article, and its other tokens' tenths."""
    if favourites is None:
        return scores
    shares = {TOP_PIECE.name: favourites.share.ravel(), f"{TOP_PIECE.name}_null": favourites.null.ravel()}
    for name, left in favourites.tenths.items():
        values = scores[name].to_numpy().reshape(favourites.share.shape).copy()
        values[:, favourites.taken_out] = left
        shares[REST + name] = values.ravel()
    return scores.assign(**shares)


def head_table(
    scores: pd.DataFrame,
    layouts: Sequence[Layout],
    settings: Analysis,
    copy_head: Head | None = None,
    *,
    units: Sequence[int] | None = None,
    repeats: Mapping[str, np.ndarray] | None = None,
    favourites: Favourites | None = None,
) -> pd.DataFrame:
    """`scores` is a ScoreTable's frame, and `layouts` are its articles, in the same order.

    units: a number per article, which copies share. Copies are averaged first, and count as one article.
    repeats: each head's scores on repeated random tokens.
    """
    heads = scores[HEAD_KEY].iloc[: len(scores) // len(layouts)]
    shape = len(layouts), len(heads)
    # So that the articles' order changes no interval.
    by_id = np.argsort(scores["id"].to_numpy()[:: len(heads)]) if len(heads) else np.arange(len(layouts))
    unit = np.arange(len(layouts)) if units is None else np.asarray(units)[by_id]
    words = np.stack([layout.classes().mean(0) for layout in layouts]).T
    baselines = {f"words_{name}": shares[:, None] for name, shares in zip(CLASS_COLUMNS, words, strict=True)}

    def by_article(name: str) -> np.ndarray:
        if name in baselines:
            return np.broadcast_to(baselines[name], shape)
        if name.endswith("_of_all") and name not in scores:
            return by_article(name.removesuffix("_of_all")) * by_article("article_mass")
        if name not in scores:  # an earlier release's scores
            return np.full(shape, np.nan)
        return scores[name].to_numpy(np.float64).reshape(shape)

    def by_unit(values: np.ndarray) -> np.ndarray:
        return unit_means(values[by_id], unit)

    def column(name: str) -> np.ndarray:
        return by_unit(by_article(name))

    table: Table = {name: heads[name].to_numpy() for name in HEAD_KEY}
    table["articles"], table["units"] = count_present(by_article("entropy")), count_present(column("entropy"))
    table["copy_head"] = np.array([head == copy_head for head in heads.itertuples(index=False, name=None)], bool)
    for name in COLUMNS:
        table[name], table[f"{name}_sd"] = mean(values := column(name)), standard_deviation(values)
    table |= {name: np.full(len(heads), np.nan) for name in REPEAT_COLUMNS} | dict(repeats or {})
    for name in (name for name, declared in COLUMNS.items() if declared.has_null):
        table |= _against_null(name, column, settings)
    # The null moves attention onto other tags, which leaves the rows as they are. These two are their own null.
    table["neighbor_ratio_null"], table["special_mass_null"] = table[NEIGHBOR.name], table["special_mass"]
    table |= _largest_classes(column) | _tag_tests(column)
    table |= {name: np.full(len(heads), None) for name in FAVOURITE_TEXTS}
    table |= {f"top_piece_{name}_share": np.full(len(heads), np.nan) for name in ("text", "first")}
    table |= favourites.columns if favourites else {}
    table[f"{TOP_PIECE.name}_of_all"] = mean(column(f"{TOP_PIECE.name}_of_all"))
    if favourites and favourites.rest:
        table |= _without_top_piece(by_article, favourites, by_unit, settings)
    table |= class_table(by_article, by_unit, layouts, favourites, settings.resamples)

    frame = pd.DataFrame(table)
    roles = [" ".join(roles_of(head, settings, list(layouts[0].marks))) for head in frame.to_dict("records")]
    frame = pd.concat([frame, pd.Series(roles, name="role", dtype=str)], axis=1)
    return frame[[*_FIRST, *(name for name in table if name not in _FIRST)]]


def _against_null(name: str, column: Scores, settings: Analysis) -> Table:
    excess = column(name) - (null := column(f"{name}_null"))
    low, high = mean_interval(excess, settings.resamples, grain=COLUMNS[name].grain)
    # Over the articles that have the metric, so that the null stands beside the mean it is compared with.
    found = {"null": mean(np.where(np.isnan(excess), np.nan, null)), "excess": mean(excess)}
    found |= {"excess_low": low, "excess_high": high} | ({"q": q_values(excess)} if COLUMNS[name].tested else {})
    return {f"{name}_{part}": values for part, values in found.items()}


def _largest_classes(column: Scores) -> Table:
    table: Table = {}
    for family, (names, columns) in _FAMILIES.items():
        p = mean(normalised(np.stack([column(name) for name in columns], -1)))
        q = mean(normalised(np.stack([column(f"words_{name}")[:, :1] for name in columns], -1)))
        table[f"top_{family}"], table[f"top_{family}_share"] = _largest(p, names)
        table[f"lift_{family}"], table[f"lift_{family}_ratio"] = _largest(ratio(p, q), names)
    return table


def _tag_tests(column: Scores) -> Table:
    """Whether any class is above its null, and whether one stands out from the others."""
    table = {"nep_beyond_pos_q": q_values(column("nep") - column("nep_from_pos"))}
    table["nep_of_all"] = mean(column("nep_of_all"))
    for family, (names, columns) in _FAMILIES.items():
        tests = [(mean(excess), p_values(excess)) for excess in (column(c) - column(f"{c}_null") for c in columns)]
        excesses, p = np.transpose(tests, (1, 2, 0))
        table[f"excess_{family}"], largest = _largest(excesses, names)
        table[f"any_{family}_q"] = corrected(np.minimum(1, len(names) * np.fmin.reduce(p, 1)))
        observed, *baselines = (_by_class(column, columns, name) for name in ("{}", "{}_null", "words_{}"))
        best, margin, p = standout(len(names), observed, baselines)
        table[f"standout_{family}"] = np.where(np.isnan(largest), np.array(None), np.array(names, object)[best])
        table[f"standout_{family}_rival"], table[f"standout_{family}_q"] = margin, corrected(p)
        if family == "pos":
            table["standout_pos_of_all"] = np.choose(best, [mean(column(f"{name}_of_all")) for name in columns])
    return table


def _by_class(column: Scores, columns: Sequence[str], pattern: str) -> Callable[[int], np.ndarray]:
    return lambda number: column(pattern.format(columns[number]))


def _without_top_piece(
    by_article: Scores, favourites: Favourites, by_unit: Callable[[np.ndarray], np.ndarray], settings: Analysis
) -> Table:
    """The `rest_` columns. The other heads keep their scores meanwhile, so that the q-values are over all heads."""
    chosen = np.isin(np.arange(favourites.share.shape[1]), favourites.taken_out)

    def rest(name: str) -> np.ndarray:
        if name.endswith("_of_all"):
            return rest(name.removesuffix("_of_all")) * rest("article_mass")
        values = by_article(name).copy()
        values[:, chosen] = (
            values[:, chosen] * favourites.rest["mass"] if name == "article_mass" else favourites.rest[name]
        )
        return values

    def column(name: str) -> np.ndarray:
        return by_unit(rest(name))

    means = (
        "article_mass",
        "pos_kl",
        "nep",
        "nep_from_pos",
        *CLASS_COLUMNS,
        *(f"{name}_null" for name in CLASS_COLUMNS),
    )
    table = {name: mean(column(name)) for name in means} | _tag_tests(column)
    table |= _against_null("pos_kl", column, settings) | _against_null("nep", column, settings)
    return {
        REST + name: np.where(chosen, values, np.array(None) if values.dtype == object else np.nan)
        for name, values in table.items()
    }


def _largest(values: np.ndarray, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The name and the value of each row's largest entry, or missing for a row that has none."""
    best = np.nan_to_num(values, nan=-np.inf).argmax(1)
    largest = values[np.arange(len(values)), best]
    return np.where(np.isnan(largest), np.array(None), np.array(names, dtype=object)[best]), largest
