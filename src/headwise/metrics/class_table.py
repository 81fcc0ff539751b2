"""The columns of heads.csv for a user's classes of words."""

from collections.abc import Callable, Sequence

import numpy as np

from headwise.metrics.class_scores import class_column
from headwise.metrics.favourites import ClassRest, Favourites
from headwise.metrics.layout import Layout
from headwise.metrics.roles import REST
from headwise.statistics.over_articles import (
    Columns,
    count_present,
    mean,
    mean_interval,
    q_values,
    ratio,
    standard_deviation,
)

Table = dict[str, np.ndarray]


def class_table(
    by_article: Callable[[str], Columns],
    by_unit: Callable[[Columns], Columns],
    layouts: Sequence[Layout],
    favourites: Favourites | None,
    resamples: int,
) -> Table:
    """Each q is corrected over the heads, and then multiplied by the number of classes that occur.

    Correcting over all classes together would let one with many heads lower the bar for one with none.
    """
    table: Table = {}
    tests = max(1, sum(any(layout.marks[name].any() for layout in layouts) for name in layouts[0].marks))
    for name in layouts[0].marks:
        column, on_article = class_column(name), by_article("article_mass")
        share, null = by_article(column), by_article(f"{column}_null")
        of_texts = [
            (each.marks[name].mean(), ratio(each.marks[name] @ each.pieces, each.pieces.sum())) for each in layouts
        ]
        words, tokens = (by_unit(np.where(np.isnan(share), np.nan, each[:, None])) for each in np.transpose(of_texts))
        own = _against_null(observed := by_unit(share), by_unit(null), tests, resamples) | {
            "_sd": standard_deviation(observed),
            "_of_all": mean(by_unit(share * on_article)),
            "_lift": ratio(mean(observed), mean(words)),
            "_lift_q": np.minimum(1, tests * q_values(observed - words)),
            "_word_share": mean(words),
            "_token_share": mean(tokens),
            "_from_pos": mean(by_unit(by_article(f"{column}_from_pos"))),
            "_units": count_present(np.where(words > 0, words, np.nan)),
            "_taken_out": np.full(share.shape[1], None),
        }
        if favourites and (rest := favourites.classes.get(name)):
            own["_taken_out"] = rest.taken_out
            without = _without_tokens(rest, share, null, on_article, by_unit, tests, resamples)
            table |= {REST + column + end: values for end, values in without.items()}
        table |= {column + end: values for end, values in own.items()}
    return dict(sorted(table.items(), key=lambda pair: pair[0].startswith(REST)))


def _against_null(observed: Columns, null: Columns, tests: int, resamples: int) -> Table:
    excess = observed - null
    low, high = mean_interval(excess, resamples)
    found = {"": mean(observed), "_null": mean(np.where(np.isnan(excess), np.nan, null)), "_excess": mean(excess)}
    return found | {"_excess_low": low, "_excess_high": high, "_q": np.minimum(1, tests * q_values(excess))}


def _without_tokens(
    rest: ClassRest,
    share: Columns,
    null: Columns,
    on_article: Columns,
    by_unit: Callable[[Columns], Columns],
    tests: int,
    resamples: int,
) -> Table:
    """The other heads keep their scores meanwhile, so that the q-values are over all heads."""
    chosen = rest.taken_out.astype(bool)
    observed, chance = np.where(chosen, rest.share, share), np.where(chosen, rest.null, null)
    found = _against_null(by_unit(observed), by_unit(chance), tests, resamples)
    found |= {
        "_of_all": mean(by_unit(observed * rest.mass * on_article)),
        "_mass": mean(by_unit(rest.mass * on_article)),
    }
    return {end: np.where(chosen, values, np.nan) for end, values in found.items()}
