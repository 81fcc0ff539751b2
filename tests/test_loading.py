"""A checkpoint loads as the model that was saved, and is known again by its weights."""

import json
import shutil
from functools import partial

import pytest
import tiny_language
import torch
import transformers as hf
from obvious import token_attention
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file

import headwise
from headwise.config import Decoding, Loading, Lora
from headwise.effects.ablations import zeroed
from headwise.errors import HeadwiseError
from headwise.heads.head import Head
from headwise.models.hub.checkpoints import load_network
from headwise.models.hub.decoding import generate_settings
from headwise.models.prompts import read_prompt
from headwise.models.retraining import why_train_again
from headwise.models.weights import identify, same_weights
from headwise.training.fine_tuning import with_adapter

pytestmark = pytest.mark.transformers_4
ARTICLE, SUMMARY = "The council closed the bridge on Monday.", "The bridge is closed."
TOKENS = torch.tensor([[5, 30, 7, 31, 9, 12, 30, 8]])
needs_5 = pytest.mark.skipif(hf.__version__.startswith("4."), reason="only transformers 5 has this")


@pytest.fixture(scope="module")
def tokenizer():
    return tiny_language.tokenizer([ARTICLE, SUMMARY])


def saved(model, tokenizer, folder):
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def adapted(base, loader=hf.AutoModelForCausalLM, **settings):
    return get_peft_model(loader.from_pretrained(base), LoraConfig(r=2, init_lora_weights=False, **settings))


def weights_of(*args, **options):
    return headwise.load(*args, **options).facts["weights"]


def test_one_checkpoint_has_one_identity_in_any_folder_and_dtype(tokenizer, tmp_path):
    network = tiny_language.network("llama", len(tokenizer), initializer_range=0.05)
    base = saved(network, tokenizer, tmp_path / "base")
    adapter = saved(adapted(base, target_modules=["q_proj"]), tokenizer, tmp_path / "adapter")
    for folder in (base, adapter):
        copy = shutil.copytree(folder, f"{folder}-copy")
        full, short, half = weights_of(folder), weights_of(copy, dtype="bfloat16"), weights_of(copy, dtype="float16")
        assert same_weights(full, short) and same_weights(full, half) and same_weights(short, half)
    full = weights_of(base)
    assert same_weights(full, weights_of(adapter)) is False
    assert same_weights(full, weights_of(network, tokenizer=tokenizer))
    assert same_weights(full, weights_of(network.to(torch.bfloat16), tokenizer=tokenizer))
    assert same_weights(full, None) is None


def test_the_identity_changes_with_any_tensor_and_with_an_adapter_that_is_turned_off(tokenizer, tmp_path):
    folder = saved(tiny_language.network("gpt2", len(tokenizer)), tokenizer, tmp_path)
    model = headwise.load(folder)
    seen = [model.facts["weights"]]
    for weight in model.model.parameters():
        weight.data.view(-1)[-1] += 1e-5  # less than bfloat16 can show
        assert same_weights(seen[-1], identity := identify(model)) is False
        seen.append(identity)
    model.save(folder)
    assert same_weights(seen[-1], again := weights_of(folder)) and same_weights(seen[0], again) is False
    model = headwise.load(peft := adapted(folder, target_modules=["c_fc"], fan_in_fan_out=True), tokenizer=tokenizer)
    with peft.disable_adapter():
        assert same_weights(model.facts["weights"], identify(model)) is False


@torch.no_grad()
def logits(network):
    tokens = TOKENS.to(network.device)
    fed = {"decoder_input_ids": tokens} if network.config.is_encoder_decoder else {}
    return network.eval()(input_ids=tokens, **fed, use_cache=False).logits.cpu()


def assert_same(found, expected):
    torch.testing.assert_close(logits(found), logits(expected), atol=2e-4, rtol=1e-4)


def trained(model):
    """Stands for training: every weight that training would change is moved."""
    torch.manual_seed(1)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    return model


def edit_config(folder, **values):
    (file := folder / "config.json").write_text(json.dumps(json.loads(file.read_text()) | values))


