"""How many weights a model has, found without loading or making them."""

from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

from headwise.config import Architecture
from headwise.models.hub.families import FAMILIES
from headwise.models.loading import OWN_TYPES, read_config
from headwise.models.word.vocabulary import Vocabulary


def weights_of_checkpoint(name: str) -> int:
    found = read_config(name)
    if found["model_type"] in OWN_TYPES:
        return sum(file.stat().st_size for file in Path(name).glob("*.safetensors")) // 4
    config = AutoConfig.from_pretrained(found["base"] or name, revision=found["revision"], trust_remote_code=False)
    loader = AutoModelForSeq2SeqLM if config.model_type in FAMILIES else AutoModelForCausalLM
    with torch.device("meta"):
        return int(loader.from_config(config, trust_remote_code=False).num_parameters())


def weights_of_architecture(architecture: Architecture) -> int:
    """Without the vocabulary's, since the corpus may have fewer words than the setting allows."""
    from headwise.training.setup import build_model

    with torch.device("meta"):
        return int(build_model(architecture, Vocabulary([])).model.num_parameters())
