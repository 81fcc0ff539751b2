"""Finds out which tagger a name stands for without loading it, and loads it when it is needed."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from headwise.console import without_weight_bars
from headwise.errors import HeadwiseError, explained
from headwise.files import digest_path, read_versioned
from headwise.models.checkpoint_files import damaged, from_hub, read_model_config
from headwise.tagging.base import TAGGER_CARD, TAGGER_FORMAT, TAGGER_MODEL, Tagger
from headwise.tagging.tagset import Task

_FLAIR_FILES = (TAGGER_MODEL, "best-model.pt", "final-model.pt", "pytorch_model.bin")

LEXICON = "lexicon"  # This names TextBlob's tagger, which is no hub repository.
PRESETS = {
    "flair": ("flair/upos-english", "flair/ner-english"),
    "light": (LEXICON, "dslim/bert-base-NER"),
}


@dataclass(frozen=True)
class TaggerSource:
    """Says where a tagger is. `name` goes into results, and `revision` changes whenever the weights do."""

    name: str
    task: Task
    library: str
    location: str
    revision: str
    generated_text: bool = False
    device: str | None = None
    _kept: list[Tagger] = field(default_factory=list, init=False, repr=False, compare=False)

    def keep_loaded(self) -> "TaggerSource":
        """Load the tagger now, and hold it in memory for every later `load`."""
        self._kept[:] = [self.load()]
        return self

    def load(self) -> Tagger:
        if self._kept:
            return self._kept[0]
        with explained(f"The tagger {self.name} could not be loaded"):
            if self.library == "textblob":
                from headwise.tagging.lexicon import LexiconTagger

                return LexiconTagger()
            from headwise.models.weights import check_finite

            tagger: Any
            if self.library == "flair":
                from headwise.tagging.flair_tagger import FlairTagger

                tagger = FlairTagger(self.location, self.task, self.device)
            else:
                from headwise.tagging.huggingface import HuggingFaceTagger

                with without_weight_bars():
                    tagger = HuggingFaceTagger(self.location, self.task, self.device)
        check_finite(tagger.model, f"The tagger {self.name}")
        return tagger


def find_tagger(name: str, task: Task, device: str | None = None) -> TaggerSource:
    """Find a tagger: `lexicon`, a Flair model file, a Flair or Hugging Face folder, or a hub name of either kind."""
    if name == LEXICON:
        if task == "ner":
            raise HeadwiseError(f"The lexicon tagger knows no entities. Name another, such as {PRESETS['light'][1]}.")
        return TaggerSource(name, task, "textblob", name, f"textblob {version('textblob')}")
    return replace(_find_on_disk(Path(name), task) if Path(name).exists() else _find_on_hub(name, task), device=device)


def _find_on_disk(path: Path, task: Task) -> TaggerSource:
    if (path / "config.json").is_file():
        read_model_config(path / "config.json")
        return TaggerSource(str(path), task, "transformers", str(path), digest_path(path))
    model = path if path.is_file() else next((path / file for file in _FLAIR_FILES if (path / file).is_file()), None)
    if model is None:
        raise HeadwiseError(f"{path} holds no tagger: it has no config.json and none of {', '.join(_FLAIR_FILES)}.")
    name, generated = str(path), False
    if (card_file := model.with_name(TAGGER_CARD)).is_file():
        card = read_versioned(card_file, TAGGER_FORMAT)
        if not isinstance(card.get("trained_on"), list) or not isinstance(card.get("generated_text"), bool):
            raise damaged(card_file, "it needs trained_on, a list of files, and generated_text, true or false")
        generated, files = card["generated_text"], card["trained_on"]
        name = f"Flair, trained on {', '.join(map(str, files))}" + (" (generated text)" if generated else "")
    return TaggerSource(name, task, "flair", str(model), digest_path(model), generated)


def _find_on_hub(name: str, task: Task) -> TaggerSource:
    config = None
    with suppress(HeadwiseError):  # A Flair tagger has no config.json.
        config = from_hub(name, "config.json")
    if config and "model_type" in read_model_config(config):
        return TaggerSource(name, task, "transformers", name, config.parent.name)
    weights = from_hub(name, "pytorch_model.bin")
    return TaggerSource(name, task, "flair", str(weights), weights.parent.name)
