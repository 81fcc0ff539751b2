"""The path that a GPU takes. Without one, the same checks run on the CPU."""

import warnings
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch
import variants
from pretend_gpu import PretendGpu

from headwise.config import Architecture, Decoding
from headwise.metrics.layout import Layout
from headwise.metrics.score_table import ScoreTable
from headwise.models.devices import chosen_device, gpu_has_bfloat16
from headwise.models.word.layers import Generator
from headwise.models.word.vocabulary import Vocabulary
from headwise.training.setup import build_model

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ARTICLES, SUMMARIES = ["a Zed b zed Yak . c b a", "c a"], ["zed a .\nyak nowhere", "c"]


def model_and_batch(device, **config):
    summarizer = tiny.copy_summarizer(["a", "b", "c", "."], width=32, **config)
    summarizer.model.to(device)
    batch = summarizer.training_batch(ARTICLES, SUMMARIES, 400, 100)
    return summarizer, {name: tensor.to(device) for name, tensor in batch.items()}


def test_a_step_never_reads_a_value_on_the_host():
    """Tensors on the meta device have no values, so whatever would wait for a GPU raises an error."""
    summarizer, batch = model_and_batch("meta", dropout=0.2, label_smoothing=0.1)
    summarizer.model.train()(**batch)["loss"].backward()
    assert all(weight.grad is not None for weight in summarizer.model.parameters())


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
def test_a_step_never_waits_for_the_gpu():
    summarizer, batch = model_and_batch(DEVICE, dropout=0.2)
    optimizer = torch.optim.AdamW(summarizer.model.train().parameters(), fused=True)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.autocast(DEVICE, torch.bfloat16):
            loss = summarizer.model(**batch)["loss"]
        loss.backward()
        optimizer.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
def test_no_kernel_is_planned_anew_for_each_length():
    summarizer, batch = model_and_batch(DEVICE)
    with torch.profiler.profile() as profile, torch.autocast(DEVICE, torch.bfloat16):
        summarizer.model.train()(**batch)
    kernels = {event.name for event in profile.events() if event.name.startswith("aten::_scaled_dot_product")}
    assert kernels and not any("cudnn" in name for name in kernels)


def test_bf16_gives_the_cpus_loss_and_gradient_nearly():
    found = []
    for device, bf16 in (("cpu", False), (DEVICE, True)):
        summarizer, batch = model_and_batch(device)
        with torch.autocast(device, torch.bfloat16, enabled=bf16):
            loss = summarizer.model(**batch)["loss"]
        loss.backward()
        found.append(
            (loss.item(), torch.cat([weight.grad.flatten().cpu() for weight in summarizer.model.parameters()]))
        )
    assert found[1][0] == pytest.approx(found[0][0], rel=0.02)
    assert torch.cosine_similarity(found[0][1], found[1][1], dim=0) > 0.99


def on_both(work):
    """What `work` makes of one model on the CPU, and on a GPU or under its rules."""
    expected, summarizer = work(model_and_batch("cpu")[0]), model_and_batch(DEVICE)[0]
    with PretendGpu(summarizer.model) if DEVICE == "cpu" else nullcontext():
        assert summarizer.model.device.type == "cuda"
        return expected, work(summarizer)


@pytest.mark.parametrize("fault", [lambda weight: weight + torch.ones(32), lambda weight: weight.detach().numpy()])
def test_mixing_up_the_devices_is_noticed(fault):
    with pytest.raises((AssertionError, RuntimeError, TypeError), match="device|array"):
        on_both(lambda summarizer: fault(summarizer.model.gate.weight))


def test_the_gpu_gives_the_cpus_summaries_and_attention():
    settings = Decoding(beams=4, min_length=3, max_length=8)
    expected, found = on_both(lambda summarizer: summarizer.summarize(ARTICLES, settings))
    assert found == expected
    expected, found = on_both(lambda summarizer: next(summarizer.attend(ARTICLES, SUMMARIES)).attention)
    for kind in expected:
        assert found[kind].weights == pytest.approx(expected[kind].weights, abs=1e-4)


def test_the_gpu_gives_the_cpus_scores():
    layouts = {
        "0": Layout.of(["DET", "NOUN", "VERB"] * 3, ["O", "PER", "O"] * 3),
        "1": Layout.of(["VERB", "NOUN"], ["O", "LOC"]),
    }

    def scores(summarizer):
        table = ScoreTable(summarizer.kinds, layouts, 1)
        for name, article, summary in zip(layouts, ARTICLES, SUMMARIES, strict=True):
            with table.scoring(name, lambda _: None) as listener:
                summarizer.record(article, summary, listener)
        return table.values

    np.testing.assert_allclose(*on_both(scores), atol=1e-3)


