"""What is known of each head so far: estimates on every article, and exact ablations on the first few.

The articles are in a random order. A head is judged only after the numbers of articles in `looks`, and its intervals
are corrected for all of those. So they hold wherever its ablations stop, and for whatever reason.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from headwise.jobs.ablate.verdict import UNSEEN, articles_for_head, articles_for_verdict, matters, relies_on
from headwise.jobs.intervene.standing import MIN_ARTICLES, UNDECIDED
from headwise.statistics.effects import corrected_effect
from headwise.statistics.over_articles import count_present, mean, standard_deviation

Counts = Int[np.ndarray, "head mode"]  # of articles with an exact ablation
_LOOKS = (MIN_ARTICLES, 20, 40, *(60 * 2**n for n in range(20)))


def looks_up_to(most: int) -> list[int]:
    return [*(look for look in _LOOKS if look < most), most]


@dataclass
class Evidence:
    estimates: Float[np.ndarray, "article head mode"]
    modes: Sequence[str]
    looks: Sequence[int]
    threshold: float
    exact: Float[np.ndarray, "article head mode"] = field(init=False)
    kl: Float[np.ndarray, "article head mode"] = field(init=False)

    def __post_init__(self) -> None:
        self.exact, self.kl = np.full((2, *self.estimates.shape), np.nan)

    @property
    def counts(self) -> Counts:
        return count_present(self.exact)

    def table(self) -> pd.DataFrame:
        """A row for each mode of each head, and in it the verdict on that mode and on the head."""
        estimates, exact, kl = (each.reshape(len(each), -1) for each in (self.estimates, self.exact, self.kl))
        counts, family = count_present(exact), estimates.shape[1] * len(self.looks)
        effect = corrected_effect("delta_nll", estimates, exact, family, UNSEEN)
        for end in ("delta_nll_low", "delta_nll_high"):
            effect[end] = np.where(np.isin(counts, self.looks), effect[end], np.nan)
        likely = effect | {"delta_nll": np.where(counts, effect["delta_nll"], mean(estimates))}
        spread = np.where(counts >= MIN_ARTICLES, standard_deviation(exact), standard_deviation(estimates))
        table = pd.DataFrame(
            {"mode": np.resize(self.modes, len(counts)), "estimate": mean(estimates), **effect, "kl": mean(kl)}
        ).assign(articles=len(estimates), exact_articles=counts)
        needed = np.maximum(counts + 1, articles_for_verdict(likely, spread, self.threshold, family))
        rows = table.assign(**likely, units=counts, articles_needed=needed).to_dict("records")
        heads = [self._verdict(rows[first : first + len(self.modes)]) for first in range(0, len(rows), len(self.modes))]
        return table.join(pd.DataFrame(row for modes in heads for row in modes))

    def _verdict(self, modes: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        answers = {row["mode"]: matters(row, self.threshold) for row in modes}
        relies, undecided = relies_on(answers), [row for row in modes if answers[row["mode"]] == UNDECIDED]
        needed = articles_for_head(undecided, self.threshold) if relies == UNDECIDED else np.nan
        return [{"matters": answer, "relies": relies, "articles_needed": needed} for answer in answers.values()]
