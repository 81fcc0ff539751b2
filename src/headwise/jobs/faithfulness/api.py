"""The Python function `headwise.faithfulness`."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from headwise.config import Analysis, Decoding, validated
from headwise.console import say
from headwise.corpus.options import ReadOptions
from headwise.corpus.selection import Corpus, load_corpus
from headwise.corpus.summaries import summaries_as_given
from headwise.errors import HeadwiseError
from headwise.jobs.faithfulness.cases import Cases
from headwise.jobs.faithfulness.fitting import check_fittable
from headwise.jobs.faithfulness.folder import Faithfulness
from headwise.jobs.faithfulness.labels import has_labels
from headwise.jobs.faithfulness.probe import Probe
from headwise.jobs.faithfulness.run import FaithfulnessSettings, check_faithfulness
from headwise.jobs.model_argument import ModelArgument, check_sizes
from headwise.models.summarizer import Summarizer
from headwise.results.staging import claimed


def faithfulness(
    model: str | Path | Summarizer | Any,
    corpus: Corpus,
    out: str | Path | None = None,
    *,
    summaries: str | Path | Sequence[str] | Mapping[str, str] | None = None,
    fit: bool = False,
    probe: str | Path | None = None,
    limit: int | None = None,
    split: str | None = None,
    max_words: int | None = None,
    decoding: Mapping[str, Any] | None = None,
    batch_size: int = 16,
    reading: ReadOptions | Mapping[str, Any] | None = None,
    summaries_column: str | None = None,
    summaries_id_column: str | None = None,
    **loading: Any,
) -> Faithfulness:
    """Rank summaries and their words by the risk that the article does not support them, as the command does.

    summaries: as for `headwise.audit`. By default the model writes them, and with `fit` they are the corpus's own.
    fit: learn a probe from the corpus's labels, into probe.json. probe: such a file, to apply.
    max_words: cut articles here. By default the model reads all that it can.
    loading: the options of `headwise.load`.
    """
    check_sizes(limit, max_words)
    search = validated(Decoding, decoding or {}, "decoding")
    validated(Analysis, {"batch_size": batch_size}, "The call")
    if fit and probe is not None:
        raise HeadwiseError("--fit makes a probe and --probe applies one. Give one of the two.")
    summaries = "references" if fit and summaries is None else summaries
    if summaries is not None and search != Decoding():
        raise HeadwiseError("Summaries are given, so nothing is decoded. Leave out the decoding settings.")
    source, stored = ModelArgument(model, **loading), None if probe is None else Probe.read(Path(probe))
    folder = Path(out or tempfile.mkdtemp(prefix="headwise-"))
    with claimed(folder, Faithfulness.WHAT, inputs=(model, corpus, summaries, probe)):
        records, origin = load_corpus(corpus, split, limit, source.reading(reading))
        # After a skipped row, spare lines may be that row's, and would shift every later summary.
        limited = limit is not None and not origin["skipped"]
        columns = ReadOptions(summary_column=summaries_column, id_column=summaries_id_column)
        given = summaries_as_given(summaries, records, limited, columns)
        cases = None if given is None else Cases.of(records, given)
        if fit and cases:
            check_fittable(cases)
        if not cases and any(map(has_labels, records)):
            say("Warning: the model will write new summaries. For the labelled ones, pass --summaries references.")
        settings = FaithfulnessSettings(max_words, search, batch_size, fit, stored)
        return check_faithfulness(source.load(), cases or records, folder, settings, origin)
