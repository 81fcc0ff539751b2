"""What it costs to ablate heads on one article."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from headwise.heads.head import Head, Kind
from headwise.jobs.ablate.ablation import Ablation, of_each_head
from headwise.jobs.ablate.exact import AblationPass
from headwise.models.summarizer import Summarizer
from headwise.study.forecast.cost import Cost, cost_of, steady_cost, timed, total
from headwise.text.words import Text

SECONDS = 1  # for one layer's heads


@dataclass(frozen=True)
class AblationCosts:
    intact: Cost  # the pass that every ablation of the article starts from
    layers: Mapping[str, Sequence[Cost]]  # of one head among others of its layer, by kind and layer
    uniform: Cost  # of finding a layer's output under uniform attention
    alone: Cost  # of heads from the first layer on, which share a batch with no others

    def of_each(self, heads: Sequence[Head], modes: Sequence[str]) -> Cost:
        each = total(self.layers[head.kind][head.layer] for head in heads) * len(modes)
        return each + self.uniform * len({head[:2] for head in heads}) * ("uniform" in modes)


def time_ablations(summarizer: Summarizer, article: Text, summary: str, forced_pass: Cost) -> AblationCosts:
    run, intact = timed(AblationPass, summarizer, article, summary)
    layers = {kind.name: _by_layer(run, kind, forced_pass.fitting(SECONDS, 2, kind.heads)) for kind in summarizer.kinds}
    first = summarizer.heads()[0]
    uniform = cost_of(run.uniform_outputs, first[:2]) if run.mixers else Cost()
    return AblationCosts(intact, layers, uniform, steady_cost(run.effects, [Ablation((first,), "zero")]))


def _by_layer(run: AblationPass, kind: Kind, heads: int) -> list[Cost]:
    """An ablation starts at its layer, so the costs fall evenly from the first to the last."""

    def in_layer(layer: int) -> Cost:
        return (
            steady_cost(run.effects, of_each_head([Head(kind.name, layer, n) for n in range(heads)], ["zero"])) / heads
        )

    first = in_layer(0)
    last = in_layer(kind.layers - 1) if kind.layers > 1 else first
    shares = (layer / max(1, kind.layers - 1) for layer in range(kind.layers))
    return [first * (1 - share) + last * share for share in shares]
