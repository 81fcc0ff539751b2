"""A part-of-speech tagger and an entity tagger, working as a pair."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from headwise.console import progress, say
from headwise.errors import HeadwiseError
from headwise.files import digest
from headwise.models.lengths import check_characters
from headwise.tagging import cache
from headwise.tagging.loading import PRESETS, TaggerSource, find_tagger
from headwise.tagging.tagset import Tags, Task
from headwise.text.sentences import sentence_ranges
from headwise.text.words import Text

TEXTS_PER_CALL = 32


@dataclass(frozen=True)
class Taggers:
    pos: TaggerSource
    ner: TaggerSource

    @classmethod
    def named(cls, pos: str, ner: str) -> "Taggers":
        return cls(find_tagger(pos, "pos"), find_tagger(ner, "ner"))

    @classmethod
    def choose(cls, preset: str = "auto", pos: str | None = None, ner: str | None = None) -> "Taggers":
        """A preset, with either half replaced. `auto` takes `flair` if it loads, else `light`, and says which."""
        if preset not in (*PRESETS, "auto"):
            raise HeadwiseError(f"Unknown taggers {preset!r}. Choose auto, {' or '.join(PRESETS)}.")
        if preset == "auto" and not (pos and ner):
            halves: list[tuple[Task, str | None]] = [("pos", pos), ("ner", ner)]
            try:
                loaded = {
                    task: find_tagger(name, task).keep_loaded()
                    for (task, given), name in zip(halves, PRESETS["flair"], strict=True)
                    if not given
                }
            except HeadwiseError as error:
                say(f"Using the light taggers, since the flair taggers did not load. {error}")
            else:
                say("Using the flair taggers.")
                return cls(*(find_tagger(given, task) if given else loaded[task] for task, given in halves))
        defaults = PRESETS["light" if preset == "auto" else preset]
        return cls.named(pos or defaults[0], ner or defaults[1])

    @property
    def generated_text(self) -> bool:
        """Whether either was trained on the demo's generated text."""
        return self.pos.generated_text or self.ner.generated_text

    def describe(self) -> dict[str, str]:
        return {
            "pos": self.pos.name,
            "ner": self.ner.name,
            "pos_revision": self.pos.revision,
            "ner_revision": self.ner.revision,
        }

    def tag(self, texts: Sequence[Text], what: str = "articles") -> list[Tags]:
        for text in texts:
            check_characters(text, "summary" if "summaries" in what else "article")
        pos, ner = (_label(source, texts, what) for source in (self.pos, self.ner))
        return [Tags(*labels) for labels in zip(pos, ner, strict=True)]


def taggers_or_none(preset: str, pos: str | None, ner: str | None) -> Taggers | None:
    """As `Taggers.choose`, for a job that can do without tags."""
    if preset != "none":
        return Taggers.choose(preset, pos, ner)
    if pos or ner:
        raise HeadwiseError(f"The taggers are none, so {pos or ner} would not be used. Leave one of the two out.")
    return None


def _label(source: TaggerSource, texts: Sequence[Text], what: str) -> list[list[str]]:
    """Only texts that the cache lacks are tagged, and the tagger is loaded only if there are any."""
    code = cache.code_digest(source.library)
    keys = [digest(source.task, source.revision, code, text.words, sentence_ranges(text)) for text in texts]
    labels = cache.recall(keys)
    missing = list({key: text for key, text in zip(keys, texts, strict=True) if key not in labels}.items())
    if missing:
        tagger = source.load()
        with progress(f"tagging {what} ({source.task})", len(missing)) as advance:
            for start in range(0, len(missing), TEXTS_PER_CALL):
                batch = dict(missing[start : start + TEXTS_PER_CALL])
                found = dict(zip(batch, tagger.tag(list(batch.values())), strict=True))
                cache.remember(found)
                labels |= found
                advance(len(batch))
    return [[sys.intern(label) for label in labels[key]] for key in keys]