def test_the_aligned_product_gives_the_plain_ones_logits_and_gradients():
    torch.manual_seed(0)
    generator, states, found = Generator(8, 69), torch.randn(3, 8), []
    for logits in (generator.aligned(states), states @ generator.weight.T + generator.bias):
        found.append((logits, *torch.autograd.grad(logits.logsumexp(-1).sum(), list(generator.parameters()))))
    torch.testing.assert_close(*found)
    assert found[0][0].stride() == (128, 1)


@pytest.mark.parametrize("attention", ["none", "bahdanau", "luong"])
def test_lstms_keep_float32_under_a_gpus_autocast(monkeypatch, attention):
    """Without a GPU, the meta device takes its path, and shows whether autocast is on."""
    device, seen = "meta" if DEVICE == "cpu" else DEVICE, set()
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "heads": 2, "width": 16}
    summarizer = build_model(Architecture(**sizes, recurrent={"attention": attention}), Vocabulary("abc"))
    for module in summarizer.model.to(device).modules():
        if isinstance(module, torch.nn.LSTM | torch.nn.LSTMCell):
            module.register_forward_hook(lambda *call: seen.add((torch.is_autocast_enabled("cuda"), call[2][0].dtype)))
    batch = {name: ids.to(device) for name, ids in summarizer.training_batch(ARTICLES, SUMMARIES, 400, 100).items()}
    with warnings.catch_warnings(action="ignore"):  # that there is no GPU
        autocast = torch.autocast("cuda", torch.bfloat16)
    with autocast:
        torch.set_autocast_enabled("cuda", True)
        loss = summarizer.model(**batch)["loss"]
    loss.backward()
    assert seen == {(False, torch.float32)}


@pytest.mark.parametrize(("generation", "native"), [(7, False), (8, True), (9, True)])
def test_a_card_that_emulates_bfloat16_does_not_have_it(monkeypatch, generation, native):
    """The T4 and the V100 are of generation 7. torch's own test runs, on a card that can make such a tensor."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(major=generation))
    monkeypatch.setattr(torch.cuda, "_check_bf16_tensor_supported", lambda _: True)
    assert (torch.cuda.is_bf16_supported(), gpu_has_bfloat16()) == (True, native)


@pytest.mark.parametrize(
    ("processes", "asked", "chosen"),
    [
        *((4, asked, "cuda:2") for asked in (None, "auto", "cuda", "cuda:0")),
        *((4, "cpu", "cpu"), (1, None, "cuda"), (1, "cuda:1", "cuda:1")),
    ],
)
def test_each_of_several_processes_loads_onto_its_own_gpu(monkeypatch, processes, asked, chosen):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setenv("WORLD_SIZE", str(processes))
    monkeypatch.setenv("LOCAL_RANK", "2")
    assert chosen_device(asked) == chosen


@pytest.mark.parametrize("name", ["recurrent", "bahdanau-copy", "luong-copy"])
@pytest.mark.parametrize("autocast", [True, False])
def test_a_recurrent_model_works_in_bfloat16(name, autocast):
    summarizer = variants.make(name, width=64)
    batch = summarizer.training_batch(ARTICLES, SUMMARIES, 400, 100)
    expected = summarizer.model(**batch)["loss"].item()
    seen = set()
    summarizer.model.encoder[0].onward.register_forward_hook(lambda *call: seen.add(call[2][0].dtype))
    summarizer.model.to(torch.float32 if autocast else torch.bfloat16)
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        summarizer.model.train()(**batch)["loss"].backward()
        with torch.no_grad():
            assert summarizer.model.eval()(**batch)["loss"].item() == pytest.approx(expected, rel=0.03)
        assert all(summarizer.summarize(ARTICLES, Decoding(beams=2, min_length=3, max_length=5)))
    assert seen == {summarizer.model.dtype}  # under autocast, oneDNN's LSTM fails on a processor that has only AVX2


def test_an_lstm_is_in_training_mode_where_gradients_are_taken():
    """cuDNN refuses a backward pass through an LSTM that ran outside it."""
    summarizer, seen = variants.make("luong"), []
    summarizer.model.eval().encoder[0].onward.register_forward_hook(lambda lstm, *_: seen.append(lstm.training))
    summarizer.log_probs(ARTICLES, SUMMARIES)
    assert seen == [True]
