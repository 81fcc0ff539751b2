"""Trainer's warning of "missing keys": harmless for tied weights, and the loss of the best weights for renamed ones."""

import logging

import pytest
import tiny_language
import torch
from safetensors.torch import load_file, save_file
from test_fine_tuning import ROWS, same, train
from test_keeping import Watch

from headwise.errors import HeadwiseError
from headwise.models.loading import load_model

pytestmark = [pytest.mark.fine_tuning, pytest.mark.transformers_4]
_MIXTRAL = tiny_language.FAMILIES["llama"] | {"num_local_experts": 2, "num_experts_per_tok": 2}


@pytest.fixture
def warned():
    said, logger = [], logging.getLogger("transformers.trainer")
    logger.addFilter(note := lambda record: said.append(record.getMessage()) or True)
    yield said
    logger.removeFilter(note)


@pytest.mark.parametrize("family", ["t5", "bart", "marian", "mixtral"])
def test_training_ends_with_every_weight_of_its_best_step_and_no_warning(
    checkpoints, language_tokenizer, tmp_path, warned, family
):
    """One row is soon learned by heart, so the last step is not the best."""
    if not (base := checkpoints.get(family)):
        tiny_language.network(family, len(language_tokenizer), **_MIXTRAL).save_pretrained(base := tmp_path / "base")
        language_tokenizer.save_pretrained(base)
    watch, training = Watch(), {"steps": 8, "learning_rate": 0.1, "validate_every": 1}
    best = train(base, tmp_path / "m", 1, training, {"callbacks": [watch]}, (ROWS[:1], ROWS[1:]))["best_step"]
    assert not same(watch.weights[best], watch.weights[8]) or torch.cuda.is_available()  # It draws other dropout.
    ended = {name: each.cpu() for name, each in load_model(tmp_path / "m").model.state_dict().items()}
    assert [name for name in ended if not ended[name].equal(watch.weights[best][name])] == []
    assert not [message for message in warned if "keys" in message]


def test_a_checkpoint_that_really_lacks_a_weight_stops_the_training(checkpoints, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(checkpoints["t5"], tmp_path / "m", options={"work": tmp_path / "work", "callbacks": [Watch(stop=3)]})
    stored = load_file(file := tmp_path / "work/checkpoint-2/model.safetensors")
    save_file({name: each.clone() for name, each in stored.items() if "encoder.final" not in name}, file)
    with pytest.raises(HeadwiseError, match="lacks 1 of the model's weights, such as encoder.final_layer_norm"):
        train(checkpoints["t5"], tmp_path / "m", options={"work": tmp_path / "work"})
