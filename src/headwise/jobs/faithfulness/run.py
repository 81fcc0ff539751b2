"""Check summaries against their articles, and write the folder."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from headwise.config import Decoding
from headwise.config.limits import MAX_NUMBER
from headwise.corpus.records import Record
from headwise.errors import HeadwiseError
from headwise.files import digest
from headwise.jobs.faithfulness.cases import Case, Cases
from headwise.jobs.faithfulness.evaluation import at_level, evaluate
from headwise.jobs.faithfulness.fitting import check_fittable, check_size, fit_probe
from headwise.jobs.faithfulness.folder import Faithfulness
from headwise.jobs.faithfulness.head_parts import HeadParts, moments
from headwise.jobs.faithfulness.label_free import label_free_probe
from headwise.jobs.faithfulness.letter_case import in_the_articles_case
from headwise.jobs.faithfulness.notes import notes_on
from headwise.jobs.faithfulness.overlap import ArticleIndex
from headwise.jobs.faithfulness.page import write_report
from headwise.jobs.faithfulness.probe import Measured, ModelIdentity, Origin, Probe
from headwise.jobs.faithfulness.regression import Layout
from headwise.jobs.faithfulness.signals import feature_names, word_features
from headwise.jobs.faithfulness.sketches import among, sketch
from headwise.jobs.faithfulness.tables import risk_tables
from headwise.jobs.sharing import Arrays, ProcessGroup, SharedWork, chunked
from headwise.jobs.summarize.run import search_all
from headwise.models.summarizer import Forced, Summarizer
from headwise.results.staging import claimed
from headwise.results.versions import versions
from headwise.statistics.auroc import auroc
from headwise.text.words import Text, split_words

CHUNK = 32  # summaries of one article


@dataclass(frozen=True)
class FaithfulnessSettings:
    max_words: int | None = None
    decoding: Decoding = Decoding()
    batch_size: int = 16
    fit: bool = False
    probe: Probe | None = None


def check_faithfulness(
    summarizer: Summarizer,
    given: Cases | Sequence[Record],
    out: Path,
    settings: FaithfulnessSettings,
    corpus: Mapping[str, Any],
) -> Faithfulness:
    """For plain records, the model first writes summaries, as `headwise summarize` would.

    A stopped check resumes. Under torchrun the processes share the articles, and the first writes the folder.
    """
    if not any(kind.region == ("summary", "article") for kind in summarizer.kinds):
        raise HeadwiseError(f"{summarizer.name} has no heads that read the article. Check with another model.")
    with claimed(out, Faithfulness.WHAT):
        check = _Check(summarizer, given, out, settings)
        found = check.work.map("checking", check.chunks, check.of_chunk)
        if check.work.team.rank == 0:
            check.write(found, corpus)
        check.work.finish()
    return Faithfulness(out)


class _Check:
    def __init__(
        self, summarizer: Summarizer, given: Cases | Sequence[Record], out: Path, settings: FaithfulnessSettings
    ) -> None:
        self.summarizer, self.out, self.settings = summarizer, out, settings
        self.names, self.model = feature_names(summarizer), ModelIdentity.of(summarizer)
        if settings.probe:
            settings.probe.check_model(self.model, self.names)
        self.probe, self.heads = settings.probe or label_free_probe(self.names), HeadParts(self.names)
        records = [case.record for case in given] if isinstance(given, Cases) else given
        self.read_words = {key: len(self._readable(record)) for key, record in {_key(r): r for r in records}.items()}
        decoding = None if isinstance(given, Cases) else summarizer.decoding_settings(settings.decoding)
        written_from = None if isinstance(given, Cases) else settings.max_words or summarizer.max_words
        self.stated = {"max_words": settings.max_words, "decoding": decoding, "written_from_words": written_from}
        if isinstance(given, Cases):
            self._plan(given)
        texts = [case.given for case in given] if isinstance(given, Cases) else settings.batch_size
        inputs = [self.stated, list(map(_key, records)), texts, settings.fit, self.probe.stored()]
        self.work = SharedWork(out, ProcessGroup(summarizer), summarizer, inputs)
        if not isinstance(given, Cases):
            articles = [summarizer.readable(each.text(settings.max_words or summarizer.max_words)) for each in given]
            written = search_all(summarizer, articles, settings.decoding, settings.batch_size, self.work)
            self._plan(Cases.of(given, written))

    def _readable(self, record: Record) -> Text:
        if self.settings.max_words:
            return self.summarizer.readable(record.text(self.settings.max_words))
        return self.summarizer.most_readable(record.text(int(MAX_NUMBER)))

    def _plan(self, cases: Cases) -> None:
        """Whatever cannot be checked is refused here, before the long work."""
        if self.settings.fit:
            check_size(len(cases.layout.summary), len(self.names))
        by_article: dict[str, list[int]] = {}
        for number, case in enumerate(cases):
            by_article.setdefault(_key(case.record), []).append(number)
        self.cases, self.forced = cases, dict[int, Forced]()
        self.chunks = [chunk for numbers in by_article.values() for chunk in chunked(numbers, CHUNK)]
        for chunk in self.chunks:
            whole, read = split_words(cases[chunk[0]].record.article), self._read(cases[chunk[0]])
            for number in chunk:
                written, text = cases[number].written, cases[number].text.text
                self.forced[number] = written.forced if written else in_the_articles_case(text, whole)
                self.summarizer.check_forced(read, self.forced[number])

    def _read(self, case: Case) -> Text:
        return case.record.text(self.read_words[_key(case.record)])

    def of_chunk(self, numbers: Sequence[int]) -> Arrays:
        """Only fitting needs the features themselves, which take far more room than the scores."""
        first = self.cases[numbers[0]]
        index, summaries = ArticleIndex(split_words(first.record.article)), [self.forced[each] for each in numbers]
        features = np.concatenate(list(word_features(self.summarizer, index, self._read(first), summaries)))
        if not np.isfinite(features).all():
            raise HeadwiseError(
                f"{self.model.name} gives no finite numbers on {first.record.id!r}. Try --dtype float32."
            )
        if self.settings.fit:
            return {"features": features.astype(np.float16)}
        layout = Layout(self.cases.layout.lengths[list(numbers)])
        logits = self.probe.logits(features, layout)
        return {"logits": logits, "moments": moments(self.heads.of(self.probe, features, layout), logits[:, 0])}

    def write(self, found: Iterator[Arrays], corpus: Mapping[str, Any]) -> None:
        cases, layout, probe, done = self.cases, self.cases.layout, self.probe, list(found)
        seen = among((case.record.article for case in cases), probe.origin.articles if probe.origin else ())
        held_out = ~np.isin(cases.groups, cases.groups[seen])
        recased = sum(not case.written and self.forced[row] != case.text.text for row, case in enumerate(cases))
        if self.settings.fit:
            level = check_fittable(cases)
            judged, features = cases.judged[level], self._in_order(done, "features")
            done.clear()
            fitted = fit_probe(features, self.names, layout, judged, cases.groups, level == "words")
            logits, parts = fitted.logits, at_level(level, fitted.head_parts, layout)[judged.known]
            alone = [auroc(part, judged.positive[judged.known]) for part in parts.T]
            heads = self.heads.table(moments(fitted.head_parts, logits[:, 0]), logits[:, 0], auroc=alone)
        else:
            logits = self._in_order(done, "logits")
            heads = self.heads.table(np.sum([each["moments"] for each in done], 0), logits[:, 0])
        evaluation = evaluate(logits, layout, cases.judged, cases.groups, held_out, self.settings.fit)
        if self.settings.fit:
            rows = evaluation.astype(object).where(evaluation.notna(), None).to_dict("records")
            known = sorted({sketch(cases[number].record.article) for number in set(judged.summary[judged.known])})
            measured = list(map(Measured.model_validate, rows))
            origin = Origin(
                model=self.model, corpus=corpus["source"], labels=level, evaluation=measured, articles=known
            )
            probe = replace(fitted.probe, origin=origin)
        read_words = [self.read_words[_key(case.record)] for case in cases]
        tables = risk_tables(cases, logits, read_words) | {"heads": heads, "evaluation": evaluation}
        run = {
            "model": {"name": self.summarizer.name, **self.summarizer.facts},
            "corpus": dict(corpus),
            "method": "fitted" if self.settings.fit else "probe" if probe.origin else "label_free",
            "probe": probe.origin and probe.origin.model_dump(exclude={"articles"}),
            "written_by_model": any(case.written for case in cases),
            "articles": len({case.record.article for case in cases}),
            **{name: len(tables[name]) for name in ("summaries", "words")},
            "settings": self.stated,
            "notes": notes_on(cases, recased, int((~held_out).sum())),
        }
        with Faithfulness.writing(self.out, run, tables, versions()) as folder:
            if self.settings.fit:
                probe.write(folder / "probe.json")
            write_report(Faithfulness(folder), cases)

    def _in_order(self, done: Sequence[Arrays], name: str) -> np.ndarray:
        """The chunks' rows, in the order of the cases' words."""
        order = np.concatenate(self.chunks)
        rows = np.repeat(order, self.cases.layout.lengths[order]).argsort(kind="stable")
        return np.concatenate([each[name] for each in done])[rows]


def _key(record: Record) -> str:
    """Equal for rows whose summaries the model reads after the same input."""
    return digest(record.article, record.query, record.columns)
