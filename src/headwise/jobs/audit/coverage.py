"""Which parts of the article a model attends to while it writes."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from headwise.jobs.audit.folder import Audit
from headwise.metrics.families.tenths import FIRST_WORD, LAST_WORD, TENTHS
from headwise.metrics.roles import FEWEST_TESTED, REST
from headwise.report.formatting import percent
from headwise.statistics.effects import skewed_effect
from headwise.statistics.over_articles import count_present, mean, mean_interval, ratio, unit_means

EVEN, FAVOURED = 0.1, 0.15  # a tenth's share of the attention
PARTS = [*TENTHS, FIRST_WORD, LAST_WORD]


def model_tenths(audit: Audit) -> pd.DataFrame | None:
    """Per tenth, the `share` of all the summary's attention on the article, with `low`, `high` and `articles`."""
    if (found := attention_by_part(audit)) is None:
        return None
    by_id, parts = np.argsort(audit.articles["id"].to_numpy()), found[1].sum(1)
    shares = ratio(parts, parts[:, : len(TENTHS)].sum(1, keepdims=True))[by_id]
    return tenths_table(unit_means(shares, audit.units[by_id]), audit.analysis.resamples)


def attention_by_part(audit: Audit) -> tuple[pd.DataFrame, Float[np.ndarray, "article head part"]] | None:
    """The heads that write, and how much of all their attention lies on each of PARTS.

    A head's favoured tokens are left out, since they show only where those stand: a third of SmolLM2's heads rest on
    the first `the`, which comes early.
    """
    kind, scores = audit.writing_kind, audit.scores
    if kind is None or TENTHS[0] not in scores:
        return None
    heads = audit.live_heads[audit.live_heads["kind"] == kind.name]
    names = [REST + name if REST + name in scores else name for name in PARTS]
    weighted = scores[names].to_numpy(float) * scores[["article_mass"]].to_numpy(float)
    return heads, np.nan_to_num(weighted).reshape(len(audit.articles), -1, len(PARTS))[:, heads.index]


def tenths_table(shares: np.ndarray, resamples: int) -> pd.DataFrame | None:
    """`shares` has a row for each article, and a column for each of PARTS."""
    low, high = mean_interval(shares, resamples, grain=EVEN).clip(0, 1)
    # A few articles may have most of their attention in one tenth.
    high = np.maximum(high, [skewed_effect("", each[:, None], within=(0, 1))["_high"][0] for each in shares.T])
    table = pd.DataFrame({"share": mean(shares), "low": low, "high": high, "articles": count_present(shares)}, PARTS)
    return table if table["articles"].any() else None


def coverage_claim(tenths: pd.DataFrame) -> str | None:
    """A sentence, if the first or the last tenth clearly gets more than its share."""
    ends = {"beginning": ("first", TENTHS[0], FIRST_WORD), "end": ("last", TENTHS[-1], LAST_WORD)}
    share, favoured, figures = tenths["share"], [], []
    for name, (which, tenth, word) in ends.items():
        low, high, articles = tenths.loc[tenth, ["low", "high", "articles"]]
        figure = f"the {which} tenth gets {percent(share[tenth])}"
        if share[tenth] >= FAVOURED and low > EVEN and articles >= FEWEST_TESTED:
            figure += f" (95% interval {percent(low)} to {percent(high)})"
            # One word may hold most of the surplus, and leave the rest of its tenth unremarkable.
            rest = share[tenth] - share[word]
            alone = share[word] >= (share[tenth] - EVEN) / 2 and rest <= FAVOURED * (1 - share[word])
            favoured.append(f"{which} word" if alone else name)
            figure += f", with {percent(share[word])} on the {which} word alone" * bool(alone)
        figures.append(figure)
    if not favoured:
        return None
    middle = share[list(TENTHS[1:-1])]
    peak = f", with {percent(middle.max())} in tenth {middle.argmax() + 2}" * bool(middle.max() >= FAVOURED)
    return (
        f"While it writes, the model favours the article's {' and its '.join(favoured)}. Of its attention on the words "
        f"that it was given, less the single tokens that heads favour, "
        f"{'; '.join(figures)}; and the other tenths {percent(middle.mean())} each on average{peak}."
    )
