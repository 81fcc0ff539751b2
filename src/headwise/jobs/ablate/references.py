"""References in the format that the model writes.

CNN's have a space before each full stop and a line break after it. A model that never writes those spends most of its
loss on them, and a head's effect is then mostly its effect on that surprise.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from headwise.jobs.intervene.context import InterventionContext
from headwise.text.sentences import one_sentence_per_line

SAMPLE = 5  # articles on which the formats are tried
LEAST_GAIN = 0.05  # of the loss per token. Fewer tokens alone lower any model's total loss, and are no gain.

_SPACE_BEFORE_SIGN = re.compile(r"(?<=\S)[^\S\n]+(?=[.,;:!?](?:\s|$))")
_LAST_STOP = re.compile(r"(?<=[^\s.])\.$")
_UNENDED = re.compile(r"""(?<=\w)(["'”’)]*)$""")


@dataclass(frozen=True)
class Format:
    before_stop: str
    between_sentences: str

    def __call__(self, reference: str) -> str:
        """Only white space changes, but that a line which is run into the next gets the full stop that it lacks."""
        *lines, last = (_SPACE_BEFORE_SIGN.sub("", line) for line in one_sentence_per_line(reference).split("\n"))
        if self.between_sentences == " ":
            lines = [_UNENDED.sub(r"\1.", line) for line in lines]
        return self.between_sentences.join(_LAST_STOP.sub(f"{self.before_stop}.", line) for line in (*lines, last))

    def __str__(self) -> str:
        lines = "their sentences on one line" if self.between_sentences == " " else "a sentence a line"
        return f"{'a' if self.before_stop else 'no'} space before a full stop, and {lines}"


FORMATS = [Format(stop, between) for between in (" ", "\n") for stop in ("", " ")]


def references_for(trial: InterventionContext) -> tuple[Sequence[str | None], dict[str, Any] | None]:
    """The references in the format that the intact model finds likeliest, and for run.json any change."""
    given = [record.summary for record in trial.records]
    if trial.settings.reference_format == "given" or not any(given):
        return given, None
    versions = [given, *([summary and form(summary) for summary in given] for form in FORMATS)]

    @torch.no_grad()
    def losses(articles: Sequence[int]) -> list[list[tuple[float, int]]]:
        """Each version's loss, and its number of tokens."""
        (article,), summarizer, found = articles, trial.summarizer, {}
        for text in dict.fromkeys(texts := [version[article] or "" for version in versions]):
            steps = summarizer.free_steps(summarizer.log_probs([trial.texts[article]], [text])).target_log_probs()
            found[text] = -float(steps.sum()), len(steps)
        return [[found[text] for text in texts]]

    sample = [[article] for article, summary in enumerate(given) if summary][:SAMPLE]
    loss, tokens = np.mean(trial.work.gather("trying formats of the references", sample, losses), 0).T
    if loss[best := int(loss.argmin())] / tokens[best] >= (1 - LEAST_GAIN) * loss[0] / tokens[0]:
        return given, None
    changed = sum(old != new for old, new in zip(given, versions[best], strict=True))
    facts = {"format": str(FORMATS[best - 1]), "changed": changed, "loss_as_given": loss[0], "loss": loss[best]}
    return versions[best], facts
