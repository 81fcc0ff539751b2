"""Tiny random decoder-only models with a real byte-level tokenizer and a chat template, made without a download."""

CHAT = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
POSITIONS = 512
_SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4}
_GROUPED = _SIZES | {"num_key_value_heads": 2, "head_dim": 4}
FAMILIES = {
    "llama": _GROUPED,
    "mistral": _GROUPED | {"sliding_window": 9},
    "qwen2": _GROUPED | {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 1},
    "qwen3": _GROUPED,
    "gemma2": _GROUPED | {"sliding_window": 9, "attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 3},
    "gemma3_text": _GROUPED | {"sliding_window": 9, "layer_types": ["sliding_attention", "full_attention"]},
    "phi": _SIZES,
    "phi3": _SIZES | {"num_key_value_heads": 2},
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 4},
    "gpt_neox": _SIZES | {"rotary_pct": 0.5},
    "bloom": {"hidden_size": 16, "n_layer": 2, "n_head": 4},  # it never calls the attention interface
    "lfm2": _SIZES
    | {"num_key_value_heads": 2, "num_hidden_layers": 3, "full_attn_idxs": [0, 2], "block_multiple_of": 8},
}


def tokenizer(texts, chat=True):
    import tokenizers
    import transformers as hf

    bpe = tokenizers.ByteLevelBPETokenizer()
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    bpe.train_from_iterator(texts, 600, special_tokens=special, show_progress=False)
    names = {"bos_token": special[0], "eos_token": special[2], "chat_template": CHAT if chat else None}
    backend = tokenizers.Tokenizer.from_str(bpe.to_str())
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=backend, model_input_names=["input_ids", "attention_mask"], **names
    )


def network(family, vocabulary, seed=0, **config):
    import torch
    import transformers as hf

    torch.manual_seed(seed)
    shared = {"vocab_size": vocabulary, "max_position_embeddings": POSITIONS, "initializer_range": 0.4}
    shared |= {"bos_token_id": 0, "eos_token_id": 2, "pad_token_id": 0}
    settings = hf.AutoConfig.for_model(family, **shared | FAMILIES.get(family, {}) | config)
    model = hf.AutoModelForCausalLM.from_config(settings, attn_implementation="eager").eval()
    model.generation_config.max_new_tokens = 10
    return model
