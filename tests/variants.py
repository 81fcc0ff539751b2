"""A tiny random model of every attention variant."""

SCORES = ("dot", "scaled_dot", "cosine", "bilinear", "mlp", "additive", "deep", "conv")
DISTRIBUTIONS = ("softmax", "sparsemax", "entmax", "gumbel", "noise", "hard")
KINDS = ("encoder", "cross", "decoder")
VARIANTS = {
    **{name: {"attention": dict.fromkeys(KINDS, {"score": name})} for name in SCORES if name != "scaled_dot"},
    **{name: {"attention": dict.fromkeys(KINDS, {"distribution": name})} for name in DISTRIBUTIONS[1:]},
    "recurrent": {"recurrent": {"attention": "none"}},
    "bahdanau": {"recurrent": {"attention": "bahdanau"}},
    "bahdanau-copy": {"recurrent": {"attention": "bahdanau", "copying": True}},
    "luong": {"recurrent": {"attention": "luong"}},
    "luong-copy": {"recurrent": {"attention": "luong", "copying": True}, "encoder_layers": 2, "decoder_layers": 2},
    "memory": {"memory_hops": 2},
    "coattention": {"coattention": True},
    "pruned": {"pruning": {"penalty": 0.01}},
}
WORDS = "a b c d e f .".split()


def architecture(name=None, **changes):
    from headwise.config import Architecture

    values = {"encoder_layers": 1, "decoder_layers": 1, "heads": 2, "width": 16, "dropout": 0.0}
    values |= VARIANTS.get(name, {}) | changes
    return Architecture(**({} if "recurrent" in values else {"feed_forward": 16}) | values)


def make(name=None, words=WORDS, seed=0, **changes):
    import torch

    from headwise.models.word.vocabulary import Vocabulary
    from headwise.training.setup import build_model

    torch.manual_seed(seed)
    return build_model(architecture(name, **changes), Vocabulary(words))
