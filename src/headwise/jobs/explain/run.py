"""Explain one summary of one article, and write the explanation's folder."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, astuple
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import torch

from headwise.config import Decoding
from headwise.corpus.records import Record
from headwise.errors import HeadwiseError
from headwise.jobs.explain.command import EXACT
from headwise.jobs.explain.effects import WordGradients, WordPass
from headwise.jobs.explain.folder import Explanation
from headwise.jobs.explain.page import write_report
from headwise.jobs.explain.sources import Sources, by_embeddings, trace
from headwise.jobs.explain.tables import Effects, best_known, head_table, rival_table, source_table, word_table
from headwise.jobs.importance.measures import without_word
from headwise.jobs.sharing import Arrays, ProcessGroup, SharedWork, chunked
from headwise.jobs.summarize.run import search_all
from headwise.models.head_outputs import check_mixers
from headwise.models.summarizer import Forced, Summarizer
from headwise.models.summary import Summary
from headwise.results.staging import claimed
from headwise.results.versions import versions
from headwise.text.words import Text, list_words, split_words

DELETED = 3  # sources of the chosen word that are deleted, to check them
_CHUNK = 8  # words or heads whose results are saved together


def explain_record(
    summarizer: Summarizer,
    record: Record,
    summary: Forced | None,
    out: Path,
    *,
    word: int | None = None,
    exact: int = EXACT,
    encoder: bool | None = None,
    max_words: int | None = None,
    decoding: Decoding | None = None,
    corpus: Mapping[str, Any] | None = None,
) -> Explanation:
    """Without a `summary`, the model writes one. `corpus` is what `load_corpus` says of the record's.

    word: the position, from 0, of the word that the page opens on. By default the least likely word.
    exact: how many of each word's heads are checked by exact ablation.
    encoder: whether encoder heads are measured for every word, or for none. By default they are for `word` alone.
    """
    if exact < 0:
        raise HeadwiseError(f"exact is a number of heads, so it cannot be {exact}.")
    if summarizer.kinds:
        check_mixers(summarizer, "An explanation")
    max_words, decoding = max_words or summarizer.max_words, decoding or Decoding()
    article = summarizer.readable(record.text(max_words))
    given = None if summary is None else _checked(Summary.of(summary), record.id, word)
    searching = None if given else summarizer.decoding_settings(decoding)
    with claimed(out, Explanation.WHAT):
        inputs = astuple(article), given and astuple(given), searching, word, exact, encoder
        work = SharedWork(out, team := ProcessGroup(summarizer), summarizer, ("explain", inputs))
        try:
            written = given or _checked(search_all(summarizer, [article], decoding, 1, work)[0], record.id, word)
            run = WordPass(summarizer, article, written.forced, encoder=encoder is not False)
            word = _chosen(run, word)
        except HeadwiseError:
            work.finish()
            raise
        estimates, sources = _from_gradients(run, work, range(len(run.summary)) if encoder else [word])
        tables = {
            "words": word_table(run, sources, record.article),
            "heads": head_table(run, estimates, _check_largest(run, work, estimates, exact), sources),
            "sources": source_table(run, sources),
            "rivals": rival_table(run),
        }
        facts = {
            "model": {"name": summarizer.name, **summarizer.facts},
            "kinds": [asdict(kind) for kind in summarizer.kinds],
            "copy_head": summarizer.copy_head and str(summarizer.copy_head),
            "corpus": dict(corpus or {}),
            "id": record.id,
            "article": article.text,
            "article_words": len(list_words(record.article)),
            "summary": written.text,
            "summary_given": given is not None and given.ids is None,
            "word": word,
            "deletion": _deletion(run, sources, word),
            "source_method": sources.method,
            "settings": {"max_words": max_words, "decoding": searching, "exact": exact, "encoder": encoder},
        }
        if team.rank == 0:
            with Explanation.writing(out, facts, tables, versions()) as folder:
                write_report(Explanation(folder))
        work.finish()
    return Explanation(out)


def _checked(summary: Summary, name: str, word: int | None) -> Summary:
    if not (words := split_words(summary.text).words):
        raise HeadwiseError(f"The summary of article {name} has no words, so there is nothing to explain.")
    if word is not None and not 0 <= word < len(words):
        raise HeadwiseError(
            f"The summary has no word {word}. Its words count from 0, punctuation included: "
            + " ".join(f"{text}[{position}]" for position, text in enumerate(words))
        )
    return summary


def _chosen(run: WordPass, word: int | None) -> int:
    """Unasked, the least likely word. The first only says where the summary starts, and punctuation says little."""
    if not (scored := np.flatnonzero(~np.isnan(run.word_log_probs)).tolist()):
        raise HeadwiseError(f"The tokenizer of {run.summarizer.name} makes no token of the summary's words.")
    if word is not None:
        return int(word)
    texts = run.summary.words
    later = [each for each in scored if any(map(str.isalnum, texts[each]))][1:]
    return int(min(later or scored, key=lambda each: run.word_log_probs[each]))


def _from_gradients(run: WordPass, work: SharedWork, with_encoder: Sequence[int]) -> tuple[Effects, Sources]:
    words = np.flatnonzero(~np.isnan(run.word_log_probs)).tolist()
    estimates = np.full((len(run.summary), len(run.summarizer.heads())), np.nan)

    def measure(chunk: Sequence[int]) -> Arrays:
        if not run.summarizer.kinds:
            return {"scores": np.stack([by_embeddings(run, word) for word in chunk])}
        return _packed([run.gradients(word, word in with_encoder) for word in chunk])

    done = work.map("tracing words", chunks := chunked(words, _CHUNK), measure)
    if not run.summarizer.kinds:
        scores = np.zeros((len(run.summary), len(run.article)))
        scores[words] = np.concatenate([each["scores"] for each in done])
        return estimates, Sources(
            scores, "embedding_gradient", np.full(scores.shape, -1), estimates.astype(int), estimates
        )
    gradients = {
        word: each
        for chunk, arrays in zip(chunks, done, strict=True)
        for word, each in zip(chunk, _unpacked(arrays, [len(run.steps_of(word)) for word in chunk]), strict=True)
    }
    estimates[words] = [each.estimates for each in gradients.values()]
    return estimates, trace(run, gradients)


def _packed(words: Sequence[WordGradients]) -> Arrays:
    layers = {
        f"{kind}.{number}": torch.cat([each.at_own_steps[kind, number] for each in words]).numpy()
        for kind, number in words[0].at_own_steps
    }
    return {"estimates": np.stack([each.estimates for each in words]), **layers}


def _unpacked(arrays: Arrays, steps: list[int]) -> list[WordGradients]:
    names = (name.split(".") for name in arrays if name != "estimates")
    layers = {(kind, int(n)): torch.from_numpy(arrays[f"{kind}.{n}"]).split(steps) for kind, n in names}
    return [
        WordGradients(estimates, {layer: parts[place] for layer, parts in layers.items()})
        for place, estimates in enumerate(arrays["estimates"])
    ]


def _check_largest(run: WordPass, work: SharedWork, estimates: Effects, count: int) -> Effects:
    """Until each word's `count` largest effects are all exact: a check may let an estimate move up among them."""
    heads, exact, rounds = run.summarizer.heads(), np.full_like(estimates, np.nan), 0
    while True:
        known = best_known(estimates, exact)
        largest = np.zeros(known.shape, bool)
        np.put_along_axis(largest, np.argsort(-known, axis=1, kind="stable")[:, :count], True, 1)  # the missing go last
        if not (waiting := np.flatnonzero((largest & ~np.isnan(known) & np.isnan(exact)).any(0)).tolist()):
            return exact
        task = f"checking heads, round {rounds}" if (rounds := rounds + 1) > 1 else "checking heads"
        done = work.map(task, chunked(waiting, _CHUNK), lambda chunk: {"falls": run.ablated([heads[n] for n in chunk])})
        exact[:, waiting] = np.concatenate([each["falls"] for each in done]).T


@torch.no_grad()
def _deletion(run: WordPass, sources: Sources, word: int) -> dict[str, Any] | None:
    """The word's log-probability without its top sources, unless it has none or they are the whole article."""
    scores = sources.scores[word]
    places = [int(place) for place in np.argsort(-scores, kind="stable")[:DELETED] if scores[place] > 0]
    if not 0 < len(places) < len(run.article):
        return None
    shorter: Text = reduce(without_word, sorted(places, reverse=True), run.article)
    forced, steps = run.summarizer.log_probs([shorter], [run.forced]), run.steps_of(word)
    starts = [run.article.offsets[place][0] for place in places]
    if (
        forced.unknown is not None
        and ((forced.targets[0] == forced.unknown) & (run.targets != forced.unknown))[steps].any()
    ):
        return {"source_starts": starts, "log_prob": None}  # a word model could only copy it
    return {"source_starts": starts, "log_prob": float(run.by_word(forced.target_log_probs())[word])}
