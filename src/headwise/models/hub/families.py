"""Where each Hugging Face architecture keeps its attention modules."""

_BART_LIKE = {
    "encoder": r"model\.encoder\.layers\.\d+\.self_attn",
    "cross": r"model\.decoder\.layers\.\d+\.encoder_attn",
    "decoder": r"model\.decoder\.layers\.\d+\.self_attn",
}

FAMILIES = {
    "t5": {
        "encoder": r"encoder\.block\.\d+\.layer\.0\.SelfAttention",
        "cross": r"decoder\.block\.\d+\.layer\.1\.EncDecAttention",
        "decoder": r"decoder\.block\.\d+\.layer\.0\.SelfAttention",
    },
    "bart": _BART_LIKE,
    "pegasus": _BART_LIKE,
    "marian": _BART_LIKE,
}
