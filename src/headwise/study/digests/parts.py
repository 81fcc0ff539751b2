"""The code that can change a study's weights, in parts, so that a model depends only on those that it uses."""

from headwise.study.digests.definitions import Reach
from headwise.study.digests.modules import NO_EFFECT
from headwise.study.digests.source import Sources

# These check, measure, decode, or decide where files go.
NEVER = (
    *NO_EFFECT,
    *("config.limits", "results", "study.fingerprint", "study.validation", "tagging.accuracy", "tagging.cache"),
    *("models.checkpoint_files", "models.lengths", "models.saving", "models.weights"),
    *("training.checkpoints", "training.failures", "training.setup._check_rows"),
    *("*.Decoding", "*.decoding_settings", "*.Pace"),
)
_TEACHER, _TAGGERS = "training.targets._teacher", "study.tags.study_taggers"
_FINE_TUNING, _LORA = "training.fine_tuning", "training.lora"
_TRAINING = ("study.steps.train.train", "config.TrainedModel")
# A trained model's methods. Training calls none, but uses names such as `read` and `search` on other things.
_USES = tuple(f"*.{name}" for name in "attend parts probabilities read record search summarize".split())
HUB_ATTENTION = ("models.hub.attention", "models.hub.fallback", "models.hub.wrapping")  # training runs without it

# For each part, where it starts and what it leaves to other parts.
PARTS = {
    "prepare": (("study.steps.prepare.prepare",), ()),
    "train_taggers": (("study.steps.train_taggers.train_taggers", "config.TaggerTraining"), ("*.FlairTagger",)),
    "train": (_TRAINING, ("models.hub", _FINE_TUNING, _LORA, *_USES, _TEACHER, _TAGGERS)),
    "fine-tuning": (_TRAINING, ("models.word", _LORA, *HUB_ATTENTION, *_USES, _TEACHER, _TAGGERS)),
    "lora": ((_LORA,), ()),
    "teacher": ((_TEACHER,), ("*.search", "*.summarize")),
    "tags": (("study.examples.training_examples", "config.Tagging"), ("training",)),
}


def reach(part: str, sources: Sources) -> Reach:
    roots, apart = PARTS[part]
    return Reach(sources, roots, (*NEVER, *apart))
