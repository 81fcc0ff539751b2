"""Which heads carry a probe's signal. A word's logit is a sum, and each head has its part in it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import sparse

from headwise.heads.head import Head
from headwise.jobs.faithfulness.probe import Probe
from headwise.jobs.faithfulness.regression import Features, Layout
from headwise.statistics.over_articles import ratio


class HeadParts:
    def __init__(self, features: Sequence[str]) -> None:
        owned = {column: name.split("/")[0] for column, name in enumerate(features) if "/" in name}
        numbers = {name: number for number, name in enumerate(dict.fromkeys(owned.values()))}
        places = list(owned), [numbers[name] for name in owned.values()]
        self.names = list(numbers)
        self._owners = sparse.csr_array((np.ones(len(owned)), places), shape=(len(features), len(numbers)))

    def of(self, probe: Probe, features: Features, layout: Layout) -> Float[np.ndarray, "word head"]:
        return probe.regressions["all"].parts(features, layout, self._owners)

    def table(self, sums: Float[np.ndarray, "2 head"], logits: Float[np.ndarray, " word"], **more: Any) -> pd.DataFrame:
        """`share` is a part's covariance with the logit, over the logit's variance. All features' would sum to 1."""
        covariance = (sums[1] - sums[0] * logits.mean()) / len(logits)
        heads = pd.DataFrame([Head.parse(name) for name in self.names])
        return heads.assign(share=ratio(covariance, logits.var()), **more)


def moments(parts: Float[np.ndarray, "word head"], logits: Float[np.ndarray, " word"]) -> Float[np.ndarray, "2 head"]:
    """All that `table` needs of the parts. Those of several batches add up."""
    return np.stack([parts.sum(0, dtype=np.float64), logits @ parts])
