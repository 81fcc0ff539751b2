"""The path that a GPU takes. Without one, the same checks run on the CPU."""

import pytest
import tiny
import torch

from headwise.config import Decoding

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


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
def test_the_gpu_gives_the_cpus_summaries_and_attention():
    on_cpu, on_gpu = (model_and_batch(device)[0] for device in ("cpu", DEVICE))
    settings = Decoding(beams=4, min_length=3, max_length=8)
    assert on_gpu.summarize(ARTICLES, settings) == on_cpu.summarize(ARTICLES, settings)
    expected, found = (next(model.attend(ARTICLES, SUMMARIES)).attention for model in (on_cpu, on_gpu))
    for kind in expected:
        assert found[kind].weights == pytest.approx(expected[kind].weights, abs=1e-4)
