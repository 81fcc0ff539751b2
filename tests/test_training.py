import csv
import json
import re
import shutil
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
import yaml
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from transformers import TrainerCallback

from headwise.config import Architecture, Decoding, TrainedModel, Training
from headwise.errors import HeadwiseError
from headwise.models.loading import load_model
from headwise.models.word.vocabulary import Vocabulary
from headwise.training.batches import BatchSource, TokenBatches, TrainingSchedule
from headwise.training.census import take_census
from headwise.training.optimizers import build_optimizer, learning_rate, orthogonal
from headwise.training.setup import build_model
from headwise.training.sharding import share_out
from headwise.training.train import train_model
from headwise.training.trainer import build_trainer

PAPER = Path(__file__).parents[1] / "profiles/paper.yaml"
SMALL = Architecture(
    vocabulary=200, encoder_layers=1, decoder_layers=1, heads=2, width=32, feed_forward=32, dropout=0.1
)
QUICK = {"steps": 6, "batch_tokens": 400, "schedule": "linear", "learning_rate": 0.01, "warmup_steps": 2}
ON_THE_CPU = pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU does not repeat its sums exactly")


def train(demo, out, seed=1, origin=None, rows=None, options=None, **training):
    origin = origin or {"architecture": SMALL}
    settings = TrainedModel(**origin, training=Training(**QUICK | training), decoding=Decoding(beams=2))
    cut = {} if rows else {"max_words": 40}
    rows = rows or (tiny.rows(demo, "train")[:32], tiny.rows(demo, "validation")[:4])
    return train_model(settings, *rows, out, seed=seed, **cut | (options or {}))


def same_weights(first, second):
    first, second = (load_file(folder / "model.safetensors") for folder in (first, second))
    return all(torch.equal(first[name], second[name]) for name in first)


def test_the_papers_schedule():
    rates = [learning_rate(step, Training(), 512) for step in (4000, 8000, 32000)]
    assert rates == pytest.approx([4.9411e-4, 9.8821e-4, 4.9411e-4], rel=1e-4)


@pytest.mark.parametrize("shape", [(8, 32), (32, 8)])
def test_muon_keeps_a_matrixs_singular_vectors_and_evens_out_its_values(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape, generator=torch.Generator().manual_seed(0)), False)
    sizes = left.T @ orthogonal((left * torch.logspace(0, -2, 8) @ right)[None])[0] @ right.T
    assert torch.allclose(sizes, sizes.diag().diag(), atol=1e-4) and 0.65 < sizes.diag().min() < sizes.max() < 1.25


