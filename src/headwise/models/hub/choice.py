"""Which Summarizer a Hugging Face model gets."""

from collections.abc import Mapping
from typing import Any

from transformers import PreTrainedModel
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    MODEL_FOR_MASKED_LM_MAPPING_NAMES,
)

from headwise.config import Loading
from headwise.errors import HeadwiseError
from headwise.models.hub.base import HubModel
from headwise.models.hub.checkpoints import load_network, load_tokenizer, tokenizer_source, with_adapter
from headwise.models.hub.families import FAMILIES
from headwise.models.hub.language_model import LanguageModel
from headwise.models.hub.summarizer import HubSummarizer
from headwise.models.weights import check_finite

_TOKENS_USED = 0.8  # of a model's embeddings, at the least, by the tokenizer that it was trained with


def check_decoder_only(config: Mapping[str, Any], name: str) -> None:
    """BERT and its kin can be loaded as language models too, but were not trained as such."""
    family = str(config.get("model_type"))
    is_encoder = family in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not config.get("is_decoder")
    if family in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES and not is_encoder and not config.get("is_encoder_decoder"):
        return
    if config.get("auto_map"):
        raise HeadwiseError(f"{name} needs code of its own (auto_map), and Headwise runs no remote code.")
    raise HeadwiseError(
        f"{name} has the architecture {config.get('model_type')!r}, which is not supported. Headwise audits the "
        f"decoder-only models that your transformers knows, the models that it trains, and {', '.join(FAMILIES)}."
    )


def from_files(name: str, config: Mapping[str, Any], loading: Loading) -> HubModel:
    """`config` is what `read_config` gave."""
    base = config["base"]
    tokenizer = load_tokenizer(source := tokenizer_source(name, loading.tokenizer, base))
    model = load_network(name, loading) if base is None else load_network(base, loading, config["revision"])
    model = model if base is None else with_adapter(model, name)
    check_finite(model, name)
    summarizer = _summarizer(model, tokenizer, name, loading)
    summarizer.facts |= {"tokenizer": source} | ({} if base is None else {"adapter": name, "base": base})
    if config.get("auto_map"):
        summarizer.note(f"{name} has code of its own, which is not run. This is transformers' {config['model_type']}.")
    return summarizer


def in_memory(model: Any, tokenizer: Any, loading: Loading) -> HubModel:
    if hasattr(model, "get_base_model"):  # PEFT's wrapper: its layers stay in the model
        if model.active_peft_config.is_prompt_learning:
            raise HeadwiseError(
                "This adapter adds virtual tokens. Headwise takes those that change weights, as LoRA does."
            )
        model = model.get_base_model()
    if not isinstance(model, PreTrainedModel) or not model.can_generate():
        raise HeadwiseError(
            f"A {type(model).__name__} cannot write summaries. Give a hub name, a folder, or a model from "
            "AutoModelForCausalLM or AutoModelForSeq2SeqLM."
        )
    name = model.name_or_path or type(model).__name__
    if loading.device or loading.dtype:
        raise HeadwiseError(
            "A model in memory keeps its device and dtype. Call model.to(...) first, and leave them out."
        )
    if tokenizer is None and loading.tokenizer is None:
        raise HeadwiseError("A model in memory needs its tokenizer: headwise.load(model, tokenizer=tokenizer).")
    if model.config.model_type not in FAMILIES:
        check_decoder_only(model.config.to_dict(), name)
    check_finite(model, name)
    tokenizer = load_tokenizer(tokenizer_source(name, loading.tokenizer)) if tokenizer is None else tokenizer
    return _summarizer(model, tokenizer, name, loading)


def _summarizer(model: Any, tokenizer: Any, name: str, loading: Loading) -> HubModel:
    summarizer = (HubSummarizer if model.config.model_type in FAMILIES else LanguageModel)(
        model, tokenizer, name, loading
    )
    if len(tokenizer) < _TOKENS_USED * (embeddings := len(model.get_input_embeddings().weight)):
        summarizer.note(
            f"The tokenizer has {len(tokenizer):,} tokens and {name} has {embeddings:,}. They may not belong together."
        )
    return summarizer
