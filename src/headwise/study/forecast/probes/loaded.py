"""A run's model, loaded, with the timings that the forecasts of all its stages rest on."""

from dataclasses import dataclass
from functools import cached_property

import torch

from headwise.corpus.records import Record
from headwise.corpus.splits import load_records
from headwise.models.summarizer import Summarizer
from headwise.study.forecast.cost import Cost, cost_of, steady_cost, timed
from headwise.study.forecast.probes.ablations import AblationCosts, time_ablations
from headwise.study.forecast.probes.searches import SearchCosts, time_searches
from headwise.study.forecast.rehearsal import Rehearsal
from headwise.study.models import study_model
from headwise.study.tags import study_taggers
from headwise.tagging.taggers import Taggers
from headwise.text.words import Text, split_words

ARTICLES, TAGGED = 64, 8


@dataclass(frozen=True)
class Loaded:
    summarizer: Summarizer
    taggers: Taggers
    records: list[Record]  # test articles, those of the most usual length first
    texts: list[Text]
    loading: Cost
    loading_taggers: Cost
    forced_pass: Cost
    tagging: Cost  # of one summary
    searches: SearchCosts
    notes: list[str]  # on what the searches assume

    @property
    def references(self) -> list[str]:
        return [record.summary or "" for record in self.records]

    @cached_property
    def ablations(self) -> AblationCosts:
        return time_ablations(self.summarizer, self.texts[0], self.references[0], self.forced_pass)


def load(rehearsal: Rehearsal) -> Loaded:
    study, params, run = rehearsal.study, rehearsal.study.params, rehearsal.run
    summarizer, loading = timed(study_model, study.run(rehearsal.trained or run.name))
    records = load_records(study.splits, "test", ARTICLES)
    read = {record.id: summarizer.readable(record.text(params.corpus.max_words)) for record in records}
    sizes = {name: float(summarizer.pieces_per_word(text).sum()) for name, text in read.items()}
    records.sort(key=lambda record: abs(sizes[record.id] - sum(sizes.values()) / len(sizes)))
    texts, references = [read[record.id] for record in records], [record.summary or "" for record in records]

    taggers, summaries = study_taggers(study), list(map(split_words, references[:TAGGED]))
    loading_taggers = cost_of(
        lambda: (taggers.pos.keep_loaded(), taggers.ner.keep_loaded(), taggers.tag([texts[0].first(3)]))
    )
    tagging = cost_of(taggers.tag, summaries, "summaries") / len(summaries)

    with torch.no_grad():
        loading += cost_of(summarizer.log_probs, [texts[0].first(10)], references[:1])  # a first pass is slow
        forced_pass = steady_cost(summarizer.log_probs, texts[:1], references[:1])
    trained = run.seed is None or bool(rehearsal.trained)
    searches = time_searches(
        summarizer,
        texts[: params.analysis.batch_size + 1],
        references,
        run.decoding,
        trained=trained,
        batch_size=params.analysis.batch_size,
        forced_pass=forced_pass,
    )
    note = f"Not trained yet, so summaries are assumed to be as long as the references: {searches.tokens:.0f} tokens."
    return Loaded(
        summarizer,
        taggers,
        records,
        texts,
        loading,
        loading_taggers,
        forced_pass,
        tagging,
        searches,
        [note] * (not trained),
    )
