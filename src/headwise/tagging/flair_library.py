"""Flair, made to run under transformers 5. Import it from here."""

import sys

import transformers

_REMOVED = "LayoutLMv2FeatureExtractor"  # Flair 0.15.1 imports it, and needs it only for scanned documents

if not hasattr(transformers, _REMOVED):
    # On the class, since transformers replaces its own module object during lazy imports.
    setattr(type(sys.modules["transformers"]), _REMOVED, type(_REMOVED, (), {}))

import flair  # noqa: E402
from flair.data import Corpus, Dictionary, Sentence, Token  # noqa: E402
from flair.embeddings import TokenEmbeddings  # noqa: E402
from flair.embeddings.base import register_embeddings  # noqa: E402
from flair.models import SequenceTagger  # noqa: E402
from flair.trainers import ModelTrainer  # noqa: E402
from flair.trainers.plugins import TrainerPlugin  # noqa: E402

__all__ = [
    "Corpus",
    "Dictionary",
    "ModelTrainer",
    "Sentence",
    "SequenceTagger",
    "Token",
    "TokenEmbeddings",
    "TrainerPlugin",
    "flair",
    "register_embeddings",
]
