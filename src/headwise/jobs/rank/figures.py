"""The heads that a model needs most, and specialisation against reliance."""

from collections.abc import Iterator, Sequence

from matplotlib.figure import Figure

from headwise.jobs.ablate.figures import reliance_figure
from headwise.jobs.rank.ranking import Ranking
from headwise.jobs.rank.schedule import TOP
from headwise.report.drawing import COLOURS, CaptionedFigure
from headwise.results.result_folder import Row

CAPTIONS = {
    "specialisation": "Each dot is a head, at the rise in loss under its worst ablation. A faint one has only a "
    "rough estimate. Dashed: the least that counts.",
    "most-needed": "The heads that the model needs most, each under its worst ablation, with 95% intervals that hold "
    "for all heads at once. Of many heads, those at the top tend to be overestimated.",
}


def ranking_figures(ranking: Ranking) -> Iterator[CaptionedFigure]:
    for name, draw, heads in (
        ("specialisation", reliance_figure, ranking.heads),
        ("most-needed", _most_needed, ranking.heads[:TOP]),
    ):
        yield CaptionedFigure(name, CAPTIONS[name], draw(heads, ranking.facts["min_delta_nll"]))


def _most_needed(heads: Sequence[Row], threshold: float) -> Figure:
    figure = Figure((10, 1.2 + 0.2 * len(heads)), layout="constrained")
    axes, places = figure.subplots(), range(len(heads))
    value, low, high, estimate = (
        [head[name] for head in heads] for name in ("delta_nll", "delta_nll_low", "delta_nll_high", "estimate")
    )
    axes.hlines(places, low, high, color=COLOURS[0], linewidth=1)
    if any(head["exact_articles"] for head in heads):
        axes.plot(value, places, "o", color=COLOURS[0], ms=5, label="corrected by exact ablation")
    axes.plot(estimate, places, "x", color=COLOURS[1], ms=5, label="from gradients alone")
    axes.axvline(0, color="grey", linewidth=0.5)
    axes.axvline(threshold, color="grey", linestyle="--", linewidth=1)
    axes.set_xscale("symlog", linthresh=0.1)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_yticks(places, [f"{head['name']} ({head['mode']})" for head in heads])
    axes.set(xlabel="rise in loss (nats per token)", ylim=(len(heads) - 0.5, -0.5))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure
