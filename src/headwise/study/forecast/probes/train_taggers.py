"""Train each tagger for one epoch on a few sentences."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from headwise.config import TaggerTraining
from headwise.study.forecast.cost import Cost, Estimate, cost_of, size_of, timed
from headwise.study.forecast.rehearsal import Rehearsal
from headwise.study.tags import taggers_to_train
from headwise.tagging.conll import LabelledSentence, read_conll
from headwise.tagging.tagset import OUTSIDE, Task

FEW, MORE = 32, 640  # sentences
VALIDATION_SHARE = 1 / 3  # of a trained sentence's cost: a tagged one has no backward pass


def probe(rehearsal: Rehearsal) -> Iterator[tuple[str, Estimate]]:
    chosen = taggers_to_train(rehearsal.study)
    if chosen:
        import headwise.tagging.flair_training  # noqa: F401  (the stage waits for it)
    parts = {"start-up": rehearsal.so_far()}
    for task, settings in chosen.items():
        parts[f"the {task} tagger"] = _training(rehearsal, task, settings)
    yield "train_taggers", Estimate(parts, disk=size_of(rehearsal.study.taggers))


def _training(rehearsal: Rehearsal, task: Task, settings: TaggerTraining) -> Cost:
    from headwise.tagging.flair_training import train_tagger

    def read(files: Sequence[str]) -> list[LabelledSentence]:
        return [sentence for file in files for sentence in read_conll(Path(file), task)]

    def epoch(sentences: Sequence[LabelledSentence]) -> Cost:
        file = rehearsal.file("sentences.conll")
        lines = (
            "".join(f"{'_'.join(word.split())} {label}\n" for word, label in zip(each.words, each.labels, strict=True))
            for each in sentences
        )
        file.write_text("\n".join(lines), encoding="utf-8")
        short = settings.model_copy(update={"train": [str(file)], "validation": [], "epochs": 1})
        return cost_of(train_tagger, task, short, rehearsal.study.taggers / task)

    (train, held_out), reading = timed(lambda: (read(settings.train), read(settings.validation)))
    labelled = next(each for each in train if set(each.labels) != {OUTSIDE})  # a file without entities is refused
    few, more = ([labelled, *train[:: max(1, len(train) // size)][:size]] for size in (FEW, MORE))
    first, fixed, longer = epoch(few), epoch(few), epoch(more)
    per_word = (longer - fixed) / max(1, _words(more) - _words(few))
    return reading + first + per_word * (_words(train) * settings.epochs + _words(held_out) * VALIDATION_SHARE)


def _words(sentences: Sequence[LabelledSentence]) -> int:
    return sum(len(sentence.words) for sentence in sentences)
