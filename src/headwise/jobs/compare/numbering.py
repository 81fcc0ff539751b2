"""Models that began from one checkpoint keep their heads' numbers, and are compared head by head."""

import numpy as np
import pandas as pd
from scipy import stats

from headwise.jobs.compare.entries import ComparedAudit, shared_ids
from headwise.metrics.class_scores import class_column
from headwise.metrics.families.offsets import NEIGHBOR
from headwise.metrics.head_table import HEAD_KEY
from headwise.statistics.effects import skewed_effect

CHANGED = ("pos_kl", "nep", NEIGHBOR.name, "entropy", "special_mass")
LEVEL = 1e-4  # strict, since a layer's matches are not independent


def numbered_alike(namesakes: pd.DataFrame) -> bool:
    """Whether most heads match the head of their own number, and more than would if only the layers corresponded."""
    own, layers = int(namesakes["own_match"].sum()), namesakes.groupby(["kind", "layer"]).ngroups
    return bool(2 * own > len(namesakes) and stats.binom.sf(own - 1, len(namesakes), layers / len(namesakes)) < LEVEL)


def head_changes(first: ComparedAudit, second: ComparedAudit, namesakes: pd.DataFrame) -> pd.DataFrame:
    """The second run's scores less the first's, with intervals that hold for all heads and metrics at once."""
    ids, keys = shared_ids([first, second]), pd.MultiIndex.from_frame(namesakes[HEAD_KEY])
    changed = [*CHANGED, *(class_column(name) for name in first.audit.classes if name in second.audit.classes)]

    def scores(entry: ComparedAudit) -> np.ndarray:
        places = pd.MultiIndex.from_frame(entry.audit.heads[HEAD_KEY]).get_indexer(keys)
        return np.hstack([entry.scores(name, ids)[:, places] for name in changed])

    found = skewed_effect("", first.by_unit(scores(second) - scores(first), ids))
    changes = {
        f"delta_{name}{end}": found[end].reshape(len(changed), -1)[place]
        for place, name in enumerate(changed)
        for end in ("", "_low", "_high")
    }
    return pd.DataFrame({"first": first.name, "second": second.name} | namesakes.to_dict("list") | changes)
