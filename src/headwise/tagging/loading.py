"""From a tagger's name to the tagger. Finding out what a name is loads no model."""

from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from headwise.console import without_weight_bars
from headwise.errors import HeadwiseError
from headwise.files import digest_path, read_versioned
from headwise.models.checkpoint_files import damaged, read_model_config
from headwise.tagging.base import Tagger
from headwise.tagging.tagset import Task

TAGGER_FORMAT = 1
TAGGER_CARD = "tagger.json"
TAGGER_MODEL = "model.pt"
_FLAIR_FILES = (TAGGER_MODEL, "best-model.pt", "final-model.pt", "pytorch_model.bin")

PRESETS = {
    "flair": ("flair/upos-english", "flair/ner-english"),
    "light": ("lexicon", "dslim/bert-base-NER"),
}


@dataclass(frozen=True)
class TaggerSource:
    """`name` goes into results. `revision` changes whenever the tagger's weights do."""

    name: str
    task: Task
    library: str
    location: str
    revision: str
    generated_text: bool = False
    _kept: list[Tagger] = field(default_factory=list, init=False, repr=False, compare=False)

    def keep_loaded(self) -> "TaggerSource":
        """Load the tagger now, and hold it in memory for every later `load`."""
        self._kept[:] = [self.load()]
        return self

    def load(self) -> Tagger:
        if self._kept:
            return self._kept[0]
        try:
            if self.library == "textblob":
                from headwise.tagging.lexicon import LexiconTagger

                return LexiconTagger()
            from headwise.models.weights import check_finite

            tagger: Any
            if self.library == "flair":
                from headwise.tagging.flair_tagger import FlairTagger

                tagger = FlairTagger(self.location, self.task)
            else:
                from headwise.tagging.huggingface import HuggingFaceTagger

                with without_weight_bars():
                    tagger = HuggingFaceTagger(self.location, self.task)
            check_finite(tagger.model, f"The tagger {self.name}")
            return tagger
        except HeadwiseError:
            raise
        except Exception as error:  # a foreign model file can fail in any way
            raise HeadwiseError(f"The tagger {self.name} could not be loaded: {error}") from error


def find_tagger(name: str, task: Task) -> TaggerSource:
    """`lexicon`, a Flair model file, a Flair or Hugging Face folder, or a hub name of either kind."""
    if name == "lexicon":
        if task == "ner":
            raise HeadwiseError(f"The lexicon tagger knows no entities. Name another, such as {PRESETS['light'][1]}.")
        return TaggerSource(name, task, "textblob", name, f"textblob {version('textblob')}")
    return _find_on_disk(Path(name), task) if Path(name).exists() else _find_on_hub(name, task)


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
    from huggingface_hub import hf_hub_download

    problems = []
    for library, file in (("transformers", "config.json"), ("flair", "pytorch_model.bin")):
        try:
            path = Path(hf_hub_download(name, file))
        except (OSError, ValueError) as error:
            problems.append(str(error).strip().split("\n")[0])
            continue
        if library == "flair":
            return TaggerSource(name, task, library, str(path), path.parent.name)
        if "model_type" in read_model_config(path):
            return TaggerSource(name, task, library, name, path.parent.name)
    raise HeadwiseError(f"The tagger {name} is no file or folder, and the hub did not deliver it: {problems[-1]}")
