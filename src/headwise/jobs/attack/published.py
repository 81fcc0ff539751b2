"""The attacks as a table to publish, without a row per article."""

import pandas as pd

from headwise.heads.head import Head
from headwise.statistics.effects import mean_effect, share_effect


def attack_effects(curve: pd.DataFrame) -> pd.DataFrame:
    """Per head and adversary, over articles. Each interval stands alone."""
    keys, rows = [*Head._fields, "role", "group", "adversary", "epsilon"], []
    for key, each in curve.groupby(keys, dropna=False, sort=False):
        jsd, same = each[["jsd"]].to_numpy(float), each[["same_summary"]].to_numpy(float)
        effects = mean_effect("jsd", jsd) | share_effect("same_summary", same)
        rows.append(
            dict(zip(keys, key, strict=True))
            | {"articles": len(each), "jsd_unchanged": each["jsd"].where(each["same_summary"]).mean()}
            | {name: values[0] for name, values in effects.items()}
        )
    return pd.DataFrame(rows)
