"""Merges a PEFT adapter, such as LoRA, into its base, so that the result is a plain model with the same output."""

import copy
import re
import warnings
from collections import Counter
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from headwise.errors import HeadwiseError
from headwise.models.checkpoint_files import pinned
from headwise.models.devices import evaluating, input_device
from headwise.models.hub.wrapping import agree, plain_outputs
from headwise.models.weights import check_finite

_EMBEDDINGS = re.compile(
    r"\.(embed_tokens|embed_in|wte|shared|word_embeddings)(\.token_adapter)?(\.base_layer)?\.weight$"
)


def adapter_shapes(adapter: str) -> dict[str, torch.Size]:
    from peft import load_peft_weights

    weights = load_peft_weights(adapter, device="cpu", revision=pinned.get(adapter))
    return {key: tensor.shape for key, tensor in weights.items()}


def add_adapter(model: Any, adapter: str, shapes: dict[str, torch.Size]) -> None:
    """Put PEFT's layers into the model. An adapter that was trained with added tokens brings its own embeddings."""
    from peft import PeftModel

    tokens = max((shape[0] for key, shape in shapes.items() if _EMBEDDINGS.search(key)), default=0)
    if tokens not in (0, len(model.get_input_embeddings().weight)):  # Resizing also ties T5's three embeddings.
        model.resize_token_embeddings(tokens, mean_resizing=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*tie_word_embeddings")  # `merge_adapter` takes care of tied weights.
        # A missing weight would keep its random value, and an unexpected one would be left out.
        warnings.filterwarnings("error", ".*Found (missing|unexpected) adapter keys")
        wrapper = PeftModel.from_pretrained(model, adapter, torch_device="cpu", revision=pinned.get(adapter))
    _repeat_layer_settings(model)
    check_finite(model, adapter)
    check_unwrapped(wrapper, adapter)


def check_unwrapped(wrapper: Any, name: str) -> None:
    """Headwise runs the model inside a PeftModel, so the adapter's layers alone must give the PeftModel's logits."""
    model, settings = wrapper.get_base_model(), wrapper.active_peft_config
    advice = "Headwise takes adapters that change weights, as LoRA does."
    if settings.is_prompt_learning:
        raise HeadwiseError(f"{name} adds virtual tokens. {advice}")
    if getattr(settings, "alora_invocation_tokens", None):
        raise HeadwiseError(f"{name} is an activated LoRA, which acts only after certain tokens. {advice}")
    if not agree(_sample_logits(model), _sample_logits(model, wrapper), model.dtype):
        raise HeadwiseError(f"{name} gives other logits outside its PeftModel. {advice}")


@torch.no_grad()
def merge_adapter(model: Any, name: str) -> None:
    """Merge PEFT's layers into the weights. The model is refused unless it then gives the logits that they gave."""
    if not (layers := _adapter_layers(model)):
        return
    own = _sample_logits(model)
    uses = Counter(id(weight) for _, weight in model.named_parameters(remove_duplicate=False))
    shared = any(uses[id(weight)] > 1 for layer in layers for weight in layer.parameters())
    if untie := shared or bool(_layer_order(model)):
        _unshare(model, set())
    _merge(model)
    if untie:
        _declare_untied(model)
    vars(model).pop("peft_config", None)
    if vars(model).pop("_hf_peft_config_loaded", False):  # Otherwise transformers would save only an adapter.
        vars(model).pop("_weight_conversions", None)  # Otherwise it would save the weights under an adapter's names.
    if not agree(merged := _sample_logits(model), own, model.dtype):
        raise HeadwiseError(
            f"The adapter {name} cannot be merged into its base: the logits would differ from PEFT's by up to "
            f"{float((merged - own).abs().max()):.2g}. In Python, headwise.load takes the PeftModel as it is."
        )
    model.requires_grad_(True)


def for_saving(model: Any, name: str) -> Any:
    """Return a plain model for `save_pretrained`, with any adapter merged. The given model is not changed."""
    plain = model
    if _adapter_layers(model):
        _repeat_layer_settings(plain := copy.deepcopy(model))
        merge_adapter(plain, name)
    if plain.config.is_encoder_decoder and transformers.__version__.startswith("4."):
        tables = plain.get_input_embeddings(), plain.get_encoder().embed_tokens, plain.get_decoder().embed_tokens
        differ = any(
            table.weight is not tables[0].weight and not table.weight.equal(tables[0].weight) for table in tables
        )
        if differ and getattr(plain.config, "share_encoder_decoder_embeddings", True):
            raise HeadwiseError(
                f"{name} cannot be saved: its adapter gives the encoder and the decoder embeddings of their own, "
                "and transformers 4 would load one table for both. Use transformers 5."
            )
    return plain


def _adapter_layers(model: nn.Module) -> list[nn.Module]:
    """Find PEFT's layers by their package's name, because importing peft takes seconds."""
    return [module for module in model.modules() if type(module).__module__.startswith("peft.")]


@torch.no_grad()
def _sample_logits(model: Any, wrapper: Any = None) -> Tensor:
    tokens = torch.arange(4, 20, device=input_device(model))[None]
    fed = {"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {}
    with evaluating(model), plain_outputs(model):
        return (wrapper or model)(input_ids=tokens, **fed, use_cache=False).logits


def _layer_order(model: Any) -> list[int]:
    """List the base's layers in the order in which the adapter's `layer_replication` stacks them, if it has one."""
    settings = getattr(model, "peft_config", {}).values()
    ranges: Any = next(filter(None, (getattr(each, "layer_replication", None) for each in settings)), ())
    return [number for start, end in ranges for number in range(start, end)]


def _repeat_layer_settings(model: Any) -> None:
    """Repeat the config's settings for each layer, such as sliding windows, which `layer_replication` forgets."""
    config, order = model.config, _layer_order(model)
    for key in ("layer_types", "mlp_layer_types", "no_rope_layers"):
        if order and (by_layer := vars(config).get(key)):
            setattr(config, key, [by_layer[number] for number in order])


def _unshare(module: nn.Module, seen: set[int]) -> None:
    """Give every use of a weight its own copy, since a merge into a shared weight would change all its uses."""
    for key, part in [*module.named_children(), *module.named_parameters(recurse=False)]:
        if id(part) in seen:
            setattr(module, key, copy.deepcopy(part))
        else:
            seen.add(id(part))
            if isinstance(part, nn.Module):
                _unshare(part, seen)


def _merge(module: nn.Module) -> None:
    """Merge each PEFT layer. PEFT's `merge_and_unload` needs a PeftModel, which a model may not have."""
    from peft.tuners.tuners_utils import BaseTunerLayer, onload_layer

    for key, layer in module.named_children():
        child: Any = layer
        if hasattr(child, "unload_and_optionally_merge_module"):
            with onload_layer(child):
                child = child.unload_and_optionally_merge_module(merge=True, safe_merge=False, adapter_names=None)
        elif isinstance(child, BaseTunerLayer):
            with onload_layer(child):
                child.merge()
            child = child.get_base_layer()
        setattr(module, key, child)
        _merge(child)


def _declare_untied(model: Any) -> None:
    """T5 scales its output only if its embeddings are tied, so that factor moves into the output layer."""
    config = model.config
    if getattr(config, "scale_decoder_outputs", config.model_type in ("t5", "longt5") and config.tie_word_embeddings):
        model.get_output_embeddings().weight.mul_(config.d_model**-0.5)
        config.scale_decoder_outputs = False
    config.tie_word_embeddings = config.get_text_config().tie_word_embeddings = False
