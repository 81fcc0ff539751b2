"""A Hugging Face checkpoint made ready to be fine-tuned, whole or through an adapter."""

from typing import Any

from headwise.config import Loading, TrainedModel
from headwise.errors import HeadwiseError
from headwise.models.hub.base import HubModel
from headwise.models.hub.chat import CUE, INSTRUCTION
from headwise.models.hub.language_model import LanguageModel
from headwise.models.loading import load_model, read_config, stored_loading
from headwise.training.lora import with_adapter
from headwise.training.losses import decoder_only_loss, own_loss
from headwise.training.trainee import Trainee


def from_checkpoint(settings: TrainedModel, seed: int) -> Trainee:
    """Trainer chooses the device, and weights are trained in float32, so `device` and `dtype` are left to the audit."""
    name, loading = str(settings.checkpoint), settings.loading.model_copy(update={"device": "cpu", "dtype": None})
    if settings.lora and read_config(name)["base"]:
        raise HeadwiseError(f"{name} is an adapter, and lora needs a whole model. Name its base, or leave lora out.")
    summarizer = load_model(name, loading)
    if not isinstance(summarizer, HubModel):
        if settings.lora:
            raise HeadwiseError(f"lora is for a Hugging Face model, and {name} is one of Headwise's own. Leave it out.")
        return Trainee(summarizer)
    _freeze_unsaved(summarizer.model)
    revision = summarizer.facts["revision"]
    facts = {"base_revision": revision, "loading": _prompting(summarizer, stored_loading(name, loading))}
    return Trainee(
        summarizer,
        decoder_only_loss if isinstance(summarizer, LanguageModel) else own_loss,
        settings.lora and with_adapter(summarizer.model, settings.lora, seed, name, revision),
        {key: value for key, value in facts.items() if value},
    )


def _freeze_unsaved(model: Any) -> None:
    """transformers 5 loads Marian's fixed position tables as trainable, and does not save them."""
    for name, weight in model.named_parameters():
        if name in (model._keys_to_ignore_on_save or ()):
            weight.requires_grad_(False)


def _prompting(summarizer: HubModel, loading: Loading) -> dict[str, Any]:
    """A default is spelled out, so that the model keeps its prompt whatever a later release's default is."""
    given = loading.model_dump(include={"prompt", "system", "chat_template"}, exclude_none=True)
    if not isinstance(summarizer, LanguageModel):
        return given
    chat = summarizer.splitter.prompt.chat
    return {"prompt": INSTRUCTION + CUE * (not chat), "chat_template": chat} | given
