"""The attacks as a table to publish, without a row per article."""

import math

import pandas as pd

from headwise.heads.head import Head
from headwise.jobs.attack.tables import counted_once
from headwise.statistics.effects import share_effect, skewed_effect


def attack_effects(curve: pd.DataFrame) -> pd.DataFrame:
    """Per head and adversary, over articles. Each interval stands alone."""
    keys, rows = [*Head._fields, "role", "group", "adversary", "epsilon"], []
    for key, each in counted_once(curve).groupby(keys, dropna=False, sort=False):
        effects = skewed_effect("jsd", each[["jsd"]].to_numpy(float), within=(0, math.log(2)))
        for share in ("same_summary", "survived"):
            effects |= share_effect(share, each[[share]].to_numpy(float))
        rows.append(
            dict(zip(keys, key, strict=True))
            | {"articles": len(each), "jsd_unchanged": each["jsd_unchanged"].mean()}
            | {name: values[0] for name, values in effects.items()}
        )
    return pd.DataFrame(rows)
