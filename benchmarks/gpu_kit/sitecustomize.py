"""Stands in for the taggers, which are too large to travel. Python imports this file when it starts inside a kit.

An article gets the labels that the real taggers gave it at home. A word of any other text, such as a summary, gets the
label that it most often has in those articles.
"""

import bz2
import hashlib
import json
import os
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

UNSEEN = {"pos": "NOUN", "ner": "O"}


@cache
def known() -> dict[str, Any]:
    return dict(json.loads(bz2.decompress(Path(os.environ["KIT"], "tags.json.bz2").read_bytes())))


class KnownTags:
    library = "textblob"  # The key of the tag cache needs the name of some library.
    generated_text = False

    def __init__(self, name: str, task: str, device: str | None = None) -> None:
        self.task, self.name, self.revision = task, known()["taggers"][task], known()["taggers"][f"{task}_revision"]

    def load(self) -> "KnownTags":
        return self

    def tag(self, texts: Sequence[Any]) -> list[list[str]]:
        return [self._labels(text.words) for text in texts]

    def _labels(self, words: Sequence[str]) -> list[str]:
        if tags := known()["texts"].get(hashlib.sha256(" ".join(words).encode()).hexdigest()):
            return list(tags[self.task])
        return [known()["words"][self.task].get(word, UNSEEN[self.task]) for word in words]


if "KIT" in os.environ and not {"dvc", "pytest"} & set(sys.orig_argv):
    from headwise.tagging import loading

    vars(loading)["find_tagger"] = KnownTags