ADAPTERS = [
    ("llama", {"target_modules": ["lm_head"]}),
    ("llama", {"target_modules": ["embed_tokens", "q_proj"]}),
    ("llama", {"target_modules": ["embed_tokens", "lm_head", "o_proj"], "use_dora": True}),
    ("llama", {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
    ("llama", {"target_modules": ["q_proj"], "modules_to_save": ["lm_head", "norm"]}),
    ("llama", {"target_modules": ["q_proj"], "modules_to_save": ["embed_tokens"]}),
    ("llama", {"target_modules": ["q_proj"], "trainable_token_indices": [30, 31]}),
    ("llama", {"target_modules": ["v_proj"], "layer_replication": [[0, 2], [0, 2]]}),
    ("qwen3", {"target_modules": ["v_proj"], "layer_replication": [[1, 2], [1, 2]], "layers_to_transform": [0]}),
    ("gemma2", {"target_modules": ["embed_tokens"]}),
    ("gpt2", {"target_modules": ["wte", "c_attn"], "fan_in_fan_out": True, "bias": "all"}),
    ("t5", {"target_modules": ["lm_head", "q"]}),
    ("t5", {"target_modules": ["q"], "modules_to_save": ["lm_head"]}),
    ("flan-t5", {"target_modules": ["lm_head", "o"]}),
    ("bart", {"target_modules": ["lm_head"]}),
    ("pegasus", {"target_modules": ["lm_head"]}),
    ("marian", {"target_modules": ["lm_head"]}),
    ("llama", {"target_modules": ["lm_head", "q_proj"], "use_rslora": True, "lora_dropout": 0.5}),
    pytest.param("t5", {"target_modules": ["shared", "embed_tokens"]}, marks=needs_5),
    pytest.param("bart", {"target_modules": ["embed_tokens"]}, marks=needs_5),
]


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
@pytest.mark.parametrize(("family", "settings"), ADAPTERS)
def test_an_adapter_on_shared_weights_loads_and_saves_as_peft_runs_it(
    checkpoints, tokenizer, tmp_path, family, settings
):
    loader, base = hf.AutoModelForSeq2SeqLM, checkpoints.get(family)
    if base is None:
        network = tiny_language.network(family, len(tokenizer), tie_word_embeddings=True, attn_logit_softcapping=None)
        loader, base = hf.AutoModelForCausalLM, saved(network, tokenizer, tmp_path / "base")
    trained(adapted(base, loader, **settings)).save_pretrained(adapter := tmp_path / "adapter")
    own = PeftModel.from_pretrained(loader.from_pretrained(base), adapter)
    model = headwise.load(adapter)
    assert_same(model.model, own)
    with zeroed(model, [head := model.heads()[0]]):
        model.save(tmp_path / "pruned")
        assert_same((pruned := headwise.load(tmp_path / "pruned")).model, model.model)
    assert pruned.pruned == {head}
    headwise.load(own, tokenizer=model.splitter.tokenizer).save(tmp_path / "whole")
    assert_same(loader.from_pretrained(tmp_path / "whole"), own)


def test_repeated_layers_keep_their_sliding_windows(tokenizer, tmp_path):
    base = saved(tiny_language.network("gemma3_text", len(tokenizer)), tokenizer, tmp_path / "base")
    adapted(base, target_modules=["q_proj"], layer_replication=[[0, 2], [0, 1]]).save_pretrained(tmp_path / "adapter")
    headwise.load(tmp_path / "adapter").save(tmp_path / "whole")
    kinds = headwise.load(tmp_path / "whole").model.config.layer_types
    assert kinds == ["sliding_attention", "full_attention", "sliding_attention"]


def test_an_adapter_beside_whole_weights_is_merged_too(tokenizer, tmp_path):
    base = saved(tiny_language.network("llama", len(tokenizer)), tokenizer, tmp_path / "both")
    (own := adapted(base, target_modules=["o_proj"])).save_pretrained(base)
    headwise.load(base).save(tmp_path / "whole")
    assert (tmp_path / "whole/model.safetensors").exists()
    assert_same(headwise.load(tmp_path / "whole").model, own)


def test_a_merge_that_changes_the_output_is_refused(tokenizer, tmp_path, monkeypatch):
    base = saved(tiny_language.network("llama", len(tokenizer)), tokenizer, tmp_path / "base")
    adapted(base, target_modules=["v_proj"]).save_pretrained(tmp_path / "adapter")
    monkeypatch.setattr("peft.tuners.lora.Linear.merge", lambda *_, **__: None)
    with pytest.raises(HeadwiseError, match="the logits would differ from PEFT's"):
        headwise.load(tmp_path / "adapter")


@needs_5
def test_an_adapter_on_a_mixtures_experts_is_merged(tokenizer, tmp_path):
    base = saved(mixtral(tokenizer), tokenizer, tmp_path / "base")
    own = adapted(base, target_modules=["q_proj"], target_parameters=["experts.gate_up_proj", "experts.down_proj"])
    own.save_pretrained(tmp_path / "adapter")
    headwise.load(tmp_path / "adapter").save(tmp_path / "whole")
    assert_same(headwise.load(tmp_path / "whole").model, own)


def test_an_adapter_that_needs_pefts_wrapper_is_refused(tokenizer, tmp_path):
    base = saved(tiny_language.network("llama", len(tokenizer)), tokenizer, tmp_path / "base")
    activated = adapted(base, target_modules=["v_proj"], task_type="CAUSAL_LM", alora_invocation_tokens=[30, 31])
    activated.save_pretrained(tmp_path / "adapter")
    for given, options in ((tmp_path / "adapter", {}), (activated, {"tokenizer": tokenizer})):
        with pytest.raises(HeadwiseError, match="activated LoRA"):
            headwise.load(given, **options)
    shifted = adapted(base, target_modules=["v_proj"])
    shifted.register_forward_pre_hook(lambda _, a, k: (a, k | {"input_ids": k["input_ids"] + 1}), with_kwargs=True)
    with pytest.raises(HeadwiseError, match="other logits outside its PeftModel"):
        headwise.load(shifted, tokenizer=tokenizer)


def mixtral(tokenizer):
    sizes = tiny_language.FAMILIES["llama"] | {"num_local_experts": 2, "num_experts_per_tok": 2}
    return tiny_language.network("mixtral", len(tokenizer), **sizes)


def as_tuned_by_0_3_0(folder, version="5.1.0", **changes):
    edit_config(folder, transformers_version=version)
    record = {"format": 1, "settings": {"training": {"steps": 8}}, "best_step": 3, "resumed": False}
    (folder / "training.json").write_text(json.dumps(record | changes))
    return folder


@pytest.mark.parametrize("family", ["mixtral", "gpt_neox", "gemma3"])
def test_a_model_that_mixes_two_steps_is_refused_and_a_sound_one_is_not(tokenizer, tmp_path, family):
    build = {"mixtral": mixtral, "gemma3": partial(multimodal, family)}.get(family)
    network = build(tokenizer) if build else tiny_language.network(family, len(tokenizer))
    adapted(saved(network, tokenizer, folder := tmp_path / "model"), target_modules="all-linear").save_pretrained(
        tmp_path / "adapter"
    )
    for name in (as_tuned_by_0_3_0(folder), tmp_path / "adapter"):
        with pytest.raises(HeadwiseError, match="two training steps: .* of step 8, .* best step, 3.*Train the model"):
            headwise.load(name)
    assert "was resumed" in why_train_again(as_tuned_by_0_3_0(folder, best_step=8, resumed=True))
    for sound in ({"best_step": 8}, {"started": 1.0}, {"version": "4.57.6"}):
        assert why_train_again(as_tuned_by_0_3_0(folder, **sound)) is None


@pytest.mark.parametrize("family", ["t5", "bart", "pegasus", "marian", "llama", "gpt2"])
def test_of_families_that_keep_their_names_only_marian_mixes_steps(checkpoints, tokenizer, tmp_path, family):
    if family in checkpoints:
        shutil.copytree(checkpoints[family], tmp_path, dirs_exist_ok=True)
    else:
        saved(tiny_language.network(family, len(tokenizer)), tokenizer, tmp_path)
    for changes in ({"resumed": True}, {"best_step": 8}):
        assert bool(why_train_again(as_tuned_by_0_3_0(tmp_path, **changes))) == (family == "marian")


def multimodal(family, tokenizer):
    text = {"vocab_size": len(tokenizer), "initializer_range": 0.4, "eos_token_id": 2, "pad_token_id": 0}
    text |= tiny_language.FAMILIES["llama"] | {"head_dim": 16}
    vision = {"hidden_size": 8, "intermediate_size": 8}
    if family.startswith("qwen"):
        vision |= {"depth": 1, "num_heads": 2, "out_hidden_size": 16, "deepstack_visual_indexes": []}
        text |= {"rope_scaling": {"rope_type": "default", "mrope_section": [2, 1, 1]}}
    else:
        vision |= {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 16, "patch_size": 4}
    if family == "qwen3_5":
        text |= {"layer_types": ["linear_attention", "full_attention"], "linear_key_head_dim": 4}
        text |= {"linear_value_head_dim": 4, "linear_num_key_heads": 2, "linear_num_value_heads": 2}
    torch.manual_seed(0)
    more = {"mm_tokens_per_image": 4} if family == "gemma3" else {}
    config = hf.AutoConfig.for_model(family, text_config=text, vision_config=vision, **more)
    return hf.AutoModelForImageTextToText.from_config(config).eval()


@pytest.mark.parametrize("family", ["mistral3", "gemma3", "qwen3_vl", pytest.param("qwen3_5", marks=needs_5)])
def test_a_model_that_also_reads_images_writes_what_generate_writes(tokenizer, tmp_path, family):
    base = saved(multimodal(family, tokenizer), tokenizer, tmp_path / "base")
    (tmp_path / "base/chat_template.jinja").unlink()
    (tmp_path / "base/chat_template.json").write_text(json.dumps({"chat_template": tokenizer.chat_template}))
    own = adapted(base, hf.AutoModelForImageTextToText, target_modules="all-linear").eval()
    own.save_pretrained(tmp_path / "adapter")
    model = headwise.load(tmp_path / "adapter", prompt="{article}")
    articles = [ARTICLE, SUMMARY]
    for beams in (1, 2):
        for article, summary in zip(articles, model.search(articles, Decoding(beams=beams, max_length=6)), strict=True):
            turn = [{"role": "user", "content": article}]
            prompt = tokenizer.apply_chat_template(
                turn, add_generation_prompt=True, return_dict=True, return_tensors="pt"
            )
            written = own.generate(**prompt, max_new_tokens=6, num_beams=beams, do_sample=False, eos_token_id=2)
            assert list(summary.ids) == written[0, prompt["input_ids"].shape[1] :].tolist()
    assert token_attention(model, ARTICLE, SUMMARY)["decoder"][0].shape[0] == 4
    model.save(tmp_path / "whole")
    assert_same(headwise.load(tmp_path / "whole").model, own)


def test_fine_tuning_adapts_no_layer_that_reads_images(tokenizer):
    model = with_adapter(multimodal("gemma3", tokenizer), Lora(), 0, "gemma", None)
    model(input_ids=TOKENS, labels=TOKENS).loss.backward()
    trainable = [weight for weight in model.parameters() if weight.requires_grad]
    assert len(trainable) == 2 * 7 * 2 and all(weight.grad is not None for weight in trainable)


@pytest.mark.parametrize("context", [262_144, 10_485_760])
def test_a_long_context_and_an_infinite_bound_are_no_damage(tokenizer, tmp_path, context):
    saved(network := tiny_language.network("qwen3", len(tokenizer)), tokenizer, tmp_path)
    edit_config(tmp_path, max_position_embeddings=context, time_step_limit=[0.0, float("inf")])
    assert_same((model := headwise.load(tmp_path)).model, network)
    assert model.limit == context and model.summarize([ARTICLE])
    edit_config(tmp_path, time_step_limit=[float("inf"), float("nan")])
    with pytest.raises(HeadwiseError, match="time_step_limit holds NaN"):
        headwise.load(tmp_path)


@needs_5
@pytest.mark.parametrize("block", [[8, 8], None])
def test_fp8_weights_load_as_their_codes_times_their_scales(tokenizer, tmp_path, block):
    folder = tmp_path / "fp8"
    saved(network := tiny_language.network("qwen3", len(tokenizer)), tokenizer, folder)
    weights = load_file(folder / "model.safetensors")
    for key in [key for key in weights if key.endswith("proj.weight")]:
        scales = 0.01 + torch.rand(weights[key].shape[0] // 8, weights[key].shape[1] // 8) / 100
        spread = torch.kron(scales, torch.ones(8, 8))
        if not block:  # one scale for a matrix, and one for its input, as in Ministral 3
            scales = spread = torch.tensor(0.015)
            weights[key.replace("weight", "activation_scale")] = torch.tensor(0.1)
        weights |= {key: (weights[key] / spread).to(torch.float8_e4m3fn), f"{key}_scale_inv": scales}
        network.get_parameter(key).data = weights[key].float() * spread
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    scheme = {"activation_scheme": "dynamic" if block else "static", "weight_block_size": block}
    edit_config(folder, quantization_config={"quant_method": "fp8", "fmt": "e4m3", **scheme})
    assert_same((model := headwise.load(folder)).model, network)
    model.save(tmp_path / "saved")
    assert_same(headwise.load(tmp_path / "saved").model, network)
    edit_config(folder, quantization_config={"quant_method": "unheard-of"})
    with pytest.raises(HeadwiseError, match="would ignore the scale"):
        headwise.load(folder)


def test_heads_that_transformers_4_cut_out_keep_their_numbers_as_zeros(tokenizer, tmp_path):
    saved(network := tiny_language.network("gpt2", len(tokenizer)), tokenizer, tmp_path)
    weights, attention = load_file(file := tmp_path / "model.safetensors"), "transformer.h.1.attn."
    kept = torch.tensor([0, 1, 2, 3, 8, 9, 10, 11])
    for key in ("c_attn.weight", "c_attn.bias"):
        weights[attention + key] = weights[attention + key][..., torch.cat([kept, kept + 16, kept + 32])].contiguous()
    weights[attention + "c_proj.weight"] = weights[attention + "c_proj.weight"][kept]
    save_file(weights, file, {"format": "pt"})
    edit_config(tmp_path, pruned_heads={"1": [3, 1]})
    network.get_parameter(attention + "c_proj.weight").data.view(4, 4, 16)[[1, 3]] = 0
    assert_same((model := headwise.load(tmp_path)).model, network)
    assert model.pruned == {Head("decoder", 1, 1), Head("decoder", 1, 3)}
    model.save(tmp_path / "saved")
    assert_same(headwise.load(tmp_path / "saved").model, network)
    edit_config(tmp_path, pruned_heads={"1": [3]})
    with pytest.raises(HeadwiseError, match="does not fit its config's pruned_heads"):
        headwise.load(tmp_path)


@needs_5
def test_weights_go_to_the_gpu_one_by_one(language_model, monkeypatch):
    """The meta device stands for the GPU. A model that was built on the host first would have to be moved whole."""
    monkeypatch.setattr("headwise.models.hub.checkpoints.chosen_device", lambda _: "meta")
    monkeypatch.setattr(hf.PreTrainedModel, "to", lambda model, *_, **__: model)
    network = load_network(str(language_model), Loading(dtype="bfloat16"))
    assert {(weight.device.type, weight.dtype) for weight in network.parameters()} == {("meta", torch.bfloat16)}


def test_a_mistyped_path_is_not_sent_as_a_message():
    assert read_prompt("/no_think") == "/no_think"
    with pytest.raises(HeadwiseError, match="cannot be read"):
        read_prompt("prompts/editor")


def test_an_encoder_decoder_has_room_for_a_summary_and_its_stored_lengths_give_way():
    def settings(limit, asked, **stored):
        return generate_settings(hf.GenerationConfig(**stored), {}, asked, "model", limit, 100, print)

    assert [settings(limit, {})["max_length"] for limit in (None, 1024, 64)] == [256, 256, 64]
    assert "min_new_tokens" not in settings(None, {"min_length": 2}, min_new_tokens=30)