def test_muon_moves_the_layers_as_torchs_own_does_and_the_rest_as_adamw_does():
    ours, theirs = (build_model(SMALL, Vocabulary(map(str, range(50)))).model for _ in range(2))
    theirs.load_state_dict(ours.state_dict())
    start = {name: weight.clone() for name, weight in ours.named_parameters()}
    hidden = {name for name, weight in start.items() if weight.ndim == 2 and re.match(r"(en|de)coder\.", name)}
    matrices, rest = ([w for name, w in theirs.named_parameters() if (name in hidden) == inner] for inner in (1, 0))
    optimizers = [
        build_optimizer(ours, Training(optimizer="muon")),
        torch.optim.Muon(matrices, lr=1, weight_decay=0, ns_steps=4, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(rest, lr=1, betas=(0.9, 0.998), eps=1e-9, weight_decay=0),
    ]
    torch.manual_seed(0)
    for _ in range(3):
        for one, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            one.grad = torch.randn_like(one)
            other.grad = one.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for (name, one), other in zip(ours.named_parameters(), theirs.parameters(), strict=True):
        error = (one - other).norm() / (other - start[name]).norm()
        assert error < (0.06 if name in hidden else 1e-4), name  # torch's Muon rounds to bfloat16.


def test_with_a_residual_scale_of_0_a_new_models_layers_change_nothing():
    model = build_model(SMALL.model_copy(update={"residual_scale": 0}), Vocabulary("abc")).model.eval()
    states = torch.randn(1, 4, SMALL.width)
    assert torch.equal(model.encoder[0](states, None), states)
    first, second = (model.decode(torch.tensor([[5, 6]]), model.encode(torch.tensor([[word]])))[0] for word in (5, 7))
    assert torch.equal(first, second) and model.decoder[0].cross_attention.query.weight.any()


@given(st.lists(st.integers(1, 50), min_size=1, max_size=80), st.integers(1, 200), st.integers(0, 2))
def test_an_epoch_has_every_example_once_within_the_token_count(lengths, tokens, epoch):
    batches = TokenBatches(np.array(lengths), tokens, [1])
    drawn = [batches[epoch * batches.per_epoch + index] for index in range(batches.per_epoch)]
    assert sorted(example for batch in drawn for example in batch) == list(range(len(lengths)))
    assert all(len(batch) == 1 or len(batch) * max(lengths[example] for example in batch) <= tokens for batch in drawn)


def test_the_course_copies_spans_then_reads_short_then_whole_articles(demo):
    rows, summarizer = tiny.rows(demo, "train"), tiny.copy_summarizer(["the", "."])
    warmup, curriculum = {"steps": 1, "batch_size": 3, "window": 12, "span": 5}, [{"steps": 2, "max_words": 20}]
    settings = Training(**QUICK | {"steps": 1, "accumulate": 2, "copy_warmup": warmup, "curriculum": curriculum})
    course = TrainingSchedule(
        BatchSource(rows, take_census(rows, 50, 100, ""), summarizer.training_batch, 50, 100), settings, 1
    )
    assert [course[index]["input_ids"].shape[1] for index in range(len(course))] == [12, 12, 20, 20, 20, 20, 50, 50]
    for window, span in zip(course[0]["input_ids"].tolist(), course[0]["labels"][:, :-1].tolist(), strict=True):
        assert span in [window[start : start + 5] for start in range(8)]


def test_batches_of_every_shape_share_two_graphs_that_read_no_value_on_the_host(demo):
    """The meta device takes a GPU's path, and has no values to read. One graph has a padding mask, and one has none."""
    rows, graphs = tiny.rows(demo, "train"), []
    summarizer = tiny.copy_summarizer(["the"], dropout=0.2, encoder_layers=1, decoder_layers=1)
    source = BatchSource(rows, take_census(rows, 90, 100, ""), summarizer.training_batch, 90, 100)
    course = TrainingSchedule(
        source, Training(steps=12, batch_tokens=900, copy_warmup={"steps": 1, "window": 12, "span": 4}), 1
    )
    batches = [{name: ids.to("meta") for name, ids in course[index].items()} for index in range(len(course))]
    compiled = torch.compile(
        summarizer.model.to("meta"),
        backend=lambda graph, _: graphs.append(graph) or graph,
        fullgraph=True,
        dynamic=True,
    )
    for batch in batches:
        compiled(**batch)
    assert len({(batch["input_ids"].shape, batch["labels"].shape) for batch in batches}) > 6
    assert len(graphs) == 2


@pytest.mark.parametrize("name", ["copy", pytest.param("t5", marks=pytest.mark.fine_tuning)])
@pytest.mark.transformers_4
def test_two_accumulated_batches_give_the_gradient_of_one(demo, request, tmp_path, name):
    rows = tiny.rows(demo, "train")[:8]
    articles, summaries = [row["article"] for row in rows], [row["summary"][: 8 * n + 4] for n, row in enumerate(rows)]
    gradients = []

    class Grab(TrainerCallback):
        def on_pre_optimizer_step(self, *_, model, **__):
            gradients.append(torch.cat([weight.grad.flatten().cpu() for weight in model.parameters()]))

    for parts in ([slice(0, 4), slice(4, 8)], [slice(0, 8)]):
        if name == "copy":
            summarizer = tiny.copy_summarizer(["the", "in", "."])
        else:
            summarizer = load_model(request.getfixturevalue("checkpoints")[name])
        summarizer.model.train = lambda *_: None  # stay out of dropout
        batches = [summarizer.training_batch(articles[part], summaries[part], 400, 100) for part in parts]
        trainer = build_trainer(
            summarizer.model, batches, batches, Training(steps=1, accumulate=len(parts)), 1, tmp_path
        )
        trainer.add_callback(Grab())
        trainer.train()
    assert gradients[0].norm() > 0.1
    assert (gradients[0] - gradients[1]).norm() < (0.05 if trainer.args.bf16 else 1e-5) * gradients[0].norm()


@given(st.integers(1, 6), st.integers(1, 8), st.lists(st.integers(1, 5), min_size=12, max_size=12))
def test_processes_count_each_row_of_a_step_once_and_none_goes_without_a_batch(accumulate, processes, sizes):
    course = [{"labels": 10 * number + torch.arange(size)[:, None]} for number, size in enumerate(sizes)]
    shares, each = share_out(course, accumulate, processes)
    for step in (0, 1):
        taken = [shares[step * each * processes + index]["labels"] for index in range(each * processes)]
        expected = torch.cat([batch["labels"] for batch in course[step * accumulate : (step + 1) * accumulate]])
        assert all(map(len, taken))
        assert sorted(row for row in torch.cat(taken).flatten().tolist() if row >= 0) == expected.flatten().tolist()


@ON_THE_CPU
def test_a_seed_fixes_the_weights_and_the_data_seed_follows_it(demo, tmp_path):
    runs = {
        "a": {},
        "again": {"data_seed": 1},
        "other start": {"seed": 2, "data_seed": 1},
        "other order": {"data_seed": 2},
    }
    for name, changes in runs.items():
        train(demo, tmp_path / name, **changes)
    assert [same_weights(tmp_path / "a", tmp_path / name) for name in runs] == [True, True, False, False]


@pytest.mark.transformers_4
def test_each_training_has_its_own_precision_and_stores_float32(demo, tmp_path):
    def run(precision):
        seen = set()

        class Look(TrainerCallback):
            def on_train_begin(self, *_, model, **__):
                model.generator.register_forward_hook(lambda *args: seen.add(args[-1].dtype))

        record = train(demo, tmp_path / precision, precision=precision, options={"callbacks": [Look()]})
        assert {each.dtype for each in load_file(tmp_path / precision / "model.safetensors").values()} == {torch.float}
        return seen, record["bf16"], record["validation_loss"]

    short, long = run("bfloat16"), run("float32")  # in this order, as two trials of a sweep may be
    assert (short[:2], long[:2]) == (({torch.bfloat16}, True), ({torch.float32}, False))
    assert short[2] == pytest.approx(long[2], abs=0.05)


@pytest.mark.skipif(torch.cuda.is_available(), reason="about the processor")
@pytest.mark.parametrize(
    ("precision", "native", "warned"), [("bfloat16", False, True), ("bfloat16", True, False), ("float32", False, False)]
)
def test_slow_bfloat16_is_warned_of(demo, tmp_path, monkeypatch, capsys, precision, native, warned):
    monkeypatch.setattr(
        torch.cpu, "get_capabilities", lambda: {"avx2": True, "amx_bf16": False, "avx512_bf16": native}, raising=False
    )
    train(demo, tmp_path / "model", precision=precision, steps=2)
    assert ("no bfloat16 instructions" in capsys.readouterr().err) == warned


@pytest.fixture(scope="module")
def overfitted(demo, tmp_path_factory):
    """Four articles are soon learned by heart, so the last checkpoint is not the best."""
    folder, rows = tmp_path_factory.mktemp("overfitted"), (tiny.rows(demo, "train")[:4], tiny.rows(demo, "validation"))

    class KeepCheckpoints(TrainerCallback):
        def on_train_end(self, args, *_, **__):
            shutil.copytree(args.output_dir, folder / "stopped")

    def again(out, **options):
        return train(demo, out, rows=rows, steps=65, validate_every=10, options=options)

    return folder, again(folder / "m", callbacks=[KeepCheckpoints()])["best_step"], again


def test_the_best_checkpoint_is_kept_and_its_loss_is_per_token(demo, overfitted):
    folder, validation = overfitted[0] / "m", tiny.rows(demo, "validation")
    record = json.loads((folder / "training.json").read_text())
    with (folder / "curves.csv").open() as file:
        curve = {int(r["step"]): float(r["value"]) for r in csv.DictReader(file) if r["curve"] == "validation_loss"}
    assert list(curve) == [10, 20, 30, 40, 50, 60, 65]
    assert record["best_step"] == min(curve, key=curve.get) < 65
    forced = load_model(folder).log_probs(*([row[key] for row in validation] for key in ("article", "summary")))
    loss = torch.nn.functional.nll_loss(forced.log_probs.transpose(1, 2), forced.targets)
    assert loss.item() == pytest.approx(min(curve.values()), abs=0.05 if record["bf16"] else 1e-4)


@ON_THE_CPU
@pytest.mark.transformers_4
@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_a_stopped_training_resumes_to_the_same_weights(demo, tmp_path, optimizer):
    class Stop(TrainerCallback):
        def on_step_end(self, args, state, *_, **__):
            if state.global_step == 5:
                raise KeyboardInterrupt

    train(demo, tmp_path / "whole", validate_every=2, optimizer=optimizer)
    work = {"work": tmp_path / "work"}
    with pytest.raises(KeyboardInterrupt):
        train(demo, tmp_path / "resumed", validate_every=2, optimizer=optimizer, options=work | {"callbacks": [Stop()]})
    assert not (tmp_path / "resumed").exists()
    (tmp_path / "work/checkpoint-6").mkdir()  # as if cut off while it was written
    assert train(demo, tmp_path / "resumed", validate_every=2, optimizer=optimizer, options=work)["resumed"]
    assert same_weights(tmp_path / "whole", tmp_path / "resumed")


@ON_THE_CPU
@pytest.mark.parametrize(
    ("step", "name", "resumes_at"),
    [(65, None, 65), (65, "model.safetensors", "best"), (65, "optimizer.pt", "best"), ("best", "model.safetensors", 0)],
)
def test_a_cut_off_checkpoint_is_named_and_never_used(overfitted, tmp_path, capsys, step, name, resumes_at):
    """The last case: the last checkpoint is whole, but the best one, which is the result, is not."""
    folder, best, again = overfitted
    work = shutil.copytree(folder / "stopped", tmp_path / "work")
    if name:
        file = work / f"checkpoint-{best if step == 'best' else step}" / name
        file.write_bytes(file.read_bytes()[:-100])
    again(tmp_path / "m", work=work)
    said = capsys.readouterr().err
    assert not name or f"{file} is missing or cut off" in said
    assert re.findall(r"Resuming at step (\d+)", said) == {65: ["65"], "best": [str(best)], 0: []}[resumes_at]
    assert same_weights(folder / "m", tmp_path / "m")
    assert pd.read_csv(folder / "m/curves.csv").iloc[:, :3].equals(pd.read_csv(tmp_path / "m/curves.csv").iloc[:, :3])


def test_a_model_that_prunes_its_heads_keeps_its_last_checkpoint(demo, tmp_path):
    origin = {"architecture": Architecture(**SMALL.model_dump() | {"pruning": {"penalty": 0.01}})}
    rows = tiny.rows(demo, "train")[:4], tiny.rows(demo, "validation")
    record = train(demo, tmp_path / "m", origin=origin, rows=rows, steps=60, validate_every=20)
    with (tmp_path / "m/curves.csv").open() as file:
        losses = [float(row["value"]) for row in csv.DictReader(file) if row["curve"] == "validation_loss"]
    assert (record["best_step"], record["validation_loss"]) == (60, losses[-1])
    forced = load_model(tmp_path / "m").log_probs(*([row[key] for row in rows[1]] for key in ("article", "summary")))
    loss = torch.nn.functional.nll_loss(forced.log_probs.transpose(1, 2), forced.targets).item()
    assert abs(loss - losses[-1]) < abs(loss - min(losses))


def test_the_pace_leaves_validation_out(demo, tmp_path):
    class SlowValidation(TrainerCallback):
        def on_prediction_step(self, *_, **__):
            until = time.process_time() + 0.5
            while time.process_time() < until:
                pass

    record = train(
        demo,
        tmp_path / "m",
        rows=[tiny.rows(demo, "train")[:2]] * 2,
        validate_every=3,
        options={"callbacks": [SlowValidation()]},
    )
    assert 0 < 6 / record["steps_per_cpu_second"] < record["cpu_seconds"] - 0.9


def test_a_diverged_loss_stops_training(demo, tmp_path):
    with pytest.raises(HeadwiseError, match="not finite"):
        train(demo, tmp_path / "m", learning_rate=1e30)
    assert not (tmp_path / "m").exists()


@pytest.mark.fine_tuning
@pytest.mark.parametrize("name", tiny.FAMILIES)
@pytest.mark.transformers_4
def test_a_checkpoint_is_fine_tuned_and_keeps_its_prefix(demo, checkpoints, tmp_path, name):
    train(demo, tmp_path / "m", origin={"checkpoint": str(checkpoints[name])}, steps=10)
    row, losses = tiny.rows(demo, "test")[0], []
    for model in (before := load_model(checkpoints[name]), after := load_model(tmp_path / "m")):
        forced = model.log_probs([row["article"][:200]], [row["summary"]])
        losses.append(torch.nn.functional.nll_loss(forced.log_probs[0], forced.targets[0]))
    assert losses[1] < losses[0] - 0.1
    assert after.facts["prefix"] == before.facts["prefix"]
    assert [after.decoding_settings()[key] for key in ("num_beams", "max_length")] == [2, 14]


def test_the_paper_profile_builds_the_full_model_and_trains_a_narrow_one(tmp_path):
    paper = yaml.safe_load(PAPER.read_text())["models"]["copy"]
    settings = TrainedModel(**paper)
    assert (settings.training.copy_warmup.steps, settings.training.curriculum) == (0, [])
    with torch.device("meta"):
        model = build_model(settings.architecture, Vocabulary(map(str, range(settings.architecture.vocabulary))))
    attention, feed_forward, norm = 4 * (512 * 512 + 512), 2 * 512 * 2048 + 2048 + 512, 2 * 512
    layers = 4 * (attention + feed_forward + 2 * norm) + 4 * (2 * attention + feed_forward + 3 * norm) + 2 * norm
    assert model.facts["parameters"] == layers + 50_005 * (2 * 512 + 1) + 513
    assert len(model.heads()) == 96

    paper["architecture"] |= {"width": 16, "feed_forward": 16}
    paper["training"] |= {"steps": 2, "accumulate": 1, "batch_tokens": 400}
    rows = [
        {"article": " ".join(f"w{400 * n + k}" for k in range(400)), "summary": f"w{400 * n} ."} for n in range(130)
    ]
    assert train_model(TrainedModel(**paper), rows, rows[:1], tmp_path / "m", seed=1)["best_step"] == 2
    assert len(load_model(tmp_path / "m").vocabulary) == 50_005
