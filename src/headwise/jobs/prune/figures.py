"""Loss and ROUGE against the share of heads removed."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from headwise.jobs.intervene.folder import InterventionResults
from headwise.jobs.prune.tables import NEED
from headwise.report.drawing import COLOURS, CaptionedFigure

CAPTION = (
    "Loss and ROUGE as heads are removed, on other articles than those that chose the heads. "
    "The band is the 95% interval of the change from the whole model. With fewer than 10 articles there is none."
)
_MEASURES = {"nll": "loss (nats per token)", "rouge1": "ROUGE-1"}


def pruning_figures(found: InterventionResults) -> Iterator[CaptionedFigure]:
    curve = found.tables["curve"]
    measures, whole = [name for name in _MEASURES if name in curve], curve.iloc[:1]
    figure = Figure((4.5 * len(measures), 3.4), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(measures), squeeze=False)[0], measures, strict=True):
        keys = {}
        for order, points in curve.iloc[1:].groupby("order", sort=False):
            points, own = pd.concat([whole, points]), order == NEED
            style = {"color": COLOURS[0], "zorder": 3} if own else {"color": "grey", "linewidth": 1}
            (keys["least needed first" if own else "random orders"],) = axes.plot(
                points["share_removed"], points[name], "o-", ms=4, **style
            )
            if own:
                ends = (whole[name].item() + points[f"delta_{name}_{end}"] for end in ("low", "high"))
                axes.fill_between(points["share_removed"], *ends, color=COLOURS[0], alpha=0.15, linewidth=0)
        axes.set(xlabel="share of heads removed", ylabel=_MEASURES[name])
        axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    figure.legend(keys.values(), keys, loc="outside upper center", ncols=2, frameon=False)
    yield CaptionedFigure("pruning", CAPTION, figure)
